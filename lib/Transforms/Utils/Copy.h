// Copies of a `Slice`. In each, `copies` says what stands for a value of the original, and gains an
// entry for each result. An operation whose result has an entry already is not copied again.

#pragma once

#include "Build.h"
#include "tilewright/Analysis/Slice.h"

namespace tilewright {

/// Copies what the slice has of `block`. Its loops and branches keep only what the slice needs.
void copySlice(const Slice &slice, mlir::Block &block, mlir::OpBuilder &builder,
               mlir::IRMapping &copies);

/// For a slice of plain operations from any blocks within `scope`.
void copyFlat(const Slice &slice, mlir::Operation *scope, mlir::OpBuilder &builder,
              mlir::IRMapping &copies);
/// The same, with each copy just before its original.
void copyBeside(const Slice &slice, mlir::Operation *scope, mlir::IRMapping &copies);

/// For a slice of formulas within `scope`: works out the element of each at index 0, in the first
/// iteration of each loop whose index the slice has.
void copyFirstElements(const Slice &slice, mlir::Operation *scope, LocatedBuilder &builder,
                       mlir::IRMapping &copies);

/// Copies a whole block's operations for these arguments, and gives its terminator's operands.
llvm::SmallVector<mlir::Value> copyBlock(mlir::OpBuilder &builder, mlir::Block &block,
                                         mlir::ValueRange arguments);

/// Whether the slice has no effects, no loops and no branches.
bool isPlainArithmetic(const Slice &slice);

/// The slice of all that has an effect in the block.
Slice neededIn(mlir::Block &block);

/// Unlike `eraseDeadCode`, also drops what a loop carries only for itself, and loops that then do
/// nothing. Every operation of the block is replaced.
void keepOnlyWhatIsNeeded(mlir::Block &block);

} // namespace tilewright
