// In a loop whose first dots feed its last through other work, as in attention, delays the last by
// one iteration. All then start together, and that work runs while the last do.
//
//     for i in range(n):               s = mma(q, k(0)); p, acc = work(s, acc)
//         s = mma(q, k(i))             for i in range(1, n):
//         p, acc = work(s, acc)  ->        s = mma(q, k(i))
//         acc = mma(p, v(i), acc)          acc = mma(p, v(i - 1), acc)
//                                          p, acc = work(s, acc)
//                                      acc = mma(p, v(n - 1), acc)
//
// Rings hand out their blocks in order, so a delayed `get` needs no index. A block that the first
// dots read too stays in its slot for one more iteration. Several warpgroups take turns.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

struct Tail {
  tile::MmaOp dot;
  /// What gives its second operand, from the `get` on.
  SmallVector<Operation *> sources;
  /// Whether nothing else uses that block.
  bool ownsBlock;

  /// The number of the carried value that it computes.
  unsigned carried() const { return dot->use_begin()->getOperandNumber(); }
};

struct Chain {
  /// The dots before the tails. Each gives the next its accumulator, or stands right before it.
  SmallVector<tile::MmaOp> heads;
  SmallVector<Tail, 2> tails;
  /// Of the rings that the tails read.
  SmallVector<Operation *> releases;

  bool isDelayed(Operation *op) const {
    return llvm::is_contained(releases, op) || llvm::any_of(tails, [&](const Tail &tail) {
             return op == tail.dot || (tail.ownsBlock && llvm::is_contained(tail.sources, op));
           });
  }
};

int64_t registersOf(Value block, Team team) { return tile::bytesOf(block) / 4 / team.threads(); }

bool runsAtMostOnce(scf::ForOp loop, AffineAnalysis &affine) {
  std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
  std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
  std::optional<int64_t> step = loop.getConstantStep() ? loop.getConstantStep()->getSExtValue() : 1;
  return start && stop && (stop->first - start->first).asConstant().value_or(INT64_MAX) <= step;
}

/// Whether each warpgroup has whole rows, so that nothing between the dots needs a barrier.
bool splitsByRows(tile::MmaOp mma) {
  Shape shape = tile::shapeOf(mma.getResult());
  const LinearMap &warps = mma.getLayout().getLayout().warps;
  return !warps.ignoredBits() && !(warps.reach() & axisMask(shape, shape.size() - 1));
}

std::optional<Tail> asTail(tile::MmaOp dot, scf::ForOp loop, const Tuning &tuning) {
  if (!tile::isBlock(dot.getA()) || !dot->hasOneUse() ||
      *dot->user_begin() != loop.getBody()->getTerminator())
    return std::nullopt;
  Tail tail{dot, {}, /*ownsBlock=*/true};
  for (Value shared = dot.getB(); !isa<tile::RingType>(shared.getType());) {
    Operation *op = shared.getDefiningOp();
    if (!isa<tile::ViewOp, tile::GetOp>(op) || op->getParentOp() != loop)
      return std::nullopt;
    tail.sources.insert(tail.sources.begin(), op);
    tail.ownsBlock &= shared.hasOneUse();
    shared = op->getOperand(0);
  }
  unsigned stages = cast<tile::RingOp>(holderOf(dot.getB())).getType().getStages();
  return tail.ownsBlock || stages >= tuning.pipelines.enoughStages ? std::optional(tail)
                                                                   : std::nullopt;
}

std::optional<Chain> findChain(scf::ForOp loop, Team team, const Tuning &tuning) {
  auto dots = llvm::to_vector(loop.getOps<tile::MmaOp>());
  if (!llvm::all_of(dots, tile::mayRunAhead) || !llvm::all_of(dots, splitsByRows) ||
      !loop.getOps<tile::WaitCopiesOp>().empty())
    return std::nullopt;
  Chain chain;
  int64_t registers = 0;
  for (; dots.size() > 1; dots.pop_back()) {
    std::optional<Tail> tail = asTail(dots.back(), loop, tuning);
    if (!tail)
      break;
    chain.tails.insert(chain.tails.begin(), *tail);
    registers += registersOf(tail->dot, team) + registersOf(tail->dot.getA(), team);
  }
  if (chain.tails.empty())
    return std::nullopt;
  chain.heads = dots;
  registers += registersOf(dots.back(), team);
  for (auto [dot, next] : llvm::zip(dots, llvm::drop_begin(dots))) {
    if (dot->hasOneUse() && next.getAccumulator() == dot)
      continue;
    if (dot->getNextNode() != next)
      return std::nullopt;
    registers += registersOf(dot, team);
  }
  if (registers > tuning.dots.mostPipelinedRegisters)
    return std::nullopt;

  for (const Tail &tail : chain.tails)
    for (Operation *user : loop.getRegionIterArg(tail.carried()).getUsers())
      if (!dots.back()->isBeforeInBlock(loop.getBody()->findAncestorOpInBlock(*user)))
        return std::nullopt;
  for (tile::ReleaseOp release : loop.getOps<tile::ReleaseOp>())
    if (llvm::any_of(chain.tails, [&](const Tail &tail) {
          return tail.sources.front()->getOperand(0) == release.getRing();
        }))
      chain.releases.push_back(release);
  return chain;
}

class DotPipeliner {
public:
  DotPipeliner(scf::ForOp loop, Chain chain, bool takesTurns)
      : loop(loop), chain(std::move(chain)), takesTurns(takesTurns), builder(loop.getLoc(), loop) {}

  void run() {
    // An operand's last conversion waits until the registers of the one before it are free.
    for (Tail &tail : chain.tails)
      if (Operation *last = tail.dot.getA().getDefiningOp();
          last && last->getParentOp() == loop && last->hasOneUse() && isMemoryEffectFree(last))
        last->moveBefore(loop.getBody()->getTerminator());

    // The releases also run after the loop, and need their constants there.
    for (Operation *release : chain.releases)
      if (Value condition = release->getOperand(1); !loop.isDefinedOutsideOfLoop(condition))
        condition.getDefiningOp()->moveBefore(loop);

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
    for (auto [tail, dot] : llvm::zip_equal(chain.tails, cloneDelayed(state)))
      state[tail.carried()] = dot;
    scf::YieldOp::create(builder, ValueRange(state).drop_back(chain.tails.size()));
    loop.replaceAllUsesWith(guard);
    loop.erase();
  }

private:
  Value boundBeforeLast() {
    Value span = arith::SubIOp::create(builder, loop.getUpperBound(), loop.getLowerBound());
    return arith::SubIOp::create(builder, loop.getUpperBound(),
                                 arith::MinUIOp::create(builder, span, loop.getStep()));
  }

  /// Between iterations, the state holds each tail's accumulator in the place of its result, and
  /// their first operands at the end.
  SmallVector<tile::MmaOp> cloneDelayed(ValueRange state) {
    SmallVector<tile::MmaOp> dots;
    for (auto [tail, operand] : llvm::zip_equal(chain.tails, state.take_back(chain.tails.size()))) {
      IRMapping copies;
      for (Operation *op : tail.sources)
        if (auto get = dyn_cast<tile::GetOp>(builder.clone(*op, copies)))
          get.setAgain(!tail.ownsBlock);
      auto dot = cast<tile::MmaOp>(builder.clone(*tail.dot, copies));
      dot.getAMutable().assign(operand);
      dot.getAccumulatorMutable().assign(state[tail.carried()]);
      dots.push_back(dot);
    }
    for (Operation *release : chain.releases)
      builder.clone(*release);
    return dots;
  }

  SmallVector<Value> cloneIteration(Value index, ValueRange state, bool finishesPrevious) {
    IRMapping copies;
    copies.map(loop.getInductionVar(), index);
    copies.map(loop.getRegionIterArgs(), state);
    for (Operation &op : loop.getBody()->without_terminator()) {
      if (chain.isDelayed(&op))
        continue;
      Operation *copy = builder.clone(op, copies);
      if (&op == chain.heads.front())
        cast<tile::MmaOp>(copy).setTakesTurn(takesTurns && finishesPrevious);
      if (&op != chain.heads.back() || !finishesPrevious)
        continue;
      SmallVector<tile::MmaOp> previous = cloneDelayed(state);
      for (auto [tail, dot] : llvm::zip_equal(chain.tails, previous))
        copies.map(loop.getRegionIterArg(tail.carried()), dot.getResult());
      previous.back().setPassesTurn(takesTurns);
    }
    SmallVector<Value> next(loop.getYieldedValues());
    for (Tail &tail : chain.tails) {
      next[tail.carried()] = tail.dot.getAccumulator();
      next.push_back(tail.dot.getA());
    }
    return llvm::map_to_vector(next, [&](Value value) { return copies.lookupOrDefault(value); });
  }

  scf::ForOp loop;
  Chain chain;
  bool takesTurns;
  LocatedBuilder builder;
};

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
    if (!chain) {
      if (llvm::range_size(loop.getOps<tile::MmaOp>()) > 1)
        remark(loop, "no-pipelined-dots")
            << "no dot runs an iteration late: that takes wgmma that fit in registers, the last "
               "with a second operand that the producer loads";
      continue;
    }
    for (const Tail &tail : chain->tails)
      remark(tail.dot, "pipelined-dots")
          << "runs one iteration late, under the work on the next one's first dot";
    bool takesTurns = schedule.team.warps > kWarpsPerGroup;
    if (takesTurns)
      remark(chain->heads.front(), "ping-pong")
          << "the warpgroups take turns at this dot and the late one";
    DotPipeliner(loop, *chain, takesTurns).run();
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
