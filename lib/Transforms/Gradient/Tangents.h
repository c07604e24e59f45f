// Proofs that a value may move without changing any output that has a gradient.

#pragma once

#include "Activity.h"

namespace tilewright::gradient {

bool cancels(Kernel kernel, Activity &activity, mlir::Value moved);

/// Whether what a counted loop yields as `leader` cancels, and within the loop only rescales terms
/// that are added up. The loop's results then depend on its last value alone.
bool onlyRescales(Kernel kernel, Activity &activity, mlir::OpResult leader);

} // namespace tilewright::gradient
