#include "tilewright/Compiler/Pipeline.h"

namespace tilewright {

llvm::ArrayRef<Pass> preparingPasses() {
  static constexpr Pass kPasses[] = {
      {"apply-facts", applyFacts},
      {"check-promises", checkPromises},
      // Merges the equal indices, and hoists the invariant steps, that the next passes look for.
      {"simplify", simplify},
      {"widen-indices", widenIndices},
      {"carry-offsets", carryOffsets},
      {"insert-checks", insertChecks},
      {"simplify", simplify},
      {"drop-wrap-around", dropWrapAround},
      {"settle-rounding", settleRounding},
      {"pack-neighbours", packNeighbours},

      // Streaming. A row is rotated while it still has one axis. What changes a result's bits comes
      // before batching, which depends on the grid.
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
      {"choose-mapping", chooseMapping},
      {"order-programs", orderPrograms},
      {"select-dots", selectDots},

      // Asynchrony. What TMA cannot load is left to `cp.async`. Both come before layouts, since
      // the blocks that they take never enter registers.
      {"specialize-warps", specializeWarps},
      {"pair-blocks", pairBlocks},
      {"pipeline-loads", pipelineLoads},
      {"stagger-dots", staggerDots},
      {"take-turns", takeTurns},

      {"assign-layouts", assignLayouts},
      {"split-reductions", splitReductions},
      {"store-with-tma", storeWithTma},
      {"relay-programs", relayPrograms},
      // Needs the conversions in place, as no dot may run across a write to shared memory.
      {"overlap-dots", overlapDots},

      {"allocate-shared", allocateShared},
      {"place-barriers", placeBarriers},
  };
  return kPasses;
}

} // namespace tilewright
