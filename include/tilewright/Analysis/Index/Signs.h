// What is known of the signs and sizes of floats. A NaN satisfies each of these.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

bool isNeverNegative(mlir::Value value);

/// Whether no element is below zero or infinite, as holds for `exp(old - maximum(old, new))`.
bool isFiniteWeight(mlir::Value value);

} // namespace tilewright
