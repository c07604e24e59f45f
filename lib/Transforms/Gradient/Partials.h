// The derivatives of the functions that work element by element.

#pragma once

#include "Arithmetic.h"

namespace tilewright::gradient {

/// Without what says only how it rounds: "expf" for `__nv_fast_expf`, and "addf" for `arith.addf`.
llvm::StringRef functionOf(mlir::Operation *op);

/// Whether the results are flat wherever they have a derivative, as those of `floor` are.
bool isPiecewiseConstant(mlir::Operation *op);

/// The derivative of the result by one operand, or nothing if the function is not known.
std::optional<Term> partialOf(LocatedBuilder &builder, mlir::Operation *op, unsigned operand);

} // namespace tilewright::gradient
