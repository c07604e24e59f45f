// On a GPU without `cp.async`, loads the matrices of a loop with a dot one iteration ahead, into
// registers. They are under way while the dot runs.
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
    builder.setInsertionPoint(nextDotAfter(load.getDefiningOp()));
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

} // namespace

void loadAhead(Kernel kernel, const Planning &planning) {
  if (planning.options.gpu.has(Feature::AsyncCopy))
    return;
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (!loop.getOps<tile::MmaOp>().empty())
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    AliasAnalysis aliases(kernel);
    int64_t room = planning.tuning().pipelines.mostBytesLoadedAhead *
                   tile::Schedule::of(kernel).team.threads();
    SmallVector<Value> loads;
    for (tile::LoadOp load : streamedLoads(loop)) {
      if (load->getParentOp() == loop && tile::bytesOf(load) <= room &&
          mayRunEarly(load, loop, aliases)) {
        loads.push_back(load);
        room -= tile::bytesOf(load);
      }
    }
    if (!loads.empty())
      rewrite(loop, loads);
  }
  if (!loops.empty())
    eraseDeadCode(kernel);
}

} // namespace tilewright
