// What each operation does to the strides of its operands.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright {

/// What is known of an operation's one result.
StrideInfo inferStrides(mlir::Operation *op, const StrideAnalysis &known);

/// What holds for a block that is, as a whole, one or the other.
StrideInfo eitherOf(const StrideInfo &a, const StrideInfo &b);

} // namespace tilewright
