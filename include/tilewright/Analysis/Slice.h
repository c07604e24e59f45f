// The part of a program that some of its operations need: their operands' arithmetic, and the
// loops and branches around them.

#pragma once

#include "tilewright/Dialect/Tile.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

class Slice {
public:
  void add(mlir::Operation *op);

  const llvm::SetVector<mlir::Operation *> &operations() const { return needed; }
  const llvm::SetVector<mlir::Value> &values() const { return neededValues; }

private:
  void addWithControl(mlir::Operation *op);

  llvm::SetVector<mlir::Operation *> needed;
  llvm::SetVector<mlir::Value> neededValues;
};

} // namespace tilewright
