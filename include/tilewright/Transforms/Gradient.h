// Reverse-mode differentiation of a kernel as the frontend writes it.

#pragma once

#include "tilewright/Planning/Planning.h"
#include "tilewright/Support/Gradient.h"

namespace tilewright {

/// Brings loops to the form that `differentiate` and `surveyOf` expect.
void prepareForGradient(Kernel kernel);

/// Turns the kernel into its backward, and gives all of the result but its text. What has no
/// derivative is reported as an error at its operation.
Backward differentiate(Kernel kernel, const GradientRequest &request);

} // namespace tilewright
