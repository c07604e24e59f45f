// Turns the compiler's own faults into errors, so that none ends the user's process.

#pragma once

#include "tilewright/Compiler/Compiler.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace tilewright {

/// An error that blames the compiler, and asks for a report.
CompileError internalError(const std::string &what, std::vector<SourcePosition> calls = {});

/// Runs `work`, and lets `CompileError`, `ResourceError` and `std::bad_alloc` pass. Any other
/// exception, a failed assertion or a crash becomes an internal error. A crash leaks what `work`
/// had allocated.
void runRecoverably(llvm::function_ref<void()> work);

} // namespace tilewright
