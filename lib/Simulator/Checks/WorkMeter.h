// Counts what any GPU must do for a launch: its arithmetic, and the memory that it touches.

#pragma once

#include "Checks/Journal.h"
#include "Machine/Memory.h"

#include <bitset>
#include <unordered_map>

namespace tilewright::sim {

class WorkMeter {
public:
  void count(Unit unit, uint64_t operations) {
    work.operations[static_cast<size_t>(unit)] += operations;
  }
  void count(Element start, unsigned bytes, Direction direction);
  const Work &total() const { return work; }

private:
  static constexpr unsigned kSectorsPerPage = 4096;

  /// The sectors that have been touched in one direction.
  struct Sectors {
    std::unordered_map<uint64_t, std::bitset<kSectorsPerPage>> pages;
    uint64_t lastNumber = 0;
    std::bitset<kSectorsPerPage> *last = nullptr;

    /// Returns whether it is new.
    bool add(uint64_t sector);
  };

  Work work;
  Sectors loaded;
  Sectors stored;
};

} // namespace tilewright::sim
