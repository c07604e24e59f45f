// The few numbers that a forward launch can leave for its backward, such as a row's total.

#pragma once

#include "Activity.h"

namespace tilewright::gradient {

/// For a kernel that `saveForBackward` has changed: loads the values that it stored, which then
/// need not be worked out again. The shifts must have been held constant.
void useSaved(Kernel kernel);

} // namespace tilewright::gradient
