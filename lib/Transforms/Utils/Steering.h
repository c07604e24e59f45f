// The scalars that steer a loop or a branch.

#pragma once

#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Dialect/Blocks.h"

namespace tilewright {

/// A condition, with its negations taken off.
struct Literal {
  static Literal of(mlir::Value condition) {
    auto negation = condition.getDefiningOp<mlir::arith::XOrIOp>();
    if (!negation || !tile::isAllTrue(negation.getRhs()))
      return {condition, true};
    Literal inner = of(negation.getLhs());
    return {inner.value, !inner.holds};
  }

  bool operator==(const Literal &) const = default;

  mlir::Value value;
  bool holds;
};

/// Whether a slice of `loop` is cheap, and gives the same values if all its iterations run first.
inline bool mayRunDry(const Slice &slice, mlir::Operation *loop, mlir::func::FuncOp kernel) {
  AliasAnalysis aliases(kernel);
  return llvm::none_of(slice.values(), tile::isBlock) &&
         llvm::all_of(slice.operations(), [&](mlir::Operation *op) {
           if (auto load = mlir::dyn_cast<tile::LoadOp>(op))
             return !aliases.mayChangeIn(loop, load.getPointer());
           auto assembly = mlir::dyn_cast<tile::InlineAsmOp>(op);
           return mlir::isa<mlir::scf::SCFDialect>(op->getDialect()) ||
                  (mlir::isMemoryEffectFree(op) && !(assembly && assembly.mayAccessMemory()));
         });
}

} // namespace tilewright
