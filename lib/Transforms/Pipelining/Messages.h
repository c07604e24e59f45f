// Scalars that one side of a `specialize` sends to the other.
//
// The consumers send what the producer may not work out itself. The producer sends what is slow:
// finding a program's tile takes a few integer divisions, one after another, and the tensor cores
// would stand still for them between any two programs. It needs the results too, and has them
// sooner.
//
// The receiver waits where the first scalar was made, and the sender sends after the last. Nothing
// in between uses a ring, so neither can be waiting for the other there.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Planning/RunningAhead.h"

namespace tilewright {

struct Message {
  static tile::RingType ringType(mlir::MLIRContext *context);

  /// Each adds its operation to the program, from which both sides are then copied.
  mlir::Operation *buildPut(mlir::Value ring) const;
  mlir::Operation *buildGet(mlir::Value ring) const;

  /// Of one block, in its order.
  llvm::SmallVector<mlir::Value> scalars;
  /// If the message is also a fence, the operation before which it stands.
  mlir::Operation *fenced = nullptr;
};

/// The slow scalars of a block that come before `end`, or can be moved there, if there are any.
std::optional<Message> messageToConsumers(mlir::Operation *end, AffineAnalysis &affine,
                                          RunningAhead &ahead);

/// Those that carry the given values of the producer's slice, and its fences.
llvm::SmallVector<Message> messagesToProducer(mlir::func::FuncOp kernel, const Slice &producer,
                                              const llvm::SetVector<mlir::Operation *> &fenced);

} // namespace tilewright
