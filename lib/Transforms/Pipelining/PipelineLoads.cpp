// Prefetches the matrices that a loop with a dot loads, with `cp.async` from the computing threads.
//
//     for i in range(n):          ring = ring(stages 3)
//         x = load(p(i))    ->    for i in range(2): if i < n: put(ring, p(i)); commit
//                                 for i in range(n):
//                                     await(1)
//                                     if i + 2 < n: put(ring, p(i + 2)); commit
//                                     x = get(ring)
//
// `await` is also a barrier, so the slot that is refilled after it has been read by every thread.

#include "Utils/Copy.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The smallest `cp.async`.
constexpr unsigned kMinCopyBytes = 4;

class Pipeliner {
public:
  Pipeliner(Kernel kernel, const Planning &planning)
      : planning(planning), mayDeepen(!mustStayResident(kernel, planning.options)),
        strideInfo(kernel), aliases(kernel) {}

  void run(scf::ForOp loop) {
    unsigned requested = requestedStages(loop, planning.options.numStages);
    SmallVector<tile::LoadOp> loads = streamedLoads(loop);
    if (std::min(requested, planning.budget.stages) < 2)
      return;
    llvm::erase_if(loads, [&](tile::LoadOp load) {
      std::optional<StringRef> obstacle = obstacleTo(load, loop, loads);
      if (obstacle)
        remark(load, "no-pipeline") << "not prefetched: " << *obstacle;
      return obstacle.has_value();
    });
    if (loads.empty())
      return;

    // A `wgmma` may go on reading its slot during the next iteration, which takes one more.
    bool holdsSlot = llvm::any_of(llvm::make_pointer_range(*loop.getBody()), tile::mayRunAhead);
    unsigned stages = std::min(requested + (holdsSlot && mayDeepen), planning.budget.stages);
    rewrite(loop, loads, stages, std::max(1U, stages - 1 - holdsSlot));
  }

private:
  std::optional<StringRef> obstacleTo(tile::LoadOp load, scf::ForOp loop,
                                      ArrayRef<tile::LoadOp> candidates) {
    Access access(load.getPointer(), load.getMask(), strideInfo);
    Run vector = access.vector();
    Shape shape = tile::shapeOf(load);
    unsigned innerAxis = naturalInnerAxis(load, strideInfo);
    if (vector.length() * access.elementBytes() < kMinCopyBytes ||
        vector.mask() != along(shape, innerAxis, vector.length() - 1))
      return "its rows are not known to be contiguous and aligned";
    for (uint32_t bit : splitBits(vector.mask() & ~access.evenlyMaskedBits()))
      if (access.mask().steps[bitsOf(bit)].value_or(1) > 0)
        return "its mask may have holes";

    Slice slice = Slice(loop).add(load.getOperation());
    if (!slice.carried().empty())
      return "its addresses depend on the iteration before";
    for (Operation *op : slice.operations()) {
      auto read = dyn_cast<tile::LoadOp>(op);
      if (read ? aliases.mayChangeIn(loop, read.getPointer()) : !isMemoryEffectFree(op))
        return "the loop may change what it reads";
      if (read && read != load && llvm::is_contained(candidates, read))
        return "its addresses come from another matrix";
    }
    return std::nullopt;
  }

  void rewrite(scf::ForOp loop, ArrayRef<tile::LoadOp> loads, unsigned stages, unsigned distance) {
    LocatedBuilder builder(loop.getLoc(), loop);
    SmallVector<Value> rings;
    SmallVector<Value> operands;
    for (tile::LoadOp load : loads) {
      tile::SharedType slot = tileTypeFor(load, naturalInnerAxis(load, strideInfo));
      rings.push_back(
          tile::RingOp::create(builder, tile::RingType::get(loop.getContext(), stages, slot)));
      llvm::append_range(operands, ValueRange{load.getPointer(), load.getMask()});
      remark(load, "async-copy") << "prefetched with cp.async, in " << stages << " stages";
    }
    Slice slice = Slice(loop).add(operands);

    // Starts the loads of the iteration that is `ahead` steps after `index`, if there is one.
    auto prefetch = [&](Value index, Value ahead) {
      Value gap = arith::MulIOp::create(builder, ahead, loop.getStep());
      Value left = arith::SubIOp::create(builder, loop.getUpperBound(), index);
      Value exists = arith::AndIOp::create(
          builder, arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, gap, left),
          runsOnce(builder, loop));
      if (std::optional<int64_t> step = tile::integerOf(loop.getStep());
          !step || !llvm::isInt<24>(*step)) {
        Value overflow = tile::MulHighOp::create(builder, ahead, loop.getStep());
        exists =
            arith::AndIOp::create(builder, exists,
                                  arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, overflow,
                                                        integer(builder, gap.getType(), 0)));
      }
      auto guard = scf::IfOp::create(builder, exists);
      builder.setInsertionPointToStart(guard.thenBlock());
      IRMapping later;
      later.map(loop.getInductionVar(), arith::AddIOp::create(builder, index, gap));
      copySlice(slice, *loop.getBody(), builder, later);
      for (auto [load, ring] : llvm::zip_equal(SmallVector<tile::LoadOp>(loads), rings))
        tile::PutOp::create(builder, load.getLoc(), ring, later.lookupOrDefault(load.getPointer()),
                            later.lookupOrDefault(load.getMask()));
      builder.setInsertionPointAfter(guard);
      tile::CommitOp::create(builder);
    };

    Type type = loop.getInductionVar().getType();
    Value ahead = integer(builder, type, distance);
    auto prologue =
        scf::ForOp::create(builder, integer(builder, type, 0), ahead, integer(builder, type, 1));
    builder.setInsertionPointToStart(prologue.getBody());
    prefetch(loop.getLowerBound(), prologue.getInductionVar());

    builder.setInsertionPointToStart(loop.getBody());
    tile::WaitCopiesOp::create(builder, distance - 1);
    prefetch(loop.getInductionVar(), ahead);
    for (auto [load, ring] : llvm::zip_equal(loads, rings))
      replaceByGet(load, ring);
  }

  const Planning &planning;
  bool mayDeepen;
  StrideAnalysis strideInfo;
  AliasAnalysis aliases;
};

} // namespace

void pipelineLoads(Kernel kernel, const Planning &planning) {
  if (!planning.options.gpu.has(Feature::AsyncCopy))
    return;
  remarkOnUnstreamedLoads(kernel);
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (!streamedLoads(loop).empty())
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops)
    Pipeliner(kernel, planning).run(loop);
  eraseDeadCode(kernel);
}

} // namespace tilewright
