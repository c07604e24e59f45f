// The counter of a `while` that is written like a `for`.

#pragma once

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace tilewright {

/// Carried value number `number` moves toward `bound` by `step`, which is a power of two or the
/// negative of one, and the loop runs until it gets there. The bound may be of a wider type, and
/// may change in the loop.
struct Counter {
  /// `side` is the counter's in the loop's comparison.
  static std::optional<Counter> of(mlir::scf::WhileOp loop, unsigned side);

  unsigned number;
  int64_t step;
  mlir::Value bound;
  bool includesBound;
};

} // namespace tilewright
