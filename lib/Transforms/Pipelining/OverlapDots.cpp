// Lets each `wgmma` run until its result or its operands' memory is needed.
//
// A dot that only accumulates from one iteration to the next is still running when the next one
// starts, so its slots are released one iteration late:
//
//     for i in range(n):                         for i in range(n):
//         x = get(ring)                              x = get(ring)
//         acc = mma(x, y, acc)           ->          acc = mma async(x, y, acc); wait(pending 1)
//         release(ring)                              if i > 0: release(ring)
//                                                if n > 0: acc = wait(acc); release(ring)
//
// An `mma.sync` that only accumulates leaves its last step along K to the next iteration.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Transforms/Passes.h"

#include <deque>

using namespace mlir;

namespace tilewright {
namespace {

tile::MmaOp asWarpgroupMma(Operation *op) {
  return tile::mayRunAhead(op) ? cast<tile::MmaOp>(op) : tile::MmaOp();
}

/// Passes `values` through a new `wait`, for their later users.
void insertWait(LocatedBuilder &builder, ValueRange values, unsigned pending) {
  auto wait = tile::WaitDotsOp::create(builder, values.getTypes(), values, pending);
  for (auto [value, result] : llvm::zip_equal(values, wait.getResults()))
    value.replaceUsesWithIf(result, [&](OpOperand &use) {
      Operation *user = wait->getBlock()->findAncestorOpInBlock(*use.getOwner());
      return wait->isBeforeInBlock(user);
    });
}

/// If the way round a loop joined before the wait that follows it, the assembler would see the
/// initial values move while a dot may be running, and would then run the dots one by one.
void guardAgainstNoIteration(scf::ForOp loop) {
  LocatedBuilder builder(loop.getLoc(), loop);
  loop.replaceAllUsesWith(ifRuns(builder, loop));
  loop->moveBefore(scf::YieldOp::create(builder, loop.getResults()));
}

/// Warpgroups that take turns end their loop one after the other. A barrier there would hold up the
/// first, while under the last dot it costs nothing.
void awaitStoresUnderLastDot(scf::ForOp loop) {
  auto guard = cast<scf::IfOp>(loop->getParentOp());
  Operation *wait = guard->getNextNode();
  while (wait && isPure(wait) && wait->getNumRegions() == 0)
    wait = wait->getNextNode();
  if (!isa_and_nonnull<tile::WaitStoresOp>(wait))
    return;
  LocatedBuilder builder(wait->getLoc(), loop.getBody()->getTerminator());
  Value left = arith::SubIOp::create(builder, loop.getUpperBound(), loop.getInductionVar());
  Value isLast = arith::CmpIOp::create(builder, arith::CmpIPredicate::ule, left, loop.getStep());
  scf::IfOp::create(builder, isLast).getThenBodyBuilder().clone(*wait);
  Block *skipped = loop->getBlock() == guard.thenBlock() ? guard.elseBlock() : guard.thenBlock();
  wait->moveBefore(skipped->getTerminator());
}

class Scheduler {
public:
  Scheduler(Block &block, Team team) : block(block), team(team) {}

  void run() {
    for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
      if (auto release = dyn_cast<tile::ReleaseOp>(op); release && delay(release))
        continue;
      waitBefore(&op, neededBy(&op));
      if (auto mma = dyn_cast<tile::MmaOp>(op); asWarpgroupMma(mma) || mayAddLate(mma)) {
        mma.setAsync(true);
        running.push_back({mma});
      }
    }
    auto loop = dyn_cast<scf::ForOp>(block.getParentOp());
    if (loop && !running.empty() &&
        llvm::all_of(running, [&](Running &r) { return mayCarry(r.mma, loop); }))
      carryOver(loop);
    else
      waitBefore(block.getTerminator(), running.size());
  }

private:
  struct Running {
    tile::MmaOp mma;
    /// Of the slots that it reads.
    SmallVector<tile::ReleaseOp> releases;
  };

  bool delay(tile::ReleaseOp release) {
    for (Running &dot : llvm::reverse(running)) {
      if (llvm::is_contained(holdersReadBy(dot.mma), release.getRing().getDefiningOp())) {
        dot.releases.push_back(release);
        return true;
      }
    }
    return false;
  }

  /// How many of the running dots, oldest first, must finish before `op`.
  size_t neededBy(Operation *op) const {
    if (running.empty())
      return 0;
    auto mma = dyn_cast<tile::MmaOp>(op);
    if ((mma && mma.getImpreciseTerms()) || anyWithin(op, [&](Operation *inner) {
          return isa<tile::WaitCopiesOp, tile::WaitStoresOp, tile::BarrierOp>(inner) ||
                 sharedNeedOf(inner, team).bytes ||
                 (inner != op && !isa<tile::LoadOp>(inner) && !isMemoryEffectFree(inner) &&
                  inner->getNumRegions() == 0);
        }))
      return running.size();
    size_t needed = 0;
    for (auto [position, dot] : llvm::enumerate(running)) {
      Value result = dot.mma->getResult(0);
      bool accumulates = asWarpgroupMma(op) && op->getOperand(2) == result && result.hasOneUse();
      // A ring's next block may need the slot that this dot still holds.
      auto get = dyn_cast<tile::GetOp>(op);
      bool holdsUp = get && !get.getAgain() && llvm::any_of(dot.releases, [&](tile::ReleaseOp r) {
                       return r.getRing() == op->getOperand(0);
                     });
      bool isUsed =
          llvm::any_of(result.getUsers(), [&](Operation *user) { return op->isAncestor(user); });
      if (holdsUp || replacesOperandOf(op, dot.mma) || (isUsed && !accumulates))
        needed = position + 1;
    }
    return needed;
  }

  /// Whether `op` gives the dot's first operand for the next iteration, in the same registers.
  bool replacesOperandOf(Operation *op, tile::MmaOp mma) const {
    auto operand = dyn_cast<BlockArgument>(mma.getA());
    auto loop = dyn_cast<scf::ForOp>(block.getParentOp());
    return loop && operand && operand.getOwner() == &block &&
           loop.getTiedLoopYieldedValue(operand)->get().getDefiningOp() == op;
  }

  /// The results of the oldest `count` dots, but for those that a running dot accumulates on.
  SmallVector<Value> resultsOf(size_t count) {
    SmallVector<Value> results;
    for (Running &dot : llvm::make_range(running.begin(), running.begin() + count))
      if (llvm::none_of(running, [&](Running &r) { return r.mma.getAccumulator() == dot.mma; }))
        results.push_back(dot.mma);
    return results;
  }

  void waitBefore(Operation *op, size_t count) {
    if (count == 0)
      return;
    LocatedBuilder builder(running[count - 1].mma.getLoc(), op);
    insertWait(builder, resultsOf(count), running.size() - count);
    for (; count > 0; --count, running.pop_front())
      for (tile::ReleaseOp release : running.front().releases)
        release->moveBefore(op);
  }

  /// Whether nothing in the next iteration disturbs the dot before it is waited for.
  bool mayCarry(tile::MmaOp mma, scf::ForOp loop) const {
    for (Value operand : {mma.getA(), mma.getB()}) {
      if (tile::isBlock(operand))
        return false;
      Operation *holder = holderOf(operand);
      if (loop->isAncestor(holder))
        return false;
      // With two slots, `cp.async` would refill the one that is still being read. With one, the
      // next iteration would wait for a block that has no room.
      auto ring = dyn_cast<tile::RingOp>(holder);
      if (ring && ring.getType().getStages() < (ring.joinsRoles() ? 2U : 3U))
        return false;
    }
    Value first = mma.getAccumulator();
    while (tile::MmaOp earlier = asWarpgroupMma(first.getDefiningOp()))
      first = earlier.getAccumulator();
    Value last = mma;
    while (last.hasOneUse() && asWarpgroupMma(*last.user_begin()))
      last = last.user_begin()->getResult(0);
    OpOperand *yielded = isa<BlockArgument>(first) && first.getParentBlock() == &block
                             ? loop.getTiedLoopYieldedValue(cast<BlockArgument>(first))
                             : nullptr;
    return yielded && yielded->get() == last && first.hasOneUse() && last.hasOneUse();
  }

  /// A dot with partial sums can leave one running only for its own next iteration to add.
  bool mayAddLate(tile::MmaOp mma) const {
    auto loop = dyn_cast<scf::ForOp>(block.getParentOp());
    if (!mma || !mma.getImpreciseTerms() || !loop || !isa<BlockArgument>(mma.getAccumulator()))
      return false;
    return mayCarry(mma, loop) && llvm::all_of(block.without_terminator(), [&](Operation &op) {
             return &op == mma || isa<tile::ReleaseOp>(op) ||
                    (op.getNumRegions() == 0 &&
                     (op.isBeforeInBlock(mma) ? !isa<tile::MmaOp>(op)
                                              : isPure(&op) && !sharedNeedOf(&op, team).bytes));
           });
  }

  void carryOver(scf::ForOp loop) {
    guardAgainstNoIteration(loop);
    SmallVector<Value> results = resultsOf(running.size());
    auto finalResults = llvm::map_to_vector(results, [&](Value result) -> Value {
      return loop.getResult(result.use_begin()->getOperandNumber());
    });
    LocatedBuilder after(running.back().mma.getLoc(), loop->getNextNode());
    insertWait(after, finalResults, 0);
    // Where a producer waits for slots, each dot frees those of the one before it.
    bool freesSlots = llvm::any_of(running, [](Running &dot) { return !dot.releases.empty(); });
    for (size_t next = freesSlots ? 0 : running.size() - 1; next < running.size(); ++next) {
      tile::MmaOp mma = running[next].mma;
      LocatedBuilder inside(mma.getLoc(), next + 1 == running.size() ? block.getTerminator()
                                                                     : mma->getNextNode());
      tile::WaitDotsOp::create(inside, TypeRange(), ValueRange(), freesSlots ? 1 : running.size());
      for (tile::ReleaseOp release : (next > 0 ? running[next - 1] : running.back()).releases) {
        Value isDue = next > 0
                          ? boolean(inside, true)
                          : arith::CmpIOp::create(inside, arith::CmpIPredicate::ne,
                                                  loop.getInductionVar(), loop.getLowerBound());
        tile::ReleaseOp::create(inside, release.getRing(), isDue);
        if (next == 0)
          tile::ReleaseOp::create(after, release.getRing(), boolean(after, true));
      }
    }
    for (Running &dot : running)
      for (tile::ReleaseOp release : dot.releases)
        release.erase();
    if (running.back().mma.getPassesTurn())
      awaitStoresUnderLastDot(loop);
  }

  Block &block;
  Team team;
  std::deque<Running> running;
};

/// After the barrier that starts an iteration, all warps wait for their first fragments at once.
/// The last step of the iteration before can fill that time, as its fragments are in registers.
bool gainsFromLateStep(tile::MmaOp mma, scf::ForOp loop) {
  auto total = dyn_cast<BlockArgument>(mma.getAccumulator());
  return mma.getUnit() == tile::Unit::Warp && !loop.getOps<tile::WaitCopiesOp>().empty() &&
         llvm::hasSingleElement(ownOperationsOf<tile::MmaOp>(loop)) &&
         !tile::elementTypeOf(mma.getA()).isFloat(8) &&
         tile::shapeOf(mma).last(2).front() >= kWarpgroupRows && total &&
         total.getOwner() == loop.getBody() && total.hasOneUse() && mma->hasOneUse() &&
         loop.getTiedLoopYieldedValue(total)->get() == mma;
}

} // namespace

void overlapDots(Kernel kernel, const Planning &) {
  llvm::SetVector<Block *> blocks;
  kernel.walk([&](tile::MmaOp mma) {
    if (mma.getUnit() == tile::Unit::Warpgroup)
      blocks.insert(mma->getBlock());
    else if (auto loop = dyn_cast<scf::ForOp>(mma->getParentOp()))
      mma.setAsync(gainsFromLateStep(mma, loop));
  });
  for (Block *block : blocks)
    Scheduler(*block, tile::Schedule::of(kernel).team).run();
}

} // namespace tilewright
