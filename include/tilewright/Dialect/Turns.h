// Warpgroups that start their dots in turn, so that one computes on its results while the tensor
// cores work for another.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright::tile {

/// Whether `op` is a `wgmma` that may still run while the operations after it do.
inline bool mayRunAhead(mlir::Operation *op) {
  auto mma = mlir::dyn_cast_or_null<MmaOp>(op);
  return mma && mma.getUnit() == Unit::Warpgroup && !mma.getImpreciseTerms();
}

/// Whether `op` is such a dot in a loop that does more with its result than feed it to dots. The
/// tensor cores then idle unless another warpgroup has a dot for them.
inline bool leavesGaps(mlir::Operation *op) {
  return mayRunAhead(op) && op->getParentOfType<mlir::scf::ForOp>() &&
         !llvm::all_of(op->getUsers(), llvm::IsaPred<MmaOp, mlir::scf::YieldOp>);
}

} // namespace tilewright::tile
