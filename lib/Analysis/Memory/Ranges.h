// The least and the largest value of integers, or of all the elements of a block, in one launch.

#pragma once

#include "tilewright/Dialect/Tile.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "llvm/ADT/DynamicAPInt.h"

namespace tilewright {

using Number = llvm::DynamicAPInt;
constexpr int64_t kEndless = INT64_MAX;

class Ranges {
public:
  /// `values` has one entry for each argument.
  Ranges(llvm::ArrayRef<int64_t> values, llvm::ArrayRef<int64_t> grid)
      : values(values), grid(grid) {}

  /// Narrows the launch to one value of a program's id or a loop's index. Nothing that follows from
  /// it may have been asked for yet.
  void fix(mlir::Value scalar, int64_t value);

  mlir::ConstantIntRanges of(mlir::Value value);
  /// Of a scalar.
  std::optional<int64_t> constantOf(mlir::Value value);

  int64_t mostIterationsOf(mlir::scf::ForOp loop);
  /// If its bounds and its step are constant.
  std::optional<int64_t> iterationsOf(mlir::scf::ForOp loop);
  int64_t programsAlong(unsigned axis) const { return grid[axis]; }

private:
  mlir::ConstantIntRanges derive(mlir::Value value);

  llvm::ArrayRef<int64_t> values;
  llvm::ArrayRef<int64_t> grid;
  llvm::DenseMap<mlir::Value, mlir::ConstantIntRanges> known;
  unsigned depth = 0;
};

} // namespace tilewright
