// From a planned kernel to the LLVM IR of one thread.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/LaunchPlan.h"
#include "tilewright/Support/Options.h"

namespace llvm {
class Function;
class Module;
} // namespace llvm

namespace tilewright {

/// Adds the kernel to `module`. Returns null after reporting an error.
llvm::Function *lowerKernel(mlir::func::FuncOp kernel, const Options &options,
                            const LaunchPlan &plan, llvm::Module &module);

} // namespace tilewright
