// Valid PTX that NVIDIA's assembler turns into wrong code, and the forms that it gets right.

#pragma once

#include "llvm/IR/PassManager.h"

#include <optional>
#include <string>

namespace tilewright {

/// Up to CUDA 13.0 at least, `sum + (p ? 1 : 0)` becomes an addition under `p`, even if `p` has
/// been set again since the selection. Only a phi has a register that is set twice, so none is a
/// boolean.
struct WidenBooleanPhis : llvm::PassInfoMixin<WidenBooleanPhis> {
  llvm::PreservedAnalyses run(llvm::Function &function, llvm::FunctionAnalysisManager &);
};

/// Up to CUDA 13.0 at least, two `wgmma` of one shape may be given the same registers for their
/// first operands, and a word that a loop does not change is then put there only once, before the
/// loop. So such a word passes through a shuffle, which the assembler leaves in its place.
struct RefreshWgmmaOperands : llvm::PassInfoMixin<RefreshWgmmaOperands> {
  llvm::PreservedAnalyses run(llvm::Function &function, llvm::FunctionAnalysisManager &analyses);
};

/// Another way to write this line of PTX, if it is one that may be assembled wrongly.
std::optional<std::string> safeFormOf(llvm::StringRef line);

} // namespace tilewright
