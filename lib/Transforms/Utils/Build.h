// Small helpers for passes that write IR.

#pragma once

#include "tilewright/Analysis/Slice.h"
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

/// The scalar that fills a block, if it is a splat or a constant.
mlir::Value scalarOf(LocatedBuilder &builder, mlir::Value block);

/// Whether a counted loop runs at all.
mlir::Value runsOnce(LocatedBuilder &builder, mlir::scf::ForOp loop);

/// A branch that gives the loop's initial values if it would not run. The builder is left in the
/// other arm, which is empty.
mlir::scf::IfOp ifRuns(LocatedBuilder &builder, mlir::scf::ForOp loop);

/// The operations inside `scope` that `values` are computed from, in order. Fails if they depend
/// on a value that `scope` carries from one iteration to the next.
std::optional<llvm::SmallVector<mlir::Operation *>> sliceWithin(mlir::scf::ForOp scope,
                                                                mlir::ValueRange values);

/// Copies what the slice has of a block. Its only operations with regions are `for` and `if`.
void cloneSlice(const Slice &slice, mlir::Block &block, mlir::OpBuilder &builder,
                mlir::IRMapping &copies);

/// The last operation of `value`'s block that uses it, within its regions or through views.
mlir::Operation *lastUserOf(mlir::Value value);

/// Replaces a load by the next block of `ring`, which was filled from its pointer and mask.
tile::GetOp replaceByGet(tile::LoadOp load, mlir::Value ring);

/// Deletes operations whose results are unused and that have no effect.
void eraseDeadCode(mlir::Operation *scope);

} // namespace tilewright
