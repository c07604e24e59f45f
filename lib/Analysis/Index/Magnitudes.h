// How large integers get, which tells whether a sum or product keeps its operands' sign.
//
// `pid * 1024 + arange(1024)` cannot wrap once its first term has not, since that is a multiple of
// 1024. `seed + arange(1024)` can, so it takes a proviso on `seed`. A hash has no known sign.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright {

/// Completes what is known of an operation's integer result, whose sign so far assumes no wrap.
StrideInfo withMagnitude(StrideInfo info, mlir::Operation *op, const StrideAnalysis &known);

/// No value of the scalar is larger, read as signed. Its sign need not be known.
uint64_t largestIfPositive(mlir::Value scalar, const StrideAnalysis &known, unsigned depth = 0);

} // namespace tilewright
