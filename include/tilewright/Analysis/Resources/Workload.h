// How much one program works on at a time, which decides how programs are laid on the machine.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

struct Workload {
  explicit Workload(mlir::func::FuncOp kernel);

  /// Whether a thread block for each program would take longer to start than its data to move.
  bool isTiny(const Tuning &tuning) const;

  /// The elements of the largest block.
  int64_t elements = 1;
  /// Those of all results together, which the code's length follows.
  int64_t allElements = 0;
  /// The bytes of the largest load or store.
  int64_t accessBytes = 0;
  bool hasDot = false;
  bool hasLoop = false;
  bool hasReduction = false;
  /// The kernel may tell which threads run it, or depend on that.
  bool seesItsThreads = false;
};

/// The warps that a kernel's dots can keep busy, if they are too small for `wgmma` and in loops.
std::optional<unsigned> warpsForSmallDots(mlir::func::FuncOp kernel, const Tuning &tuning);

/// The most bytes of blocks that stay in registers through a reduction outside all loops.
int64_t bytesHeldAcrossReductions(mlir::func::FuncOp kernel);

/// Whether the block, or one as large that is computed from it, is still needed after `op`, which
/// is in the same block of code.
bool outlives(mlir::Value block, mlir::Operation *op);

/// The most registers that each of `threads` needs for the blocks that exist as a whole: those that
/// a dot or a load gives, or that a loop keeps. The assembler works through the others piecewise.
int64_t registersForWholeBlocks(mlir::Operation *scope, unsigned threads);

/// Whether the kernel's blocks all have one axis of one size, and only reductions bring their
/// elements together. It then does not matter which thread holds which element.
bool worksOnOneRow(mlir::func::FuncOp kernel);

/// Such a kernel's only loop with blocks, if it reduces a row in each iteration, stores a block and
/// carries another, as a norm's backward does. Otherwise null.
mlir::Operation *loopOverRows(mlir::func::FuncOp kernel);

} // namespace tilewright
