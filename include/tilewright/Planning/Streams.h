// Which loads go through rings in shared memory, and in what form.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Dialect/Blocks.h"

namespace tilewright {

/// Which of a block's last two axes is contiguous where it was loaded from, or else the last.
unsigned naturalInnerAxis(mlir::Value block, const StrideAnalysis &strideInfo);

/// The block in shared memory, as a swizzled tile.
tile::SharedType tileTypeFor(mlir::Value block, unsigned innerAxis);

/// The loads in the loop's own body that are worth a ring: the matrices, if it has a dot.
llvm::SmallVector<tile::LoadOp> streamedLoads(mlir::scf::ForOp loop);

/// Leaves a remark on each load of a dot that is in a loop, but that `streamedLoads` never gives.
void remarkOnUnstreamedLoads(mlir::func::FuncOp kernel);

/// The stages that the user asked for in this loop.
unsigned requestedStages(mlir::scf::ForOp loop, unsigned kernelStages);

} // namespace tilewright
