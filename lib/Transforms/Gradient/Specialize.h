// Puts what one launch's numbers show into the forward kernel.

#pragma once

#include "tilewright/Transforms/Gradient.h"

namespace tilewright::gradient {

/// Drops the masks that always hold, fixes the lengths of loops, and inlines those that run once.
/// The kernel's loops and comparisons must still be those that were surveyed. No load is replaced.
void specialize(Kernel kernel, const GradientRequest &request);

} // namespace tilewright::gradient
