// How values pass into, around and out of `scf` operations.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

/// Results and block arguments of one operation that must have one type, with the operands that
/// are passed to them: for a loop, the carried argument and the result, the initial and the next.
struct Junction {
  llvm::SmallVector<mlir::Value, 2> targets;
  llvm::SmallVector<mlir::OpOperand *, 2> sources;
};

/// The junctions of an `scf.for`, `scf.while` or `scf.if`. Other operations have none.
llvm::SmallVector<Junction> junctionsOf(mlir::Operation *op);

/// The values that `value` is made from: its operation's operands, what its junction is passed, or
/// for a loop's index the start and the step.
llvm::SmallVector<mlir::Value> inputsOf(mlir::Value value);

/// Whether `passes` holds for `scope` or for any operation within it.
bool anyWithin(mlir::Operation *scope, llvm::function_ref<bool(mlir::Operation *)> passes);

/// The innermost loop around the operation, or null.
mlir::Operation *loopAround(mlir::Operation *op);

/// The operations in a loop's body and in its branches, but not in its inner loops, in order.
template <typename Op>
llvm::SmallVector<Op> ownOperationsOf(mlir::Operation *loop) {
  llvm::SmallVector<Op> found;
  loop->walk([&](Op op) {
    if (loopAround(op) == loop)
      found.push_back(op);
  });
  return found;
}

inline bool hasOwnDot(mlir::Operation *loop) {
  return !ownOperationsOf<tile::ProductOp>(loop).empty();
}

/// Whether `value` is made from a program's id, so that it probably differs between programs.
bool dependsOnProgram(mlir::Value value);

} // namespace tilewright
