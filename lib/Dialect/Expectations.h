// Checks of shapes that the verifiers share. Each reports what it expected and what it found.

#pragma once

#include "tilewright/Dialect/Blocks.h"

namespace tilewright::tile {

using Sizes = llvm::SmallVector<int64_t>;

inline Sizes sizesOf(mlir::Value value) { return {shapeOf(value).begin(), shapeOf(value).end()}; }

mlir::LogicalResult expectShape(mlir::Operation *op, llvm::StringRef what, mlir::Value value,
                                const Sizes &expected);

/// That `result` has the shape of the matrix product of `a` and `b`.
mlir::LogicalResult expectProduct(mlir::Operation *op, mlir::Value a, mlir::Value b,
                                  mlir::Value result);

} // namespace tilewright::tile
