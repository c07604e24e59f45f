// A tile that is loaded after a loop of dots, such as a residual, has no registers to wait in, and
// the tensor cores idle until it comes. So the L2 cache is asked for it while the loop still runs.
//
//     for i in range(n):                  for i in range(n):
//         acc = mma(...)          ->          if i == max(n - 6, 0): prefetch(p)
//     acc += load(p)                          acc = mma(...)
//                                         acc += load(p)

#include "Epilogues.h"
#include "Utils/Copy.h"
#include "Utils/Prefetches.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A branch at the start of the body, which is taken once, at most `left` iterations from the end.
scf::IfOp branchNearEnd(scf::ForOp loop, int64_t left) {
  LocatedBuilder builder(loop.getLoc(), loop);
  Value step = loop.getStep();
  Value distance = arith::MinUIOp::create(
      builder, arith::MulIOp::create(builder, step, integerLike(builder, step, left)),
      arith::SubIOp::create(builder, loop.getUpperBound(), loop.getLowerBound()));
  Value from = arith::SubIOp::create(builder, loop.getUpperBound(), distance);
  builder.setInsertionPointToStart(loop.getBody());
  Value past = arith::SubIOp::create(builder, loop.getInductionVar(), from);
  return scf::IfOp::create(builder,
                           arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, past, step));
}

void prefetchAfter(scf::ForOp loop, const Tuning::Prefetches &tuning) {
  auto kernel = loop->getParentOfType<Kernel>();
  StrideAnalysis strideInfo(kernel);
  auto isKnownEarly = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != loop->getBlock() || op->isBeforeInBlock(loop);
  };
  int64_t room = tuning.mostBytesOfEpilogue;
  scf::IfOp branch;
  IRMapping copies;
  for (Operation *op = loop->getNextNode(); op && !isa<LoopLikeOpInterface>(op);
       op = op->getNextNode()) {
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!load || tile::shapeOf(load).size() < 2 || llvm::is_contained(tile::shapeOf(load), 1) ||
        tile::bytesOf(load) > room || !isWorthPrefetching(load, strideInfo, tuning))
      continue;
    Slice slice(kernel, isKnownEarly);
    if (!isPlainArithmetic(slice.add({load.getPointer(), load.getMask()})) ||
        llvm::any_of(slice.operations(), std::not_fn(isSpeculatable)))
      continue;
    room -= tile::bytesOf(load);
    LocatedBuilder builder(load.getLoc(), loop);
    copyFlat(slice, kernel, builder, copies);
    branch = branch ? branch : branchNearEnd(loop, tuning.iterationsBeforeEpilogue);
    builder.setInsertionPoint(branch.thenYield());
    tile::PrefetchOp::create(builder, copies.lookupOrDefault(load.getPointer()),
                             copies.lookupOrDefault(load.getMask()));
    remark(load, "prefetch-under-dots") << "prefetched during the loop's last dots";
  }
}

} // namespace

void prefetchEpilogue(Kernel kernel, const Planning &planning) {
  // A branch in the loop would keep a dot with partial sums from overlapping the next.
  auto hasPartialSums = [](tile::MmaOp mma) { return mma.getImpreciseTerms().has_value(); };
  for (scf::ForOp loop : accumulatingLoopsOf(kernel))
    if (llvm::none_of(loop.getOps<tile::MmaOp>(), hasPartialSums))
      prefetchAfter(loop, planning.tuning().prefetches);
}

} // namespace tilewright
