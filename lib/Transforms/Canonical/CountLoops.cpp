// Turns a `while` into a `for` where its length can be known before it starts.
//
//     i = start                         for i in range(start, stop, 64):
//     while i < stop:             ->        ...
//         ...; i += 64
//
// Any other condition, or a `break`, is worth a dry run if the loop has a dot: a copy with only the
// scalars that steer it counts the iterations. So is a loop over rows that arithmetic alone steers.

#include "Utils/Copy.h"
#include "Utils/Steering.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Counter.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Whether the part before the condition does nothing but work it out.
bool onlyTests(scf::WhileOp loop) {
  return llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()) &&
         llvm::all_of(llvm::make_pointer_range(loop.getBeforeBody()->without_terminator()),
                      wouldOpBeTriviallyDead);
}

scf::ForOp replaceByFor(scf::WhileOp loop, Value lower, Value upper, Value step) {
  LocatedBuilder builder(loop.getLoc(), loop);
  auto counted = scf::ForOp::create(builder, lower, upper, step, loop.getInits());
  counted.getRegion().takeBody(loop.getAfter());
  counted.getBody()->insertArgument(0U, lower.getType(), loop.getLoc());
  loop.replaceAllUsesWith(counted);
  loop.erase();
  return counted;
}

/// A counter that wraps before it reaches its bound, and steps by a power of two, comes round to
/// the same values for ever. So wherever the `while` ends, the `for` agrees with it.
bool countByFormula(scf::WhileOp loop, unsigned side) {
  std::optional<Counter> counter = Counter::of(loop, side);
  if (!counter || !loop.isDefinedOutsideOfLoop(counter->bound))
    return false;
  auto [number, step, bound, includesBound] = *counter;
  bool rises = step > 0;

  LocatedBuilder builder(loop.getLoc(), loop);
  Value start = loop.getInits()[number];
  auto mirrored = [&](Value value) {
    return rises ? value : arith::SubIOp::create(builder, integerLike(builder, value, -1), value);
  };
  bound = mirrored(bound);
  if (includesBound)
    bound = builder.createOrFold<arith::AddIOp>(bound, integerLike(builder, bound, 1));
  if (bound.getType() != start.getType()) {
    bound = arith::MaxSIOp::create(builder, bound, integerLike(builder, bound, INT32_MIN));
    bound = arith::MinSIOp::create(builder, bound, integerLike(builder, bound, INT32_MAX));
    bound = arith::TruncIOp::create(builder, start.getType(), bound);
  }
  Value lower = mirrored(start);
  scf::ForOp counted =
      replaceByFor(loop, lower, bound, integerLike(builder, start, std::abs(step)));
  // A counter that falls is left to `carry-offsets`.
  if (rises)
    counted.getRegionIterArg(number).replaceAllUsesWith(counted.getInductionVar());
  return true;
}

/// Whether `condition` is false whenever `flag` is set.
bool isFalseIf(Value condition, Value flag) {
  Operation *op = condition.getDefiningOp();
  if (tile::isAllZero(condition) || Literal::of(condition) == Literal{flag, false})
    return true;
  if (isa_and_nonnull<arith::AndIOp>(op))
    return llvm::any_of(op->getOperands(), [&](Value term) { return isFalseIf(term, flag); });
  if (!isa_and_nonnull<arith::SelectOp, scf::IfOp>(op))
    return false;
  Literal choice = Literal::of(op->getOperand(0));
  SmallVector<Value> arms = inputsOf(condition);
  return choice.value == flag && isFalseIf(ArrayRef(arms).take_back(2)[!choice.holds], flag);
}

/// The number of the carried flag that a `break` sets, if the loop's dots are under its condition.
std::optional<unsigned> breakAroundDots(scf::WhileOp loop) {
  for (auto [number, flag] : llvm::enumerate(loop.getBeforeArguments())) {
    Value cause = Literal::of(loop.getYieldedValues()[number]).value;
    auto isGuarded = [&](Operation *dot) {
      auto guard = dyn_cast<scf::IfOp>(loop.getAfterBody()->findAncestorOpInBlock(*dot));
      return guard && Literal::of(guard.getCondition()).value == cause;
    };
    if (flag.getType().isInteger(1) && tile::isAllZero(loop.getInits()[number]) &&
        cause.getParentBlock() == loop.getAfterBody() && cause.getDefiningOp() &&
        isFalseIf(loop.getConditionOp().getCondition(), flag) &&
        llvm::all_of(ownOperationsOf<tile::ProductOp>(loop), isGuarded))
      return number;
  }
  return std::nullopt;
}

/// Runs the iteration that breaks after the loop, so that the others need no test.
void peelBreak(scf::ForOp loop, unsigned flag, Value didBreak) {
  Literal breaks = Literal::of(loop.getYieldedValues()[flag]);
  LocatedBuilder builder(loop.getLoc(), loop);
  Value asInLoop = boolean(builder, !breaks.holds);
  Value asAfter = boolean(builder, breaks.holds);
  builder.setInsertionPointAfter(loop);
  auto last = scf::IfOp::create(builder, loop.getResultTypes(), didBreak, /*withElseRegion=*/true);
  loop.replaceAllUsesWith(last);
  builder.setInsertionPointToStart(last.elseBlock());
  scf::YieldOp::create(builder, loop.getResults());
  builder.setInsertionPointToStart(last.thenBlock());
  IRMapping copies;
  copies.map(loop.getRegionIterArgs(), loop.getResults());
  for (Operation &op : *loop.getBody())
    builder.clone(op, copies);
  copies.lookup(breaks.value).replaceAllUsesWith(asAfter);
  breaks.value.replaceAllUsesWith(asInLoop);
}

bool countByDryRun(scf::WhileOp loop, Kernel kernel) {
  Slice steering(loop->getParentOp(), [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) && value.getDefiningOp() != loop;
  });
  steering.add(loop.getOperation());
  std::optional<unsigned> flag = hasOwnDot(loop) ? breakAroundDots(loop) : std::nullopt;
  if (flag)
    steering.add(loop.getResult(*flag));
  bool gains =
      hasOwnDot(loop) || (!ownOperationsOf<tile::ReduceOp>(loop).empty() &&
                          !ownOperationsOf<tile::StoreOp>(loop).empty() &&
                          llvm::none_of(steering.operations(), llvm::IsaPred<tile::LoadOp>));
  if (!gains || !mayRunDry(steering, loop, kernel))
    return false;

  LocatedBuilder builder(loop.getLoc(), loop);
  Value zero = integer(builder, builder.getI32Type(), 0);
  Value one = integerLike(builder, zero, 1);
  IRMapping copies;
  copySlice(steering, *loop->getBlock(), builder, copies);
  auto dry = cast<scf::WhileOp>(loop->getPrevNode());
  unsigned flagInDry =
      flag ? cast<OpResult>(copies.lookup(loop.getResult(*flag))).getResultNumber() : 0;
  dry.getBeforeBody()->addArgument(zero.getType(), loop.getLoc());
  builder.setInsertionPoint(dry.getYieldOp());
  Value next = arith::AddIOp::create(
      builder, dry.getAfterBody()->addArgument(zero.getType(), loop.getLoc()), one);
  ValueRange results = carryMore(dry, zero, next)->getResults();

  builder.setInsertionPoint(loop);
  Value trips = results.back();
  if (flag)
    trips = arith::SubIOp::create(
        builder, trips, arith::ExtUIOp::create(builder, trips.getType(), results[flagInDry]));
  remark(loop, "counted-loop") << "a dry run counts the iterations, so that loads can run ahead";
  scf::ForOp counted = replaceByFor(loop, zero, trips, one);
  if (flag)
    peelBreak(counted, *flag, results[flagInDry]);
  return true;
}

} // namespace

void countLoops(Kernel kernel, const Planning &planning) {
  SmallVector<scf::WhileOp> loops;
  kernel.walk([&](scf::WhileOp loop) { loops.push_back(loop); });
  bool changed = false;
  for (scf::WhileOp loop : loops)
    changed |= onlyTests(loop) &&
               (countByFormula(loop, 0) || countByFormula(loop, 1) || countByDryRun(loop, kernel));
  if (changed)
    simplify(kernel, planning);
}

} // namespace tilewright
