// Loads blocks of a loop with a dot one iteration ahead, into registers, so that they are under way
// while the dot runs. Those are the small ones that no ring can take, such as the numbers of pages,
// and on a GPU without `cp.async` the matrices too.
//
//     for i in range(n):               x = load(p(0), 0 < n)
//         s = to_shared(load(p(i)))    for i in range(n):
//         mma(s, ...)           ->         s = to_shared(x)
//                                          x = load(p(i + 1), i + 1 < n)
//                                          mma(s, ...)

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Whether it gives the same block in any earlier place, once the loop's index is known.
bool mayRunEarly(tile::LoadOp load, scf::ForOp loop, AliasAnalysis &aliases) {
  Slice slice = Slice(loop).add(load.getOperation());
  return slice.carried().empty() && llvm::all_of(slice.operations(), [&](Operation *op) {
           if (auto read = dyn_cast<tile::LoadOp>(op))
             return !read.getIsVolatile() && !aliases.mayChangeIn(loop, read.getPointer());
           return op == loop || (op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
                                 !isa<tile::MmaOp, tile::InlineAsmOp>(op));
         });
}

/// What `load` gives in the iteration at `index`. Unless that `runs`, nothing is read.
Value loadedAt(LocatedBuilder &builder, scf::ForOp loop, Value load, Value index, Value runs) {
  Slice slice = Slice(loop).add(load);
  IRMapping copies;
  copies.map(loop.getInductionVar(), index);
  copySlice(slice, *loop.getBody(), builder, copies);
  for (Operation *read : llvm::make_filter_range(slice.operations(), llvm::IsaPred<tile::LoadOp>)) {
    auto copy = copies.lookup(read->getResult(0)).getDefiningOp<tile::LoadOp>();
    LocatedBuilder before(copy.getLoc(), copy);
    copy.getMaskMutable().assign(
        arith::AndIOp::create(before, copy.getMask(), splatLike(before, runs, copy.getMask())));
  }
  return copies.lookup(load);
}

/// By then, the registers of the block before are free.
Operation *nextDotAfter(Operation *op) {
  while (op->getNextNode() && !isa<tile::MmaOp>(op))
    op = op->getNextNode();
  return op;
}

void rewrite(scf::ForOp loop, ArrayRef<Value> loads) {
  SmallVector<Value> first;
  SmallVector<Value> next;
  for (Value load : loads) {
    LocatedBuilder builder(load.getLoc(), loop);
    first.push_back(loadedAt(builder, loop, load, loop.getLowerBound(), runsOnce(builder, loop)));
    // A small load must come before the iteration's copies, or it would return only after them.
    builder.setInsertionPoint(isMatrix(load) ? nextDotAfter(load.getDefiningOp())
                                             : load.getDefiningOp());
    Value index = loop.getInductionVar();
    Value left = arith::SubIOp::create(builder, loop.getUpperBound(), index);
    Value goesOn = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, loop.getStep(), left);
    Value later = arith::AddIOp::create(builder, index, loop.getStep());
    next.push_back(loadedAt(builder, loop, load, later, goesOn));
  }
  for (Value load : loads) {
    remark(load.getDefiningOp(), "loaded-ahead") << "loaded into registers, an iteration ahead";
    load.replaceAllUsesWith(loop.getBody()->addArgument(load.getType(), load.getLoc()));
  }
  carryMore(loop, first, next);
}

/// The matrices first.
SmallVector<tile::LoadOp> loadsWithoutRing(scf::ForOp loop, const Gpu &gpu,
                                           const StrideAnalysis &strideInfo) {
  bool hasRings = gpu.has(Feature::AsyncCopy);
  SmallVector<tile::LoadOp> loads;
  if (!hasRings)
    loads = streamedLoads(loop);
  SmallVector<tile::LoadOp> copied = sideLoads(loop, strideInfo);
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
    if (!isMatrix(load) && !(hasRings && llvm::is_contained(copied, load)))
      loads.push_back(load);
  return loads;
}

} // namespace

void loadAhead(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (schedule.hasProducer)
    return;
  const Gpu &gpu = planning.options.gpu;
  const Tuning::Pipelines &tuning = planning.tuning().pipelines;
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (!loop.getOps<tile::MmaOp>().empty())
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    AliasAnalysis aliases(kernel);
    int64_t room = tuning.mostBytesLoadedAhead * schedule.team.threads();
    // Every warp may need all of a vector.
    int64_t sideRoom = tuning.mostSideBytesLoadedAhead * kWarpSize;
    SmallVector<Value> loads;
    for (tile::LoadOp load : loadsWithoutRing(loop, gpu, StrideAnalysis(kernel))) {
      int64_t &left = isMatrix(load) ? room : sideRoom;
      if (load->getParentOp() == loop && tile::bytesOf(load) <= left &&
          mayRunEarly(load, loop, aliases)) {
        loads.push_back(load);
        left -= tile::bytesOf(load);
      }
    }
    if (!loads.empty())
      rewrite(loop, loads);
  }
  if (!loops.empty())
    eraseDeadCode(kernel);
}

} // namespace tilewright
