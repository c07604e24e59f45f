// The last accesses to each piece of a memory.
//
// A page of shadow starts with one cell for 16 bytes and splits its cells when a narrower access
// comes, so vectorised kernels pay little and byte accesses are still exact.

#pragma once

#include "Checks/Ordering.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

namespace tilewright::sim {

constexpr unsigned kPcBits = 21;
constexpr size_t kMaxInstructions = size_t{1} << kPcBits;

/// The epoch of an asynchronous write that has not landed. No clock reaches it.
constexpr Epoch kInFlight = ~Epoch{0};

/// One access.
struct Record {
  /// An index into `Machine::actors`. 0 means that there was no access.
  uint32_t actor = 0;
  Epoch epoch = 0;
  uint32_t pc : kPcBits = 0;
  uint32_t lane : 5 = 0;
  uint32_t isWrite : 1 = 0;
  /// Atomic or volatile. Two such accesses never race.
  uint32_t isStrong : 1 = 0;
  /// The tensor cores and bulk copies are ordered after it only by a proxy fence.
  uint32_t needsFence : 1 = 0;
  /// Several lanes of the warp wrote this same value, so each may read it back.
  uint32_t isByManyLanes : 1 = 0;
  /// The same for several warps. Which they were is not kept, so any may read it back.
  uint32_t isByManyWarps : 1 = 0;
};

struct Cell {
  Record write;
  /// The last read since that write, or a plain one before an atomic.
  Record read;
  /// An earlier access that the two above do not stand in for.
  Record other;
};

class Shadow {
public:
  explicit Shadow(uint64_t bytes) : chunks((bytes >> kChunkBits) + 1) {}

  /// Calls `visitor(cell, offset, bytes)` for each cell of a range of at most 16 bytes.
  template <class F>
  [[gnu::always_inline]] void visit(uint64_t offset, unsigned bytes, F visitor) {
    unsigned needed = std::countr_zero(offset | bytes | 1U << kWidestCellBits);
    for (uint64_t end = offset + bytes; offset < end;) {
      Page &page = pageOf(offset);
      if (page.cellBits > needed)
        split(page, needed);
      unsigned cellBytes = 1U << page.cellBits;
      visitor(page.cells[offset % kPageBytes >> page.cellBits], offset, cellBytes);
      offset += cellBytes;
    }
  }

private:
  static constexpr unsigned kWidestCellBits = 4;
  static constexpr unsigned kPageBits = 10;
  static constexpr unsigned kPageBytes = 1U << kPageBits;
  static constexpr unsigned kChunkBits = 16;

  struct Page {
    std::vector<Cell> cells;
    unsigned cellBits = kPageBits;
  };
  using Chunk = std::array<Page, 1U << (kChunkBits - kPageBits)>;

  Page &pageOf(uint64_t offset) {
    std::unique_ptr<Chunk> &chunk = chunks[offset >> kChunkBits];
    if (!chunk)
      chunk = std::make_unique<Chunk>();
    return (*chunk)[(offset >> kPageBits) % chunk->size()];
  }

  [[gnu::noinline]] static void split(Page &page, unsigned cellBits) {
    std::vector<Cell> finer(kPageBytes >> cellBits);
    if (!page.cells.empty())
      for (size_t i = 0; i < finer.size(); ++i)
        finer[i] = page.cells[i >> (page.cellBits - cellBits)];
    page = {std::move(finer), cellBits};
  }

  std::vector<std::unique_ptr<Chunk>> chunks;
};

} // namespace tilewright::sim
