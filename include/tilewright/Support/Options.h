// The choices of one compilation, apart from the facts about its arguments.

#pragma once

#include "tilewright/Support/Gpu.h"

#include <string>

namespace tilewright {

struct Options {
  Gpu gpu;
  /// A hint: a power of two from 1 to 32.
  unsigned numWarps = 4;
  /// A hint: the stages of a pipelined loop.
  unsigned numStages = 3;
  /// A cap on each thread's registers, or 0 for none.
  unsigned maxRegisters = 0;
  /// All programs of a launch must be resident at once.
  bool isCooperative = false;
  /// Whether a multiply and an add may become one FMA.
  bool fuseMultiplyAdd = true;
  /// Whether libdevice and the approximate `f32` functions take denormals for zero.
  bool flushDenormals = true;
  /// Trap on what PTX no longer shows: a broken promise, or an index chain that overflows.
  bool checked = false;
  /// Run the IR verifier after every pass.
  bool verifyEachPass = false;
  /// NVIDIA's `libdevice.10.bc`, read only by kernels that call into it.
  std::string libdevicePath;
};

} // namespace tilewright
