// Warpgroups that start their dots in turn, so that one computes on its results while the tensor
// cores work for another.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright::tile {

/// On an `mma`: the warpgroup waits for its turn before it starts this dot.
constexpr llvm::StringLiteral kTakesTurn = "tile.takes_turn";
/// On an `mma`: once it has started this dot, the next warpgroup may go.
constexpr llvm::StringLiteral kPassesTurn = "tile.passes_turn";

/// Whether `op` is a `wgmma` in a loop that does more with its result than feed it to dots. The
/// tensor cores then idle unless another warpgroup has a dot for them.
inline bool leavesGaps(mlir::Operation *op) {
  auto mma = mlir::dyn_cast<MmaOp>(op);
  return mma && mma.getUnit() == Unit::Warpgroup &&
         mlir::isa<mlir::scf::ForOp>(op->getParentOp()) &&
         !llvm::all_of(op->getUsers(), llvm::IsaPred<MmaOp, mlir::scf::YieldOp>);
}

} // namespace tilewright::tile
