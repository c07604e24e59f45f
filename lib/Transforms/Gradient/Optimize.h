// The steps of `optimizeBackward`, in order. Each leaves the gradients as they are, but for the
// order of sums.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Planning/Planning.h"
#include "tilewright/Support/Gradient.h"

namespace tilewright::gradient {

/// A backward holds several blocks for each of the forward's, and so needs more threads.
void chooseThreads(Kernel kernel, Backward &backward, const Tuning::Gradients &tuning);
/// What lets the programs of a kernel that only passes over rows share a multiprocessor. Zero for
/// any other. Left alone, the assembler spends them all on unrolling.
unsigned registersOfPasses(Kernel kernel, const Tuning::Gradients &tuning);
/// What a short kernel that works element by element needs in each thread. Zero for any other.
unsigned registersOfStream(Kernel kernel, const Tuning::Gradients &tuning);
/// Unrolls the loops over a row that fits in registers, so that each part of it is a value.
void unrollShortLoops(Kernel kernel, const Tuning::Gradients &tuning);
/// Where several loops pass over a row, lets the last leave the cache to the rows that are still
/// needed.
void evictAfterLastPass(Kernel kernel);

/// The first of the axes along which folding lets `sumBeforeAdding` save atomics.
std::optional<unsigned> axisOfSums(Kernel kernel, llvm::ArrayRef<unsigned> axes,
                                   const Tuning::Gradients &tuning);
/// Makes each program loop over several of the forward's. Adds the argument that `Backward` lists.
void foldPrograms(Kernel kernel, unsigned axis);
/// Only in a kernel whose results vary with the order of its atomics anyway. That takes a layer
/// norm's backward from 0.88 of one written by hand to 0.96.
void reduceInAnyOrder(Kernel kernel);
/// What a loop adds atomically to the same addresses, it sums in registers and adds once.
void sumBeforeAdding(Kernel kernel, const Tuning::Gradients &tuning);

/// Loads the outputs' gradients before the forward's reductions, which no load gets past later.
void loadSeedsEarly(Kernel kernel, const Tuning::Gradients &tuning);

/// Runs each program without its guards first, and again with them only if that gave a NaN.
/// Returns whether it changed the kernel.
bool speculate(Kernel kernel, const Tuning::Gradients &tuning);

} // namespace tilewright::gradient
