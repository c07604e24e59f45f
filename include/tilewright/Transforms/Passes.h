// The passes from block level to block level. Each has a file of its own name, which starts with
// what it needs and what it leaves. `Compiler/Pipeline.cpp` puts them in order.

#pragma once

#include "tilewright/Analysis/Workload.h"
#include "tilewright/Support/Facts.h"
#include "tilewright/Support/LaunchPlan.h"
#include "tilewright/Support/Options.h"

namespace tilewright {

/// With fewer, a producer cannot hide the latency of its loads.
constexpr unsigned kEnoughStages = 3;
constexpr unsigned kMaxStages = 8;

/// What the passes share, beside the kernel itself.
struct Planning {
  const Facts &facts;
  const Options &options;
  /// No ring is deeper than this. It is lowered until the kernel fits in shared memory.
  unsigned stageLimit = kMaxStages;
  /// Cleared if the rings are too shallow when thread blocks share a multiprocessor.
  bool mayShareMultiprocessor = true;
  /// Passes add tensor maps and conditions.
  LaunchPlan plan;
};

using Kernel = mlir::func::FuncOp;

/// Over how many thread blocks each program is spread.
unsigned clusterSizeFor(Kernel kernel, const Planning &planning);
/// The warps in each of those, if programs have no dots and are not batched.
unsigned warpsForRows(const Workload &workload, unsigned blocks, const Options &options);

void applyFacts(Kernel kernel, Planning &planning);
void checkPromises(Kernel kernel, Planning &planning);
void widenIndices(Kernel kernel, Planning &planning);
void insertChecks(Kernel kernel, Planning &planning);
void simplify(Kernel kernel, Planning &planning);
void carryOffsets(Kernel kernel, Planning &planning);
void dropWrapAround(Kernel kernel, Planning &planning);
void settleRounding(Kernel kernel, Planning &planning);
void packNeighbours(Kernel kernel, Planning &planning);
void rotateRows(Kernel kernel, Planning &planning);
void deferReductions(Kernel kernel, Planning &planning);
void batchPrograms(Kernel kernel, Planning &planning);
void prefetchLoads(Kernel kernel, Planning &planning);
void boundPrograms(Kernel kernel, Planning &planning);
void chooseMapping(Kernel kernel, Planning &planning);
void orderPrograms(Kernel kernel, Planning &planning);
void selectDots(Kernel kernel, Planning &planning);
void specializeWarps(Kernel kernel, Planning &planning);
void pairBlocks(Kernel kernel, Planning &planning);
void staggerDots(Kernel kernel, Planning &planning);
void takeTurns(Kernel kernel, Planning &planning);
void pipelineLoads(Kernel kernel, Planning &planning);
void assignLayouts(Kernel kernel, Planning &planning);
void splitReductions(Kernel kernel, Planning &planning);
void storeWithTma(Kernel kernel, Planning &planning);
void relayPrograms(Kernel kernel, Planning &planning);
void overlapDots(Kernel kernel, Planning &planning);
void allocateShared(Kernel kernel, Planning &planning);
void placeBarriers(Kernel kernel, Planning &planning);

} // namespace tilewright
