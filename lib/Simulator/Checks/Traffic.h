// Counts the memory traffic of each instruction.

#pragma once

#include "Machine/Memory.h"

namespace tilewright::sim {

class Traffic {
public:
  explicit Traffic(const Code &code) : code(code) {}

  void count(uint32_t pc, const Access &access, const Request &request);
  /// A bulk copy is one request, and always coalesced.
  void countBulk(uint32_t pc, uint64_t bytes, Direction direction);
  std::vector<LineStatistics> byLine() const;

private:
  const Code &code;
  std::unordered_map<uint32_t, LineStatistics> byInstruction;
};

} // namespace tilewright::sim
