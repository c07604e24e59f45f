// Prefetches the blocks that a loop with a dot loads, with `cp.async` from the computing threads.
//
//     for i in range(n):          ring = ring(stages 3)
//         x = load(p(i))    ->    for i in range(2): if i < n: put(ring, p(i)); commit
//                                 for i in range(n):
//                                     await(1)
//                                     if i + 2 < n: put(ring, p(i + 2)); commit
//                                     x = get(ring)
//
// `await` is also a barrier, so the slot that is refilled after it has been read by every thread.
// The puts have their own copy of the branches around the loads, and of what the loop carries for
// their addresses.

#include "Utils/Copy.h"
#include "Utils/Prefetches.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Whether the loop has an iteration that is `ahead` steps after the one at `index`.
Value runsLater(LocatedBuilder &builder, scf::ForOp loop, Value index, Value ahead) {
  using enum arith::CmpIPredicate;
  Value gap = arith::MulIOp::create(builder, ahead, loop.getStep());
  Value left = arith::SubIOp::create(builder, loop.getUpperBound(), index);
  Value runs = arith::AndIOp::create(builder, arith::CmpIOp::create(builder, ult, gap, left),
                                     runsOnce(builder, loop));
  if (std::optional<int64_t> step = tile::integerOf(loop.getStep()); step && llvm::isInt<24>(*step))
    return runs;
  Value overflow = tile::MulHighOp::create(builder, ahead, loop.getStep());
  return arith::AndIOp::create(
      builder, runs, arith::CmpIOp::create(builder, eq, overflow, integerLike(builder, gap, 0)));
}

/// Whether the puts need only arithmetic, which does no harm for an iteration that never comes.
bool mayRunPastEnd(const Slice &puts) {
  return llvm::all_of(puts.operations(), [](Operation *op) {
    return isa<tile::PutOp>(op) || (isPure(op) && op->getNumRegions() == 0);
  });
}

/// Starts the puts of the iteration that is `ahead` steps after the one at `index`, if there is
/// one. `state` holds what `puts.carried()` would be in it. Returns the same for the next.
/// With `masks`, puts past the end are masked off instead, and so need no branch.
SmallVector<Value> prefetch(LocatedBuilder &builder, scf::ForOp loop, const Slice &puts,
                            Value index, Value ahead, ValueRange state, bool masks) {
  Value runs = runsLater(builder, loop, index, ahead);
  IRMapping later;
  auto start = [&](OpBuilder &inner, Location location) {
    Value gap = arith::MulIOp::create(inner, location, ahead, loop.getStep());
    later.map(loop.getInductionVar(), arith::AddIOp::create(inner, location, index, gap));
    later.map(puts.carried(), state);
    copySlice(puts, *loop.getBody(), inner, later);
    return llvm::map_to_vector(puts.carried(), [&](BlockArgument each) {
      return later.lookupOrDefault(loop.getTiedLoopYieldedValue(each)->get());
    });
  };
  SmallVector<Value> next;
  if (masks) {
    next = start(builder, builder.getLoc());
    for (Operation *model :
         llvm::make_filter_range(puts.operations(), llvm::IsaPred<tile::PutOp>)) {
      auto put = cast<tile::PutOp>(later.lookup(model));
      LocatedBuilder atPut(put.getLoc(), put);
      put.getMaskMutable().assign(
          arith::AndIOp::create(atPut, put.getMask(), splatLike(atPut, runs, put.getMask())));
    }
  } else {
    auto then = [&](OpBuilder &inner, Location location) {
      scf::YieldOp::create(inner, location, start(inner, location));
    };
    auto skip = [&](OpBuilder &inner, Location location) {
      scf::YieldOp::create(inner, location, state);
    };
    next = scf::IfOp::create(builder, runs, then, skip).getResults();
  }
  tile::CommitOp::create(builder);
  return next;
}

class Pipeliner {
public:
  Pipeliner(Kernel kernel, const Planning &planning)
      : planning(planning), mayDeepen(!mustStayResident(kernel, planning.options)),
        strideInfo(kernel), aliases(kernel) {}

  void run(scf::ForOp loop) {
    unsigned requested = requestedStages(loop, planning.options.numStages);
    SmallVector<tile::LoadOp> loads = streamedLoads(loop);
    if (planning.budget.stages < 2)
      return;
    llvm::erase_if(loads, [&](tile::LoadOp load) {
      std::optional<StringRef> obstacle = obstacleTo(load, loop, loads);
      if (obstacle)
        remark(load, "no-pipeline") << "not prefetched: " << *obstacle;
      return obstacle.has_value();
    });
    if (loads.empty())
      return;
    // A load returns only after the copies before it, so one that stayed would drain the rings.
    for (tile::LoadOp load : sideLoads(loop, strideInfo))
      if (!obstacleTo(load, loop, loads))
        loads.push_back(load);

    // A `wgmma` may go on reading its slot during the next iteration, which takes one more.
    bool holdsSlot = llvm::any_of(llvm::make_pointer_range(*loop.getBody()), tile::mayRunAhead);
    unsigned stages = std::min(requested + (holdsSlot && mayDeepen), planning.budget.stages);
    rewrite(loop, loads, stages, std::max(1U, stages - 1 - holdsSlot));
  }

  /// The rings get as much shared memory as leaves room for the warps that the registers allow.
  void runOnRows(scf::ForOp loop, SmallVector<tile::LoadOp> loads) {
    // A load returns only after the copies before it, so one that stayed would drain the rings.
    auto stays = [&](tile::LoadOp load) {
      return tile::isBlock(load) &&
             (!llvm::is_contained(loads, load) || obstacleTo(load, loop, {}));
    };
    if (llvm::any_of(ownOperationsOf<tile::LoadOp>(loop), stays))
      return;
    int64_t bytes =
        llvm::sum_of(llvm::map_range(loads, [](tile::LoadOp load) { return tile::bytesOf(load); }));
    const Tuning::Pipelines &tuning = planning.tuning().pipelines;
    unsigned warps = tile::Schedule::of(loop->getParentOfType<Kernel>()).team.warps;
    int64_t room =
        planning.options.gpu.maxSharedBytes(llvm::divideCeil(tuning.residentWarpsOfRows, warps));
    unsigned stages =
        std::min<int64_t>({room / bytes, tuning.enoughStages, planning.budget.stages});
    if (stages < 2)
      return;
    for (tile::LoadOp load : loads) {
      erasePrefetchOf(load);
      // A ring holds zeros where the mask is false, but those would not be constants.
      LocatedBuilder builder(load.getLoc(), load->getNextNode());
      auto masked = arith::SelectOp::create(builder, load.getMask(), load, load.getOther());
      load.getResult().replaceAllUsesExcept(masked, masked);
      builder.setInsertionPoint(load);
      load.getOtherMutable().assign(
          arith::ConstantOp::create(builder, builder.getZeroAttr(load.getType())));
    }
    rewrite(loop, loads, stages, stages - 1);
  }

private:
  std::optional<StringRef> obstacleTo(tile::LoadOp load, scf::ForOp loop,
                                      ArrayRef<tile::LoadOp> candidates) {
    if (std::optional<StringRef> obstacle = obstacleToCopying(load, strideInfo))
      return obstacle;
    Slice slice = Slice(loop).add(load.getOperation());
    for (Operation *op : slice.operations()) {
      if (isa<tile::MmaOp>(op))
        return "whether or where it loads depends on a dot of its loop";
      auto read = dyn_cast<tile::LoadOp>(op);
      if (read ? aliases.mayChangeIn(loop, read.getPointer())
               : !isa<scf::SCFDialect>(op->getDialect()) && !isMemoryEffectFree(op))
        return "its loop may change what it reads. Write to another tensor";
      if (read && read != load && llvm::is_contained(candidates, read))
        return "its addresses come from another matrix";
    }
    return std::nullopt;
  }

  void rewrite(scf::ForOp loop, ArrayRef<tile::LoadOp> loads, unsigned stages, unsigned distance) {
    LocatedBuilder builder(loop.getLoc(), loop);
    Slice puts(loop);
    SmallVector<tile::PutOp> models;
    for (tile::LoadOp load : loads) {
      Value ring = tile::RingOp::create(
          builder, tile::RingType::get(loop.getContext(), stages, copiedSlotFor(load, strideInfo)));
      LocatedBuilder atLoad(load.getLoc(), load);
      models.push_back(tile::PutOp::create(atLoad, ring, load.getPointer(), load.getMask()));
      puts.add(models.back().getOperation());
      remark(load, "async-copy") << "prefetched with cp.async, in " << stages << " stages";
    }

    Value index = loop.getInductionVar();
    Value ahead = integerLike(builder, index, distance);
    auto initial = llvm::map_to_vector(
        puts.carried(), [&](BlockArgument each) { return loop.getTiedLoopInit(each)->get(); });
    auto prologue = scf::ForOp::create(
        builder, integerLike(builder, index, 0), ahead, integerLike(builder, index, 1), initial,
        [&](OpBuilder &inner, Location location, Value step, ValueRange state) {
          LocatedBuilder located(location, inner);
          scf::YieldOp::create(located, prefetch(located, loop, puts, loop.getLowerBound(), step,
                                                 state, /*masks=*/false));
        });

    SmallVector<Value> state;
    for (Value result : prologue.getResults())
      state.push_back(loop.getBody()->addArgument(result.getType(), result.getLoc()));
    builder.setInsertionPointToStart(loop.getBody());
    tile::WaitCopiesOp::create(builder, distance - 1);
    // Straight after the barrier every warp would make its copies at once, with no dot under way.
    // A GEMM gains 7% where they come later, but a loop that waits for memory would lose.
    bool masks = false;
    if (auto dots = loop.getOps<tile::MmaOp>();
        distance > 1 && !dots.empty() && tile::shapeOf(*dots.begin()).front() >= kWarpgroupRows) {
      builder.setInsertionPointAfter(*dots.begin());
      // The assembler mixes the copies with a dot's `mma.sync` only if no branch lies between.
      // Between several dots, that takes registers which they need.
      masks = llvm::hasSingleElement(dots) && (*dots.begin()).getUnit() == tile::Unit::Warp &&
              mayRunPastEnd(puts);
    }
    SmallVector<Value> next = prefetch(builder, loop, puts, index, ahead, state, masks);
    if (masks) {
      builder.setInsertionPointAfter(loop);
      tile::WaitCopiesOp::create(builder, 0);
    }
    for (auto [load, model] : llvm::zip_equal(loads, models)) {
      replaceByGet(load, model.getRing());
      model.erase();
    }
    if (!state.empty())
      carryMore(loop, prologue.getResults(), next);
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
  tile::Schedule schedule = tile::Schedule::of(kernel);
  bool streamsRows = !Workload(kernel).hasDot && schedule.team.blocks == 1 &&
                     schedule.programsPerBlock == 1 && !planning.options.checked;
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (!streamedLoads(loop).empty() ||
        (streamsRows && !rowLoads(loop, planning, StrideAnalysis(kernel)).empty()))
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    if (hasOwnDot(loop))
      Pipeliner(kernel, planning).run(loop);
    else
      Pipeliner(kernel, planning).runOnRows(loop, rowLoads(loop, planning, StrideAnalysis(kernel)));
  }
  if (!loops.empty())
    keepOnlyWhatIsNeeded(kernel.front());
}

} // namespace tilewright
