// `.file` and `.loc`, which lead from an instruction to the lines of source that it came from.

#pragma once

#include "Parser/Code.h"
#include "Parser/Lexer.h"

#include <array>

namespace tilewright::sim {

class LocationParser {
public:
  LocationParser(Lexer &lexer, Code &code) : lexer(lexer), code(code) {}

  /// Each reads what follows its directive.
  void parseFile();
  void parseLocation();

  void startFunction() { location = 0; }
  /// Of the next instruction, as an index into `Code::locations`.
  uint32_t current() const { return location; }

private:
  /// File, line and column.
  using Position = std::array<unsigned, 3>;

  Position parsePosition();
  uint32_t addLocation(Position position, uint32_t inlinedAt);

  Lexer &lexer;
  Code &code;
  std::map<Position, uint32_t> latestLocations;
  uint32_t location = 0;
};

} // namespace tilewright::sim
