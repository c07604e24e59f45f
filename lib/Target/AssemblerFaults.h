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

/// Another way to write this line of PTX, if it is one that may be assembled wrongly.
std::optional<std::string> safeFormOf(llvm::StringRef line);

} // namespace tilewright
