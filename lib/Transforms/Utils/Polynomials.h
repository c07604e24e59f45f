// Code that works out what the affine analysis describes.

#pragma once

#include "Build.h"
#include "tilewright/Analysis/Index/Affine.h"

namespace tilewright {

/// The polynomial's value, in 64 bits.
mlir::Value evaluate(LocatedBuilder &builder, const Polynomial &polynomial, AffineAnalysis &affine);

/// Whether a scalar is from `least` to `most`.
mlir::Value isWithin(LocatedBuilder &builder, mlir::Value value, int64_t least, int64_t most);

} // namespace tilewright
