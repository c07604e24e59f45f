// NVIDIA's library of math functions, which comes as LLVM bitcode.

#pragma once

#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"

namespace tilewright {

/// Whether the module declares a function of libdevice.
bool needsLibdevice(const llvm::Module &module);

/// Defines those functions, as internal ones that flush denormals. Only they are parsed.
llvm::Error linkLibdevice(llvm::Module &module, llvm::StringRef path, bool flushDenormals);

} // namespace tilewright
