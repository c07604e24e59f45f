// Blocks whose sizes are not powers of two. One of shape 3x96 is held as one of 4x128, whose extra
// elements, the *padding*, are arbitrary.

#pragma once

#include "Utils/Build.h"

namespace tilewright {

class Padding {
public:
  /// Rounds up the sizes of all blocks within `scope`, and remembers what they were.
  explicit Padding(mlir::Operation *scope);

  bool isEmpty() const { return realShapes.empty(); }
  bool isPadded(mlir::Value value) const { return realShapes.contains(value); }
  llvm::ArrayRef<int64_t> realShapeOf(mlir::Value value) const;
  /// Puts `to` in the place of `from`, with its real shape.
  void replace(mlir::Value from, mlir::Value to);

  /// False in the padding along `axis`, or along any axis. Null if there is none.
  mlir::Value realElementsOf(LocatedBuilder &builder, mlir::Value block,
                             std::optional<unsigned> axis = std::nullopt) const;
  /// With `constant` in that padding.
  mlir::Value filled(LocatedBuilder &builder, mlir::Value block, mlir::TypedAttr constant,
                     std::optional<unsigned> axis = std::nullopt) const;
  /// With real elements in its padding, for an operation that takes no mask.
  mlir::Value repeated(LocatedBuilder &builder, mlir::Value block);

  /// Whether the reshape's padding lies where its source's does.
  bool movesNothing(tile::ReshapeOp reshape) const;
  /// The same result, with each real element picked from where the source holds it.
  mlir::Value gathered(LocatedBuilder &builder, tile::ReshapeOp reshape) const;

private:
  bool isPaddedWithZeros(mlir::Value block) const;

  /// The context owns the shapes.
  llvm::DenseMap<mlir::Value, llvm::ArrayRef<int64_t>> realShapes;
};

/// All its elements, those of the padding too, along one axis.
mlir::Value flattened(LocatedBuilder &builder, mlir::Value block);

} // namespace tilewright
