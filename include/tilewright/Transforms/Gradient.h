// Reverse-mode differentiation of a kernel as the frontend writes it.

#pragma once

#include "tilewright/Planning/Planning.h"
#include "tilewright/Support/Gradient.h"

namespace tilewright {

/// Marks a branch whose first arm hardly ever runs.
constexpr llvm::StringLiteral kRarelyTaken = "tile.rarely_taken";

/// Adds the argument and the stores, and gives all of the result but its text.
Saving saveForBackward(Kernel kernel, int64_t leastRatio);

/// Brings loops to the form that `differentiate` and `surveyOf` expect.
void prepareForGradient(Kernel kernel);

/// Turns the kernel into its backward, and gives all of the result but its text. What has no
/// derivative is reported as an error at its operation.
Backward differentiate(Kernel kernel, const GradientRequest &request);

/// Makes a backward that had no errors fast, in ways that rest on its being one.
void optimizeBackward(Kernel kernel, const GradientRequest &request, Backward &backward);

} // namespace tilewright
