// Which loads go through rings in shared memory, and in what form.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// Whether both of a block's last two axes are longer than one.
bool isMatrix(mlir::Value block);

/// Which of a block's last two axes is contiguous where it was loaded from, or else the last.
unsigned naturalInnerAxis(mlir::Value block, const StrideAnalysis &strideInfo);

/// The matrix in shared memory, as a swizzled tile.
tile::SharedType tileTypeFor(mlir::Value block, unsigned innerAxis);
/// The slot into which `cp.async` would copy the load.
tile::SharedType copiedSlotFor(tile::LoadOp load, const StrideAnalysis &strideInfo);
/// Why `cp.async` cannot make the load, and what the user can do about it.
std::optional<llvm::StringRef> obstacleToCopying(tile::LoadOp load,
                                                 const StrideAnalysis &strideInfo);

/// The loads of a loop that are worth a ring: the matrices, if it has a dot.
llvm::SmallVector<tile::LoadOp> streamedLoads(mlir::scf::ForOp loop);

/// In a loop without dots that reduces a row and then stores it, the loads of that row, if they are
/// worth a ring. No load is under way while it reduces, and its programs are too few to hide that.
llvm::SmallVector<tile::LoadOp> rowLoads(mlir::scf::ForOp loop, const Planning &planning,
                                         const StrideAnalysis &strideInfo);

/// The vectors, such as scales and biases, that such a loop could copy along with them. Indices
/// that lead to other loads are not among them.
llvm::SmallVector<tile::LoadOp> sideLoads(mlir::scf::ForOp loop, const StrideAnalysis &strideInfo);

/// Leaves a remark on each load of a dot that is in a loop, but that `streamedLoads` never gives.
void remarkOnUnstreamedLoads(mlir::func::FuncOp kernel);

/// The stages that the user asked for in this loop, as a hint: one would hide nothing, so it is
/// two.
unsigned requestedStages(mlir::scf::ForOp loop, unsigned kernelStages);

} // namespace tilewright
