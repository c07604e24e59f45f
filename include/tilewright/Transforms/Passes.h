// The passes from block level to block level. Each has a file of its own name, which starts with
// what it needs and what it leaves. `Compiler/Pipeline.cpp` puts them in order.

#pragma once

#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// The analyses work on the bits of indices and on plain arithmetic, so these two come before all.
/// They read nothing of the planning.
void expandWindows(Kernel kernel, const Planning &planning);
void expandPadding(Kernel kernel, const Planning &planning);

void applyFacts(Kernel kernel, const Planning &planning);
void checkPromises(Kernel kernel, const Planning &planning);
void expandDots(Kernel kernel, const Planning &planning);
void dropUnitAxes(Kernel kernel, const Planning &planning);
void countLoops(Kernel kernel, const Planning &planning);
void widenIndices(Kernel kernel, const Planning &planning);
void insertChecks(Kernel kernel, const Planning &planning);
void simplify(Kernel kernel, const Planning &planning);
void carryOffsets(Kernel kernel, const Planning &planning);
void compactLoops(Kernel kernel, const Planning &planning);
void unpipelineLoads(Kernel kernel, const Planning &planning);
void guessAlignment(Kernel kernel, const Planning &planning);
void dropWrapAround(Kernel kernel, const Planning &planning);
void settleRounding(Kernel kernel, const Planning &planning);
void packNeighbours(Kernel kernel, const Planning &planning);
void keepRows(Kernel kernel, const Planning &planning);
void rotateRows(Kernel kernel, const Planning &planning);
void deferReductions(Kernel kernel, const Planning &planning);
void batchPrograms(Kernel kernel, const Planning &planning);
void prefetchLoads(Kernel kernel, const Planning &planning);
void boundPrograms(Kernel kernel, const Planning &planning);
void settleProvisos(Kernel kernel, const Planning &planning);
void splitQuotients(Kernel kernel, const Planning &planning);
void shareRepeats(Kernel kernel, const Planning &planning);
void orderPrograms(Kernel kernel, const Planning &planning);
void selectDots(Kernel kernel, const Planning &planning);
void specializeWarps(Kernel kernel, const Planning &planning);
void multicastLoads(Kernel kernel, const Planning &planning);
void pipelineDots(Kernel kernel, const Planning &planning);
void hoistDots(Kernel kernel, const Planning &planning);
void stageInParts(Kernel kernel, const Planning &planning);
void pingPong(Kernel kernel, const Planning &planning);
void pipelineLoads(Kernel kernel, const Planning &planning);
void loadAhead(Kernel kernel, const Planning &planning);
void skipMasks(Kernel kernel, const Planning &planning);
void prefetchEpilogue(Kernel kernel, const Planning &planning);
void splitEpilogue(Kernel kernel, const Planning &planning);
void pairReductions(Kernel kernel, const Planning &planning);
void assignLayouts(Kernel kernel, const Planning &planning);
void splitReductions(Kernel kernel, const Planning &planning);
void storeWithTma(Kernel kernel, const Planning &planning);
void storeWholeTiles(Kernel kernel, const Planning &planning);
void streamK(Kernel kernel, const Planning &planning);
void hoistLoads(Kernel kernel, const Planning &planning);
void overlapDots(Kernel kernel, const Planning &planning);
void groupRings(Kernel kernel, const Planning &planning);
void cacheRows(Kernel kernel, const Planning &planning);
void releaseOnce(Kernel kernel, const Planning &planning);
void allocateShared(Kernel kernel, const Planning &planning);
void placeBarriers(Kernel kernel, const Planning &planning);

/// Marks the products that `settleRounding` would not fuse now, so that it never does.
void keepProductsRounded(Kernel kernel);

} // namespace tilewright
