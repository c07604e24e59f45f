// Remembers what a run overwrites, so that the launch can be run again from the same memory.

#pragma once

#include "tilewright/Simulator/Simulator.h"

#include <map>

namespace tilewright::sim {

/// An element of an argument, by the address of one of its bytes.
struct Element {
  const Region *region = nullptr;
  uint64_t address = 0;
};

class Journal {
public:
  /// Call this before the bytes change.
  void save(const Region &region, uint64_t address, uint64_t bytes);
  /// Gives the memory what it held before the run.
  void undo() const;
  /// Copies what the run has left in memory, for `redo` and for other runs to compare with.
  void keepResults();
  void redo() const;
  /// Where the memory, as this run has left it, differs from the results that `other` kept.
  std::optional<Element> findDifference(const Journal &other) const;

private:
  struct Page {
    Element start;
    std::vector<std::byte> bytes;

    std::optional<Element> findDifference() const;
    void write() const;
  };
  using Key = std::pair<const Region *, uint64_t>;

  /// In the order of their first writes, since those of overlapping regions may overlap.
  std::vector<Page> pages;
  std::vector<Page> results;
  std::map<Key, size_t> numbers;
  Key last = {};
};

} // namespace tilewright::sim
