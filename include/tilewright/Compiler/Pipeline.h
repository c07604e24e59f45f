// The passes in their order.

#pragma once

#include "tilewright/Transforms/Passes.h"

namespace tilewright {

struct Pass {
  llvm::StringLiteral name;
  void (*run)(Kernel kernel, const Planning &planning);
};

/// From the frontend's IR to the program that each team of threads runs, still without layouts.
llvm::ArrayRef<Pass> preparingPasses();

/// From there to a kernel that can be lowered. These run again, with fewer stages, for as long as
/// the result needs too much shared memory.
llvm::ArrayRef<Pass> planningPasses();

} // namespace tilewright
