// What each phase promises to the next, beyond what single operations verify. Every compilation
// checks this, so that a fault in a pass is an error and never wrong code or a hang.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

/// No layout, shared memory or asynchrony has been chosen yet.
mlir::LogicalResult verifyPrepared(mlir::func::FuncOp kernel);

/// Everything that the lowering needs has been chosen, and no warp can wait for ever.
mlir::LogicalResult verifyPlanned(mlir::func::FuncOp kernel);

} // namespace tilewright
