// Which of the kernel's tensors each access to global memory may touch.

#pragma once

#include "tilewright/Dialect/Tile.h"

#include "llvm/ADT/SmallBitVector.h"

namespace tilewright {

/// The operands of a load, store, atomic or copy.
struct GlobalAccess {
  mlir::Value pointer;
  /// Null for an access without one.
  mlir::Value mask;
  bool reads = false;
  bool writes = false;

  static std::optional<GlobalAccess> of(mlir::Operation *op);
};

/// The kernel arguments from which a pointer may have been made.
struct Roots {
  llvm::SmallBitVector arguments;
  /// The pointer was made from an integer, and may lead anywhere.
  bool unknown = false;
};

class AliasAnalysis {
public:
  explicit AliasAnalysis(mlir::func::FuncOp kernel);

  Roots rootsOf(mlir::Value pointer);
  /// For two pointers of which at least one is written through.
  bool mayOverlap(mlir::Value a, mlir::Value b);
  /// Whether what `pointer` leads to may look different after `scope` has run, or part of it.
  bool mayChangeIn(mlir::Operation *scope, mlir::Value pointer);
  /// The same for all that may run before `point` in a program, apart from waits for other grids.
  bool mayChangeBefore(mlir::Operation *point, mlir::Value pointer);
  /// Whether the program's own writes are what may change it.
  bool mayWriteIn(mlir::Operation *scope, mlir::Value pointer);
  bool mayWriteBefore(mlir::Operation *point, mlir::Value pointer);
  /// Whether all that the kernel does to the memory behind `pointer` is to add values of its type.
  bool isOnlyAddedTo(mlir::Value pointer);
  bool mayOverlap(const Roots &a, const Roots &b) const;
  /// Whether an operation lets a program see what others wrote while the kernel runs: a volatile
  /// load, impure assembly, or an acquire in a kernel that has one of those or uses an old value.
  bool observesOtherPrograms(mlir::Operation *op) const;

private:
  struct Changes {
    Roots written;
    bool observesOthers = false;
    bool waitsForGrid = false;
  };
  const Changes &changesIn(mlir::Operation *scope);

  mlir::func::FuncOp kernel;
  /// The arguments that may overlap each other.
  llvm::SmallBitVector entangled;
  bool kernelPolls;
  bool takesAddresses;
  llvm::DenseMap<mlir::Value, Roots> roots;
  llvm::DenseMap<mlir::Operation *, Changes> changes;
  /// For a type of pointer, what the kernel touches other than by atomic additions through those.
  llvm::DenseMap<mlir::Type, Roots> besideAdditions;
};

} // namespace tilewright
