// The gradients of loads and stores, which are accesses to the arguments' shadows.

#pragma once

#include "Activity.h"
#include "tilewright/Analysis/Memory/MatrixProduct.h"

namespace tilewright::gradient {

class Shadows {
public:
  /// Adds an argument for each shadow. `copies` leads from the forward kernel's values to those
  /// that the backward has worked out again.
  Shadows(Kernel kernel, const GradientRequest &request, const mlir::IRMapping &copies,
          std::optional<MatrixProduct> product);

  /// Null unless the argument is `Patched`.
  mlir::Value listOf(unsigned argument) const { return lists.lookup(argument); }

  /// Gives the inputs that a load read their shares of its gradient.
  void deposit(LocatedBuilder &builder, tile::LoadOp load, mlir::Value gradient);
  /// Stores the gradient of the kernel's matrix product, at the offsets of its one store.
  void depositProduct(LocatedBuilder &builder, mlir::Value gradient);
  /// The gradient of the value that a store or an atomic operation writes, or null if it has none.
  mlir::Value withdraw(LocatedBuilder &builder, mlir::Operation *write);

private:
  /// The part of an access that goes to one argument, moved to its shadow.
  struct Part {
    mlir::Value pointer;
    mlir::Value mask;
    Shadow kind;
  };
  llvm::SmallVector<Part> partsOf(LocatedBuilder &builder, mlir::Operation *op,
                                  std::initializer_list<Shadow> kinds);
  /// The pointers into a shadow of `root`, and where `pointer` leads into `root` at all.
  std::pair<mlir::Value, mlir::Value> mirror(LocatedBuilder &builder, mlir::Value pointer,
                                             unsigned root, mlir::Value shadow,
                                             mlir::Operation *access);

  const GradientRequest &request;
  const mlir::IRMapping &copies;
  AliasAnalysis aliases;
  llvm::SmallVector<mlir::Value> arguments;
  llvm::SmallVector<mlir::Value> shadows;
  llvm::DenseMap<unsigned, mlir::Value> lists;
  std::optional<MatrixProduct> product;
  mlir::Value ofProduct;
};

} // namespace tilewright::gradient
