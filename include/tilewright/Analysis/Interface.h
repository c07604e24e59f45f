// What a kernel does with its arguments, and which facts about them would change its code.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/Facts.h"

namespace tilewright {

/// `ones` says for each argument whether it is one, or is empty if that is not yet known.
KernelInterface interfaceOf(mlir::func::FuncOp kernel, const std::vector<bool> &ones);

} // namespace tilewright
