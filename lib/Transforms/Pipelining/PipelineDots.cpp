// In a loop whose first dots feed its last through other work, as in attention, delays the last
// dot by one iteration. All then start together, and that work runs while the last does.
//
//     for i in range(n):               s = mma(q, k(0)); p, acc = work(s, acc)
//         s = mma(q, k(i))             for i in range(1, n):
//         p, acc = work(s, acc)  ->        s = mma(q, k(i))
//         acc = mma(p, v(i), acc)          acc = mma(p, v(i - 1), acc)
//                                          p, acc = work(s, acc)
//                                      acc = mma(p, v(n - 1), acc)
//
// Rings hand out their blocks in order, so the delayed `get` needs no index. Several warpgroups
// take turns at starting them.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

struct Chain {
  /// The dots before the tail. Each but the last only gives the next its accumulator.
  SmallVector<tile::MmaOp> heads;
  tile::MmaOp tail;
  /// The tail with the operations on its ring, in order.
  SmallVector<Operation *> delayed;
  /// The carried value that the tail computes.
  unsigned carried;
};

int64_t registersOf(Value block, Team team) { return tile::bytesOf(block) / 4 / team.threads(); }

bool runsAtMostOnce(scf::ForOp loop, AffineAnalysis &affine) {
  std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
  std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
  std::optional<int64_t> step = loop.getConstantStep() ? loop.getConstantStep()->getSExtValue() : 1;
  return start && stop && (stop->first - start->first).asConstant().value_or(INT64_MAX) <= step;
}

std::optional<Chain> findChain(scf::ForOp loop, Team team, const Tuning &tuning) {
  auto dots = llvm::to_vector(loop.getOps<tile::MmaOp>());
  if (dots.size() < 2 || !llvm::all_of(dots, tile::mayRunAhead) ||
      !loop.getOps<tile::WaitCopiesOp>().empty())
    return std::nullopt;
  tile::MmaOp tail = dots.pop_back_val();
  for (auto [dot, next] : llvm::zip(dots, llvm::drop_begin(dots)))
    if (!dot->hasOneUse() || next.getAccumulator() != dot)
      return std::nullopt;
  Chain chain{dots, tail};
  Value operand = chain.tail.getA();
  if (!tile::isBlock(operand) || !chain.tail->hasOneUse() ||
      *chain.tail->user_begin() != loop.getBody()->getTerminator() ||
      registersOf(dots.back(), team) + registersOf(chain.tail, team) + registersOf(operand, team) >
          tuning.dots.mostPipelinedRegisters)
    return std::nullopt;
  chain.carried = chain.tail->use_begin()->getOperandNumber();
  for (Operation *user : loop.getRegionIterArg(chain.carried).getUsers())
    if (!dots.back()->isBeforeInBlock(loop.getBody()->findAncestorOpInBlock(*user)))
      return std::nullopt;

  chain.delayed = {chain.tail};
  for (Value shared = chain.tail.getB(); !isa<tile::GetOp>(chain.delayed.front());) {
    Operation *op = shared.getDefiningOp();
    if (!isa<tile::ViewOp, tile::GetOp>(op) || op->getParentOp() != loop || !shared.hasOneUse())
      return std::nullopt;
    chain.delayed.insert(chain.delayed.begin(), op);
    shared = op->getOperand(0);
  }
  for (tile::ReleaseOp release : loop.getOps<tile::ReleaseOp>())
    if (release.getRing() == holderOf(chain.tail.getB())->getResult(0))
      chain.delayed.push_back(release);
  return chain;
}

class DotPipeliner {
public:
  DotPipeliner(scf::ForOp loop, Chain chain, bool takesTurns)
      : loop(loop), chain(std::move(chain)), takesTurns(takesTurns), builder(loop.getLoc(), loop) {}

  void run() {
    // The operand's last conversion waits until the registers of the one before it are free.
    if (Operation *last = chain.tail.getA().getDefiningOp();
        last && last->getParentOp() == loop && last->hasOneUse() && isMemoryEffectFree(last))
      last->moveBefore(chain.tail);

    // The delayed operations also run after the loop, and need their constants there.
    for (Operation *op : chain.delayed)
      for (Value operand : op->getOperands())
        if (tile::constantOf(operand) && !loop.isDefinedOutsideOfLoop(operand))
          operand.getDefiningOp()->moveBefore(loop);

    scf::IfOp guard = ifRuns(builder, loop);
    SmallVector<Value> state = cloneIteration(loop.getLowerBound(), loop.getInitArgs(), false);
    // The index stays below the bound, where adding the step could wrap it.
    auto steady =
        scf::ForOp::create(builder, loop.getLowerBound(), boundBeforeLast(), loop.getStep(), state);
    builder.setInsertionPointToStart(steady.getBody());
    Value index = arith::AddIOp::create(builder, steady.getInductionVar(), loop.getStep());
    scf::YieldOp::create(builder, cloneIteration(index, steady.getRegionIterArgs(), true));

    builder.setInsertionPointAfter(steady);
    state = steady.getResults();
    state[chain.carried] = cloneDelayed(state);
    scf::YieldOp::create(builder, ValueRange(state).drop_back());
    loop.replaceAllUsesWith(guard);
    loop.erase();
  }

private:
  Value boundBeforeLast() {
    Value span = arith::SubIOp::create(builder, loop.getUpperBound(), loop.getLowerBound());
    return arith::SubIOp::create(builder, loop.getUpperBound(),
                                 arith::MinUIOp::create(builder, span, loop.getStep()));
  }

  /// Between iterations, the state holds the tail's accumulator in the place of its result, and
  /// its first operand at the end.
  tile::MmaOp cloneDelayed(ValueRange state) {
    IRMapping copies;
    copies.map(chain.tail.getA(), state.back());
    copies.map(chain.tail.getAccumulator(), state[chain.carried]);
    for (Operation *op : chain.delayed)
      builder.clone(*op, copies);
    return copies.lookup(chain.tail.getResult()).getDefiningOp<tile::MmaOp>();
  }

  SmallVector<Value> cloneIteration(Value index, ValueRange state, bool finishesPrevious) {
    IRMapping copies;
    copies.map(loop.getInductionVar(), index);
    copies.map(loop.getRegionIterArgs(), state);
    for (Operation &op : loop.getBody()->without_terminator()) {
      if (llvm::is_contained(chain.delayed, &op))
        continue;
      Operation *copy = builder.clone(op, copies);
      if (&op == chain.heads.front())
        cast<tile::MmaOp>(copy).setTakesTurn(takesTurns && finishesPrevious);
      if (&op != chain.heads.back() || !finishesPrevious)
        continue;
      tile::MmaOp previous = cloneDelayed(state);
      copies.map(loop.getRegionIterArg(chain.carried), previous.getResult());
      previous.setPassesTurn(takesTurns);
    }
    SmallVector<Value> next(loop.getYieldedValues());
    next[chain.carried] = chain.tail.getAccumulator();
    next.push_back(chain.tail.getA());
    return llvm::map_to_vector(next, [&](Value value) { return copies.lookupOrDefault(value); });
  }

  scf::ForOp loop;
  Chain chain;
  bool takesTurns;
  LocatedBuilder builder;
};

/// Whether each warpgroup has whole rows, so that nothing between the two dots needs a barrier.
bool splitsByRows(tile::MmaOp mma) {
  Shape shape = tile::shapeOf(mma.getResult());
  const LinearMap &warps = mma.getLayout().getLayout().warps;
  return !warps.ignoredBits() && !(warps.reach() & axisMask(shape, shape.size() - 1));
}

} // namespace

void pipelineDots(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer || schedule.sharesMultiprocessor())
    return;
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (!runsAtMostOnce(loop, affine))
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    std::optional<Chain> chain = findChain(loop, schedule.team, planning.tuning());
    if (!chain || !llvm::all_of(chain->heads, splitsByRows) || !splitsByRows(chain->tail)) {
      if (llvm::range_size(loop.getOps<tile::MmaOp>()) > 1)
        remark(loop, "no-pipelined-dots")
            << "no dot runs an iteration late: that takes wgmma that fit in registers, the last "
               "with a second operand of its own that the producer loads";
      continue;
    }
    remark(chain->tail, "pipelined-dots")
        << "runs one iteration late, under the work on the next one's first dot";
    bool takesTurns = schedule.team.warps > kWarpsPerGroup;
    if (takesTurns)
      remark(chain->heads.front(), "ping-pong")
          << "the warpgroups take turns at this dot and the late one";
    DotPipeliner(loop, *chain, takesTurns).run();
  }
}

} // namespace tilewright
