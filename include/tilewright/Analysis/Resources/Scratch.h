// The shared memory that an operation uses within itself to pass values between threads.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Layout/Exchange.h"

namespace tilewright {

struct Scratch {
  /// The memory is 128-byte aligned. The operation writes it before any barrier of its own, and
  /// may still be reading it when it ends.
  unsigned bytes = 0;
  /// Whether every thread of the program passes a `Threads::barrier()` in the operation, after its
  /// first writes and before its last reads.
  bool hasBarrier = false;
};

/// What the warps trade in a reduction whose blocks have layouts.
Partials partialsOf(tile::ReduceOp reduce);

/// Whether the operation, or one within it, waits for all the threads that compute the program.
bool waitsForTeam(mlir::Operation *op, Team team);

/// For a conversion, reduction, scan, gather, histogram or atomic whose blocks have layouts.
/// Any other operation needs none.
Scratch scratchOf(mlir::Operation *op, Team team);

} // namespace tilewright
