// Whether a launch's programs together make one product of strided matrices, or a batch of them.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/Gradient.h"

namespace tilewright {

/// A kernel's only dot, which a loop sums over two loads. The sum reaches one store, element by
/// element. Nothing else accesses these three arguments.
struct MatrixProduct {
  static std::optional<MatrixProduct> of(mlir::func::FuncOp kernel);

  /// None unless the tiles of this launch cover the matrices once. The arguments are `surveyOf`'s.
  std::optional<ProductShape> shapeIn(llvm::ArrayRef<int64_t> values,
                                      llvm::ArrayRef<int64_t> grid) const;

  tile::DotOp dot;
  /// The loop's result.
  mlir::Value sum;
  tile::StoreOp store;
};

} // namespace tilewright
