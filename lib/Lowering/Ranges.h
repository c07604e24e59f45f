#pragma once

#include "tilewright/Dialect/Tile.h"

#include "llvm/IR/Value.h"

namespace tilewright::lowering {

/// A constant for a comparison that numbers and the arguments' ranges decide in every thread, and
/// any other value as it is. Then no register, and no instruction, is spent on the part of a block
/// that lies past its row.
llvm::Value *settled(llvm::Value *element, mlir::func::FuncOp kernel);

} // namespace tilewright::lowering
