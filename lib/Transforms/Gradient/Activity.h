// Which values of the forward kernel have a gradient, and which the backward cannot work out again.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Gradient.h"

namespace tilewright::gradient {

/// A value is *active* if it varies with an input that wants a gradient, and flows into an output
/// that has one. An integer can be, where it carries a float's bits.
class Activity {
public:
  Activity(Kernel kernel, const GradientRequest &request);

  bool isActive(mlir::Value value) const { return active.contains(value); }
  /// Whether it has an active result, or writes an output that has a gradient, or holds such a
  /// write.
  bool matters(mlir::Operation *op);
  /// Whether it is itself such a write.
  bool writesOutput(mlir::Operation *op);

private:
  bool reachesShadow(mlir::Value pointer, std::initializer_list<Shadow> kinds);

  const GradientRequest &request;
  AliasAnalysis aliases;
  llvm::DenseSet<mlir::Value> active;
};

/// The inputs of which a small change can show in `value`.
llvm::SmallVector<mlir::Value> smoothInputsOf(mlir::Value value);
/// Lets no gradient pass through the operation.
void holdConstant(mlir::Operation *op);
bool isHeldConstant(mlir::Operation *op);

/// Has the users of `value` take the equal `known`, while their gradients still go to `value`.
void giveKnownValue(mlir::Value value, mlir::Value known);
/// If that made this value, what it was given. Otherwise null.
mlir::Value knownValueOf(mlir::Value value);
/// For when the gradients have been written.
void takeKnownValues(Kernel kernel);

/// Reports why the operation stands in the gradient's way, and what the user can do.
void refuse(mlir::Operation *op, const llvm::Twine &reason);

/// Marks the operations whose results could differ if they ran again. Refuses writes that may go
/// anywhere, and those whose order the programs settle among themselves.
void markUnrepeatable(Kernel kernel, const GradientRequest &request);
/// Refuses a marked operation, and returns whether it was one.
bool refuseIfUnrepeatable(mlir::Operation *op);

/// Copies an operation, but none of its effects. What cannot be repeated becomes a marked
/// placeholder, which is an error only if something turns out to need it.
void replay(mlir::OpBuilder &builder, mlir::Operation &op, mlir::IRMapping &copies);

} // namespace tilewright::gradient
