// Numbers a loop's iterations from zero, in a type that holds them all.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright {

/// Whether a signed number holds the loop's count. From below zero, steps of 1 or 2 may take 2^31.
/// `strides` is made when it is first needed, so ask about all loops before changing any.
bool hasSmallCount(mlir::scf::ForOp loop, std::optional<StrideAnalysis> &strides);

/// Gives the loop bounds of 64 bits. Its body sees the index as before.
void widenBounds(mlir::scf::ForOp loop);

/// Makes a loop with a small count go 0, 1, 2, ...
void countFromZero(mlir::scf::ForOp loop);

} // namespace tilewright
