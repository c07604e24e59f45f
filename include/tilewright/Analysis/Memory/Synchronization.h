// What a program can tell of the others that run beside it, and what it tells them.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/Options.h"

namespace tilewright {

/// The order of an atomic. Other operations have none.
std::optional<tile::Order> orderOf(mlir::Operation *op);

/// Whether the operation may give a value that another program wrote.
bool polls(mlir::Operation *op);

/// Whether the kernel may tell, or depend on, which thread block runs which program and when.
bool needsOwnThreadBlock(mlir::func::FuncOp kernel);

/// Whether assembly in the kernel may do anything, or reads a special register such as `%smid`.
bool hasOpaqueAssembly(mlir::func::FuncOp kernel);

/// Whether all programs must be resident at once: the launch is cooperative, or one may spin until
/// another has got somewhere. Its grid was sized for the resources that the user asked for.
bool mustStayResident(mlir::func::FuncOp kernel, const Options &options);

/// Whether a program may tell another, or another kernel, that its stores are done.
bool mayPublishStores(mlir::func::FuncOp kernel);

} // namespace tilewright
