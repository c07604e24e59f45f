#include "tilewright/Compiler/Pipeline.h"

#include "tilewright/Planning/Launch.h"
#include "tilewright/Planning/Team.h"

namespace tilewright {
namespace {

/// A step of the planner, as a pass that only records its schedule.
template <tile::Schedule (*Plan)(Kernel, const Planning &)>
void attach(Kernel kernel, const Planning &planning) {
  Plan(kernel, planning).attachTo(kernel);
}

} // namespace

llvm::ArrayRef<Pass> preparingPasses() {
  static constexpr Pass kPasses[] = {
      {"expand-windows", expandWindows},
      {"expand-padding", expandPadding},
      {"apply-facts", applyFacts},
      {"check-promises", checkPromises},
      {"expand-dots", expandDots},
      // Merges the equal indices, and hoists the invariant steps, that the next passes look for.
      {"simplify", simplify},
      {"drop-unit-axes", dropUnitAxes},
      {"count-loops", countLoops},
      {"widen-indices", widenIndices},
      {"carry-offsets", carryOffsets},
      {"insert-checks", insertChecks},
      {"simplify", simplify},
      // These two need addresses that are functions of the loop's index.
      {"compact-loops", compactLoops},
      {"unpipeline-loads", unpipelineLoads},
      {"drop-wrap-around", dropWrapAround},
      {"guess-alignment", guessAlignment},
      {"settle-rounding", settleRounding},
      {"pack-neighbours", packNeighbours},

      // Streaming. A row is rotated while it still has one axis. What changes a result's bits comes
      // before batching, which depends on the grid.
      {"keep-rows", keepRows},
      {"prefetch-loads", prefetchLoads},
      {"rotate-rows", rotateRows},
      {"defer-reductions", deferReductions},
      {"batch-programs", batchPrograms},
  };
  return kPasses;
}

llvm::ArrayRef<Pass> planningPasses() {
  static constexpr Pass kPasses[] = {
      {"bound-programs", boundPrograms},
      {"settle-provisos", settleProvisos},
      {"split-quotients", splitQuotients},
      {"share-repeats", shareRepeats},
      {"order-programs", orderPrograms},
      {"plan-team", attach<planTeam>},
      {"select-dots", selectDots},
      {"stage-in-parts", stageInParts},

      // Asynchrony. What the producer does not load is left to the consumers. Both come before
      // layouts, since the blocks that they take never enter registers.
      {"specialize-warps", specializeWarps},
      {"multicast-loads", multicastLoads},
      {"load-ahead", loadAhead},
      {"pipeline-loads", pipelineLoads},
      {"hoist-dots", hoistDots},
      {"pipeline-dots", pipelineDots},
      {"ping-pong", pingPong},
      {"prefetch-epilogue", prefetchEpilogue},
      {"split-epilogue", splitEpilogue},
      {"skip-masks", skipMasks},

      {"pair-reductions", pairReductions},
      {"assign-layouts", assignLayouts},
      {"split-reductions", splitReductions},
      {"store-with-tma", storeWithTma},
      {"store-whole-tiles", storeWholeTiles},
      {"stream-k", streamK},
      {"hoist-loads", hoistLoads},
      // Needs the conversions in place, as no dot may run across a write to shared memory.
      {"overlap-dots", overlapDots},
      {"group-rings", groupRings},

      // Takes the shared memory that all else has left.
      {"cache-rows", cacheRows},
      // After all passes that look for locks.
      {"release-once", releaseOnce},
      {"allocate-shared", allocateShared},
      {"place-barriers", placeBarriers},
      {"plan-entry", attach<planEntry>},
  };
  return kPasses;
}

} // namespace tilewright
