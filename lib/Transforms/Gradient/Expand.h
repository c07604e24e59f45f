// Rewrites what has no derivative of its own in terms of what has.

#pragma once

#include "Activity.h"

namespace tilewright::gradient {

/// Afterwards, of the operations that matter, each loop is a `for` that counts 0, 1, 2, ..., each
/// reduction or scan is one that `pullBack` knows, and none is a `map`.
void expand(Kernel kernel, const GradientRequest &request);

} // namespace tilewright::gradient
