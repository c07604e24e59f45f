// Maxima that only keep exponentials in range, as a softmax's does.

#pragma once

#include "Activity.h"

namespace tilewright::gradient {

/// Marks each reduction to an extreme whose result provably cancels from every output. Its gradient
/// is zero, and would cost reductions and a test for ties. A loop with a running one gets no tape.
void holdShiftsConstant(Kernel kernel, const GradientRequest &request);

} // namespace tilewright::gradient
