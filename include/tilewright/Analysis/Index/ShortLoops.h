// Loops that run once as long as one of the kernel's arguments is small, as a loop over the blocks
// of a row does when the row fits in one.

#pragma once

#include "tilewright/Analysis/Index/Affine.h"

namespace tilewright {

/// The loop runs exactly once if argument number `argument` is from 1 to `most`.
struct ShortLoop {
  static std::optional<ShortLoop> of(mlir::Operation *loop, AffineAnalysis &affine);

  unsigned argument;
  unsigned most;
};

/// For a load in a loop that takes one block of a row after another: the argument at which its mask
/// or the loop says that the row ends.
std::optional<unsigned> lengthArgumentOf(mlir::Operation *loop, mlir::Value mask, int64_t elements,
                                         AffineAnalysis &affine);

/// The number of the kernel's argument that `length` is, if that has 32 bits or more.
std::optional<unsigned> lengthArgumentOf(const Polynomial &length, AffineAnalysis &affine);

} // namespace tilewright
