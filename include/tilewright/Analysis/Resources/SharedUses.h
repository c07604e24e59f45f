// Which operations take shared memory, and which read or write what they took.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

/// An `mbarrier`. A `specialize` holds two for each slot of its rings, and those for multicast.
constexpr unsigned kMemoryBarrierBytes = 8;
/// The producers that multicast meet at each of these in turn, as either may be one meeting ahead.
constexpr unsigned kMulticastBarriers = 2;

/// A `cache_row` starts with a barrier for each lane.
constexpr unsigned kCacheHeaderBytes = kWarpSize * kMemoryBarrierBytes;

/// The memory that an operation takes: a ring's slots, a staged block, barriers, or scratch.
struct SharedNeed {
  unsigned bytes = 0;
  unsigned alignment = 1;
  /// Whether the copy engine may use it at any time, also from one program into the next.
  bool isPermanent = false;
};

SharedNeed sharedNeedOf(mlir::Operation *op, Team team);

/// Between the starts of two slots.
unsigned slotStride(tile::RingType ring);

/// The `stage` or `ring` that holds a block in shared memory.
mlir::Operation *holderOf(mlir::Value shared);

/// The holders of the blocks that an operation reads. A `wait` ends the reads of its `mma`s.
llvm::SmallVector<mlir::Operation *> holdersReadBy(mlir::Operation *op);

} // namespace tilewright
