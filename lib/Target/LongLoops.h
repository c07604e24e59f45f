#pragma once

#include "llvm/IR/PassManager.h"

namespace tilewright {

/// A very long loop reads the thread's index anew in each iteration, and works out from that
/// whatever depends on it. Otherwise all its addresses and predicates would be hoisted and would
/// spill, most of them for branches that seldom run.
struct RecomputeInLongLoops : llvm::PassInfoMixin<RecomputeInLongLoops> {
  llvm::PreservedAnalyses run(llvm::Function &function, llvm::FunctionAnalysisManager &analyses);
};

} // namespace tilewright
