// Which lengths of its rows would change a kernel's code.

#pragma once

#include "tilewright/Analysis/Memory/Aliasing.h"

namespace tilewright {

/// For each argument, its `ArgumentUse::thresholds`.
std::vector<std::vector<unsigned>> thresholdsOfLengths(mlir::func::FuncOp kernel,
                                                       AliasAnalysis &aliases);

} // namespace tilewright
