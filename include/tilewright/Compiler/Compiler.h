// The compiler's whole interface: tile IR as text in, PTX and a launch plan out.
// Every function may be called from several threads at once.

#pragma once

#include "tilewright/Support/CompiledKernel.h"
#include "tilewright/Support/Facts.h"
#include "tilewright/Support/Gradient.h"
#include "tilewright/Support/Options.h"

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

struct SourcePosition {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
};

/// The kernel cannot be compiled.
struct CompileError : std::runtime_error {
  CompileError(const std::string &message, std::vector<SourcePosition> calls)
      : runtime_error(message), calls(std::move(calls)) {}

  /// Where: the innermost position first, then each caller. Empty if unknown.
  std::vector<SourcePosition> calls;
};

/// The kernel needs more of something, such as "shared memory", than the GPU has.
struct ResourceError : std::runtime_error {
  ResourceError(const std::string &resource, uint64_t required, uint64_t limit)
      : runtime_error(resource), required(required), limit(limit) {}

  uint64_t required;
  uint64_t limit;
};

/// What a compilation did, step by step. A step is a pass, or the end of a phase: "tile",
/// "planned", "lowered", "llvm" or "ptx".
struct Trace {
  struct Step {
    std::string name;
    double seconds;
    /// The code after it, if that was asked for.
    std::string listing;
  };

  /// The steps whose listings are wanted.
  std::vector<std::string> listed;
  /// Planning passes appear once for each budget that was tried.
  std::vector<Step> steps;
};

/// Says which arguments the kernel reads and writes, and which facts it would use. It asks for
/// fewer once `ones` says, for each argument, whether it is one.
KernelInterface inspect(std::string_view tileIR, const std::vector<bool> &ones = {});

/// Compiles the module's one function, and adds to `trace` if there is one.
CompiledKernel compile(std::string_view tileIR, const Facts &facts, const Options &options,
                       Trace *trace = nullptr);

/// The second half of that, for a module that has been planned.
CompiledKernel compilePlanned(std::string_view plannedIR, const Options &options);

/// The kernel that works out this one's gradients, which is compiled like any other.
Backward differentiate(std::string_view tileIR, const GradientRequest &request);

/// Saves the results of reductions that are at least `leastRatio` times smaller than their
/// operands.
Saving withSaving(std::string_view tileIR, int64_t leastRatio);

/// What one launch accesses, from which the caller chooses the shadows. `values` has each
/// argument's, and `grid` three sizes that are not zero.
Survey survey(std::string_view tileIR, const std::vector<int64_t> &values,
              const std::vector<int64_t> &grid);

} // namespace tilewright
