// Finds the blocks that are *formulas*: cheap functions of the index and of scalars, such as
// offsets, pointers and masks. They need no layout, since any thread can work out any element.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

class FormulaAnalysis {
public:
  /// With `looksUp`, a load of indices or pointers counts as the `lookup` that it could become.
  explicit FormulaAnalysis(bool looksUp = false) : looksUp(looksUp) {}

  /// Whether a block is a formula, or a value is a scalar.
  bool contains(mlir::Value value);

private:
  /// The longest chain of operations behind a formula, or `kNone`.
  unsigned depthOf(mlir::Value value, unsigned budget);

  /// Formulas are worked out by recursion, and again at each use, so long chains are not formulas.
  static constexpr unsigned kMaxDepth = 48;
  static constexpr unsigned kNone = kMaxDepth + 1;

  bool looksUp;
  llvm::DenseMap<mlir::Value, unsigned> depths;
};

} // namespace tilewright
