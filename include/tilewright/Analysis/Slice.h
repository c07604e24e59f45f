// The part of a program that some of its values or operations need. Passes copy a slice to work the
// same thing out elsewhere: in another warp, iteration or program.

#pragma once

#include "tilewright/Dialect/Tile.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

class Slice {
public:
  /// The slice ends at what is defined outside `scope`, and at the values that `isGiven` names.
  explicit Slice(mlir::Operation *scope, std::function<bool(mlir::Value)> isGiven = nullptr)
      : scope(scope), isGiven(std::move(isGiven)) {}

  /// Adds what the values are computed from. Of a loop or a branch that gives one of them, that is
  /// what steers it, and what flows into that one result.
  Slice &add(mlir::ValueRange values);
  /// Adds the operation, with its operands and the loops and branches around it.
  Slice &add(mlir::Operation *op);

  /// In no particular order.
  const llvm::SetVector<mlir::Operation *> &operations() const { return needed; }
  /// The results and block arguments that the slice computes or has from its scope.
  const llvm::SetVector<mlir::Value> &values() const { return computed; }
  const llvm::SetVector<mlir::Value> &given() const { return givenValues; }

  /// For a scope that is a counted loop: the values from the iteration before that are needed.
  llvm::SmallVector<mlir::BlockArgument> carried() const;

private:
  void addAlone(mlir::Operation *op);
  void followPending();

  mlir::Operation *scope;
  std::function<bool(mlir::Value)> isGiven;
  llvm::SetVector<mlir::Operation *> needed;
  llvm::SetVector<mlir::Value> computed;
  llvm::SetVector<mlir::Value> givenValues;
  llvm::SmallVector<mlir::Value> pending;
};

} // namespace tilewright
