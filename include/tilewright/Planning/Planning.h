// What the planner and the passes are told, beside the kernel itself. Nothing changes it.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/Facts.h"
#include "tilewright/Support/Options.h"

namespace tilewright {

using Kernel = mlir::func::FuncOp;

/// What a schedule may spend. The scratch space of conversions is known only once layouts are, so
/// a kernel may turn out too large for shared memory, and is then planned again with less.
struct Budget {
  /// No ring has more stages.
  unsigned stages;
  bool mayShareMultiprocessor = true;
  /// A matrix that is loaded once for a loop of `mma.sync` stays in registers, rather than in
  /// shared memory, if it has at most this many bytes.
  int64_t mostHeldBytes = 0;
  /// The operands of a dot pass through shared memory in this many parts, one after another.
  unsigned operandParts = 1;

  static Budget whole(const Gpu &gpu) { return {gpu.tuning().pipelines.mostStages}; }
  /// The next to try after this one gave `planned`, unless there is nothing left to give up.
  std::optional<Budget> tighter(Kernel planned, const Gpu &gpu) const;
};

struct Planning {
  const Facts &facts;
  const Options &options;
  Budget budget = Budget::whole(options.gpu);

  const Tuning &tuning() const { return options.gpu.tuning(); }
};

} // namespace tilewright
