// Attributes by which the steps of differentiation tell each other what an operation is for.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright::gradient {

/// Gives the sum of the kernel's matrix product, whose gradient is stored.
constexpr llvm::StringLiteral kProduct = "tile.product";
/// Loads an output's gradient from memory that the backward never writes.
constexpr llvm::StringLiteral kSeed = "tile.seed";
/// Stores an input's gradient, or adds it atomically.
constexpr llvm::StringLiteral kDeposit = "tile.deposit";
/// Selects zero in place of a product with a zero factor, which could be NaN.
constexpr llvm::StringLiteral kGuard = "tile.guard";

inline void mark(mlir::Operation *op, llvm::StringRef name) {
  op->setAttr(name, mlir::UnitAttr::get(op->getContext()));
}

inline void removeMarks(mlir::Operation *scope) {
  scope->walk([](mlir::Operation *op) {
    for (llvm::StringRef name : {kProduct, kSeed, kDeposit, kGuard})
      op->removeAttr(name);
  });
}

} // namespace tilewright::gradient
