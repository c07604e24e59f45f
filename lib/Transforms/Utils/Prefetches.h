// What the passes that make or replace prefetches share.

#pragma once

#include "Build.h"
#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright {

/// Whether it is large, and its formulas give whole sectors.
bool isWorthPrefetching(tile::LoadOp load, const StrideAnalysis &strideInfo,
                        const Tuning::Prefetches &tuning);

void prefetchIf(LocatedBuilder &builder, mlir::Value condition, mlir::Value pointer,
                mlir::Value mask);

/// Prefetches the block that the program `distance` further along axis 0 gets for this pointer and
/// mask, if there is such a program. Fails unless arithmetic on the program's id is all they need.
bool prefetchForLaterProgram(LocatedBuilder &builder, mlir::Value pointer, mlir::Value mask,
                             int64_t distance);

/// Erases the request for the next iteration's block, where something else now fetches it early.
void erasePrefetchOf(tile::LoadOp load);

} // namespace tilewright
