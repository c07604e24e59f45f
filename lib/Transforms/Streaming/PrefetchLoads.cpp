// Asks the L2 cache for blocks before they are loaded. Unlike a load ahead of time, this takes no
// register, and no store or fence is in its way.
//
//     for i in range(0, n, B):          for i in range(0, n, B):
//         x = load(p + i)         ->        x = load(p + i)
//                                           prefetch(p + i + B, i + B < n)
//
// Outside loops, a program asks for the block of one that starts a little later. Either is done
// only where the loads alone leave the memory idle, as elsewhere it costs up to a quarter: if
// they pause for reductions, or if the programs are few.

#include "Utils/Copy.h"
#include "Utils/Prefetches.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Signs.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

using enum arith::CmpIPredicate;

/// Whether it loads and then waits for a reduction, so that it mostly has no load under way. One
/// that `defer-reductions` may take out of a loop counts only if a store follows.
bool pausesLoads(Block &block, const Tuning::Prefetches &tuning) {
  auto staysInLoop = [](tile::ReduceOp sum) {
    return isa<scf::ForOp>(sum->getParentOp()) && sum.hasFixedOrder() &&
           !isNeverNegative(sum.getOperand(0));
  };
  auto isLarge = [&](tile::StoreOp store) {
    return tile::bytesOf(store.getValue()) >= tuning.leastBlockBytes;
  };
  return llvm::any_of(block.getOps<tile::ReduceOp>(), staysInLoop) ||
         (llvm::any_of(block, llvm::IsaPred<tile::CombiningOp>) &&
          llvm::any_of(block.getOps<tile::StoreOp>(), isLarge));
}

/// The loads of one block that are worth prefetching.
struct Streams {
  Streams(Block &block, const StrideAnalysis &strideInfo, const Tuning::Prefetches &tuning) {
    for (tile::LoadOp load : block.getOps<tile::LoadOp>()) {
      if (llvm::any_of(loads,
                       [&](tile::LoadOp other) { return other.getPointer() == load.getPointer(); }))
        continue;
      // What all programs read is in the cache already, where requests for one line queue up.
      if (!dependsOnProgram(load.getPointer()) || !isWorthPrefetching(load, strideInfo, tuning))
        continue;
      loads.push_back(load);
      bytes += tile::bytesOf(load);
    }
  }

  SmallVector<tile::LoadOp> loads;
  int64_t bytes = 0;
};

Value hasAtMostPrograms(LocatedBuilder &builder, int64_t most) {
  Value programs = tile::NumProgramsOp::create(builder, 0);
  for (unsigned axis : {1, 2})
    programs = arith::MulIOp::create(builder, programs, tile::NumProgramsOp::create(builder, axis));
  return arith::CmpIOp::create(builder, ule, programs, integer(builder, programs.getType(), most));
}

void prefetchNextIteration(scf::ForOp loop, const Streams &streams,
                           const Tuning::Prefetches &tuning) {
  LocatedBuilder builder(loop.getLoc(), loop);
  int64_t mostBytes =
      pausesLoads(*loop.getBody(), tuning) ? tuning.mostBytesAhead : tuning.enoughBytesUnderWay;
  Value isWanted = hasAtMostPrograms(builder, mostBytes / streams.bytes);
  builder.setInsertionPointAfter(streams.loads.back());
  Value next = arith::AddIOp::create(builder, loop.getInductionVar(), loop.getStep());
  Value runs = arith::AndIOp::create(
      builder, arith::CmpIOp::create(builder, slt, next, loop.getUpperBound()), isWanted);
  for (tile::LoadOp load : streams.loads) {
    Slice slice = Slice(loop).add({load.getPointer(), load.getMask()});
    if (loop.isDefinedOutsideOfLoop(load.getPointer()) || !slice.carried().empty() ||
        !llvm::all_of(slice.operations(), isMemoryEffectFree))
      continue;
    IRMapping ahead;
    ahead.map(loop.getInductionVar(), next);
    builder.setLoc(load.getLoc());
    copySlice(slice, *loop.getBody(), builder, ahead);
    prefetchIf(builder, runs, ahead.lookup(load.getPointer()),
               ahead.lookupOrDefault(load.getMask()));
    remark(load, "prefetch-in-loop") << "the next iteration's block is prefetched";
  }
}

void prefetchAheadOfProgram(const Streams &streams, const Tuning::Prefetches &tuning) {
  Operation *next = streams.loads.back()->getNextNode();
  int64_t distance = llvm::divideCeilSigned(tuning.bytesAheadOfProgram, streams.bytes);
  for (tile::LoadOp load : streams.loads) {
    LocatedBuilder builder(load.getLoc(), next);
    if (prefetchForLaterProgram(builder, load.getPointer(), load.getMask(), distance))
      remark(load, "prefetch-ahead") << "a later program's block is prefetched";
  }
}

} // namespace

void prefetchLoads(Kernel kernel, const Planning &planning) {
  // A dot's loads go through rings, and tiny programs run side by side.
  Workload workload(kernel);
  if (workload.hasDot || workload.isTiny(planning.tuning()) || planning.options.numStages < 2)
    return;
  const Tuning::Prefetches &tuning = planning.tuning().prefetches;
  StrideAnalysis strideInfo(kernel);
  kernel.walk([&](scf::ForOp loop) {
    // Even a prefetch that is never made takes registers.
    if (Streams streams(*loop.getBody(), strideInfo, tuning);
        !streams.loads.empty() && !planning.facts.hasManyPrograms)
      prefetchNextIteration(loop, streams, tuning);
  });
  if (Streams streams(kernel.front(), strideInfo, tuning);
      !streams.loads.empty() && tuning.bytesAheadOfProgram && pausesLoads(kernel.front(), tuning))
    prefetchAheadOfProgram(streams, tuning);
  eraseDeadCode(kernel);
}

} // namespace tilewright
