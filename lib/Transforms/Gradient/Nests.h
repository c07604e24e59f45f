// Totals of a value over the loops and branches around it.

#pragma once

#include "Arithmetic.h"

namespace tilewright::gradient {

/// Starts from zero, and takes in `term` each time that `point` runs. The result is available after
/// the operation of `outside` that holds `point`. The loops and branches between are replaced.
mlir::Value totalOver(mlir::Block *outside, mlir::Operation *point, mlir::Value term,
                      llvm::StringRef combiner = mlir::arith::AddFOp::getOperationName());

} // namespace tilewright::gradient
