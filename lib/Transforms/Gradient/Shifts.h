// Maxima that only keep exponentials in range, as a softmax's does.

#pragma once

#include "Activity.h"

namespace tilewright::gradient {

/// Marks each reduction to an extreme whose result provably cancels from every output. Its gradient
/// is zero, and would cost reductions, a test for ties, and in a loop the tape of all it rescales.
void holdShiftsConstant(Kernel kernel, const GradientRequest &request);

} // namespace tilewright::gradient
