// Scalars that the producer works out for the computing warps.
//
// Finding a program's tile takes a few integer divisions, one after another, and the tensor cores
// would stand still for them between any two programs. The producer needs the results too, and has
// them sooner.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Affine.h"

namespace tilewright {

class Message {
public:
  static constexpr unsigned kMaxScalars = 16;

  /// Takes the divisions that come before `end` in its block, as far as `isRepeatable` allows.
  Message(mlir::Operation *end, AffineAnalysis &affine,
          llvm::function_ref<bool(mlir::Operation *)> isRepeatable);

  bool isEmpty() const { return scalars.empty(); }
  static tile::RingType ringType(mlir::MLIRContext *context);

  /// Adds the operation that the producer is to copy.
  mlir::Operation *send(mlir::Value ring) const;
  /// Replaces the scalars by those that arrive.
  void receive(mlir::Value ring) const;

private:
  /// In the block's order.
  llvm::SmallVector<mlir::Value> scalars;
};

} // namespace tilewright
