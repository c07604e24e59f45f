// From the gradients of an operation's results to those of its operands, for all that only compute.

#pragma once

#include "Arithmetic.h"
#include "Tape.h"

namespace tilewright::gradient {

/// Whether it takes the larger or the smaller of two floats. It may be null.
bool isExtreme(mlir::Operation *op);
bool reducesToExtreme(mlir::Operation *op);

/// For a reduction or a scan.
bool hasPullback(mlir::Operation *op);

/// `gradients` has one for each result. Gives null, after refusing the operation, if it has no
/// derivative.
mlir::Value pullBack(LocatedBuilder &builder, mlir::Operation *op, unsigned operand,
                     mlir::ValueRange gradients, Tape &tape);

} // namespace tilewright::gradient
