// Seeded kernels of integer arithmetic on blocks of 4 x 4, and the arguments to try them on.

#pragma once

#include "tilewright/Dialect/Blocks.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <random>

namespace tilewright::testing {

class RandomKernel {
public:
  RandomKernel(unsigned seed,
               llvm::function_ref<llvm::SmallVector<mlir::Type>(mlir::Builder &)> argumentTypes);
  /// With two integer arguments of `width` bits.
  RandomKernel(unsigned seed, unsigned width);

  mlir::func::FuncOp function() { return *kernel; }
  std::string text();
  unsigned below(size_t count) { return random() % count; }
  mlir::Value constant(mlir::Type type, int64_t number);

  /// Adds any operation on what is there, or only a sum or a product by a constant.
  mlir::Value addOperation();
  mlir::Value addAffineOperation();
  /// Adds a comparison of two blocks, or a conjunction or disjunction of two earlier masks.
  mlir::Value addMask();
  /// A number that is small, or near a power of two or an end of the integers.
  int64_t awkwardNumber();

  mlir::ImplicitLocOpBuilder builder;

private:
  mlir::Value anyBlock();
  mlir::Value blockLike(mlir::Value other);
  mlir::Value constantLike(mlir::Value block);
  mlir::Value resized(mlir::Value block, unsigned bits, bool isSigned);
  mlir::Value addLoop();
  mlir::Value keep(mlir::Value block) { return blocks.emplace_back(block); }

  std::mt19937_64 random;
  mlir::OwningOpRef<mlir::func::FuncOp> kernel;
  unsigned width = 0;
  llvm::SmallVector<mlir::Value> blocks;
  llvm::SmallVector<mlir::Value> masks;
};

} // namespace tilewright::testing
