// The loops of a GEMM's kind. What follows one in its block is its *epilogue*.

#pragma once

#include "tilewright/Transforms/Passes.h"

namespace tilewright {

/// The loops of a kernel with a producer whose dots all use `wgmma`, and only accumulate.
inline llvm::SmallVector<mlir::scf::ForOp> accumulatingLoopsOf(Kernel kernel) {
  auto accumulates = [](tile::MmaOp mma) {
    return mma.getUnit() == tile::Unit::Warpgroup && mma->hasOneUse() &&
           isa<mlir::scf::YieldOp>(*mma->user_begin());
  };
  llvm::SmallVector<mlir::scf::ForOp> loops;
  if (tile::Schedule::of(kernel).hasProducer) {
    kernel.walk([&](mlir::scf::ForOp loop) {
      auto dots = loop.getOps<tile::MmaOp>();
      if (!dots.empty() && llvm::all_of(dots, accumulates))
        loops.push_back(loop);
    });
  }
  return loops;
}

} // namespace tilewright
