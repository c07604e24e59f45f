// Copies between global and shared memory one element at a time, in a short loop. This is for the
// rare launches on which an asynchronous copy would not do what the kernel says.

#pragma once

#include "SharedMemory.h"

namespace tilewright::lowering {

struct Piecemeal {
  /// Formulas.
  mlir::Value pointer;
  mlir::Value mask;
  SharedBlock shared;
  /// This thread's number among those that copy, and how many they are.
  llvm::Value *thread;
  unsigned threads;

  /// Fills all of `shared`, with zero where masked off.
  void load(Emitter &emitter) const;
  /// Stores `shared`, whose index `i` is the index `origin + place(i)` of the formulas, or
  /// adds it atomically.
  void store(Emitter &emitter, llvm::Value *origin, const LinearMap &place, bool adds) const;
};

} // namespace tilewright::lowering
