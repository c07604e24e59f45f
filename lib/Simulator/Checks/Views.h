// Which addresses are elements of a strided view.

#pragma once

#include "tilewright/Simulator/Simulator.h"

namespace tilewright::sim {

class View {
public:
  explicit View(const Region &region);

  /// Whether the byte at this address is part of an element.
  bool holds(uint64_t address) const { return reaches(address - lowest, axes); }

private:
  struct Axis {
    uint64_t size;
    uint64_t stride;
    /// The highest offset that the axes after this one add up to.
    uint64_t restReach = 0;
  };

  static bool reaches(uint64_t offset, std::span<const Axis> axes);

  uint64_t lowest;
  /// From the longest stride down. An element's bytes are one of them.
  std::vector<Axis> axes;
};

} // namespace tilewright::sim
