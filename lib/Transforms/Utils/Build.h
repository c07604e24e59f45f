// Small helpers for passes that write IR.

#pragma once

#include "tilewright/Dialect/Blocks.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tilewright {

using LocatedBuilder = mlir::ImplicitLocOpBuilder;

/// A scalar of an integer type.
mlir::Value integer(LocatedBuilder &builder, mlir::Type type, int64_t value);
inline mlir::Value boolean(LocatedBuilder &builder, bool value) {
  return integer(builder, builder.getI1Type(), value);
}

/// Sign-extends integers, scalar or block, to 64 bits.
mlir::Value widen(LocatedBuilder &builder, mlir::Value value);

/// A block like `shaped`, filled with `scalar`. If `shaped` is no block, the scalar itself.
mlir::Value splatLike(LocatedBuilder &builder, mlir::Value scalar, mlir::Value shaped);

/// A scalar or a block of `shaped`'s type, with one number in every element.
mlir::Value integerLike(LocatedBuilder &builder, mlir::Value shaped, int64_t number);
mlir::Value floatLike(LocatedBuilder &builder, mlir::Value shaped, double number);

mlir::Value reshaped(LocatedBuilder &builder, mlir::Value block, llvm::ArrayRef<int64_t> shape);
/// With its axes of size 1 repeated. A scalar is repeated along all.
mlir::Value broadcast(LocatedBuilder &builder, mlir::Value value, Shape shape);
/// A block of one axis as that axis of `rank`, with size 1 along the others.
mlir::Value alongAxis(LocatedBuilder &builder, mlir::Value line, unsigned axis, size_t rank);
/// Each element's index along `axis`, with size 1 along the other axes.
mlir::Value positionsAlong(LocatedBuilder &builder, Shape shape, unsigned axis);
/// Two blocks of one rank, each repeated along the axes where only the other is longer than 1.
std::pair<mlir::Value, mlir::Value> broadcastTogether(LocatedBuilder &builder, mlir::Value a,
                                                      mlir::Value b);
/// With its last two axes swapped.
mlir::Value transposed(LocatedBuilder &builder, mlir::Value block);

/// The lower and the upper half along `axis`.
std::pair<mlir::Value, mlir::Value> halvesAlong(LocatedBuilder &builder, mlir::Value block,
                                                unsigned axis);

/// The scalar that fills a block, if it is a splat or a constant.
mlir::Value scalarOf(LocatedBuilder &builder, mlir::Value block);

/// Whether a counted loop runs at all.
mlir::Value runsOnce(LocatedBuilder &builder, mlir::scf::ForOp loop);

/// A branch that gives the loop's initial values if it would not run. The builder is left in the
/// other arm, which is empty.
mlir::scf::IfOp ifRuns(LocatedBuilder &builder, mlir::scf::ForOp loop);

/// Completes a loop to whose blocks the caller has added arguments: they start as `initial`, and go
/// on as `next`. A `while` passes them on unchanged from its test. Replaces the loop.
mlir::Operation *carryMore(mlir::Operation *loop, mlir::ValueRange initial, mlir::ValueRange next);

/// After all the others.
mlir::Value addArgument(mlir::func::FuncOp kernel, llvm::StringRef name, mlir::Type type);

/// The last operation of `value`'s block that uses it, within its regions or through views.
mlir::Operation *lastUserOf(mlir::Value value);

/// Replaces a load by the next block of `ring`, which was filled from its pointer and mask.
tile::GetOp replaceByGet(tile::LoadOp load, mlir::Value ring);

/// Deletes operations whose results are unused and that have no effect.
void eraseDeadCode(mlir::Operation *scope);

} // namespace tilewright
