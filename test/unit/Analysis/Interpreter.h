// Computes every element of a kernel's integers and pointers, for the analyses to be held against.

#pragma once

#include "tilewright/Dialect/Blocks.h"

namespace tilewright::testing {

/// Each is sign-extended from its width, but a mask's is 0 or 1.
using Elements = llvm::SmallVector<int64_t, 16>;

class Interpreter {
public:
  Interpreter(mlir::func::FuncOp kernel, llvm::ArrayRef<int64_t> arguments);

  /// Null if the value was not reached, or comes from a division by zero.
  const Elements *find(mlir::Value value) const;
  int64_t scalar(mlir::Value value) const { return find(value)->front(); }

private:
  void run(mlir::Block &block);
  void run(mlir::scf::ForOp loop);
  void assign(mlir::ValueRange targets, mlir::ValueRange sources);
  std::optional<int64_t> element(mlir::Operation *op, uint32_t index) const;

  llvm::DenseMap<mlir::Value, Elements> values;
};

unsigned widthOf(mlir::Value value);

} // namespace tilewright::testing
