// Makes a loop whose dots are under a guard run only the iterations that pass it. Its body is then
// straight code, in which dots can overlap.
//
//     for i in range(n):            for _ in range(count of i with wanted(i)):
//         if wanted(i):       ->        i = the next one with wanted(i)
//             ...                       ...

#include "Utils/Copy.h"
#include "Utils/Steering.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Whether an iteration that takes `idle`, an arm of `guard`, changes nothing.
bool isIdle(scf::ForOp loop, scf::IfOp guard, Region &idle) {
  auto doesNothing = [&](Operation &op) {
    return &op == guard || op.hasTrait<OpTrait::IsTerminator>() || wouldOpBeTriviallyDead(&op);
  };
  auto isKept = [&](BlockArgument carried) {
    Value next = loop.getTiedLoopYieldedValue(carried)->get();
    if (next.getDefiningOp() == guard)
      next = idle.front().getTerminator()->getOperand(cast<OpResult>(next).getResultNumber());
    return next == carried;
  };
  return llvm::all_of(*loop.getBody(), doesNothing) && llvm::all_of(idle.getOps(), doesNothing) &&
         llvm::all_of(loop.getRegionIterArgs(), isKept);
}

void compact(scf::ForOp loop, scf::IfOp guard, bool wanted, const Slice &test) {
  LocatedBuilder builder(guard.getLoc(), loop);
  auto passes = [&](OpBuilder &inner, Value index, bool expected) -> Value {
    IRMapping copies;
    copies.map(loop.getInductionVar(), index);
    copySlice(test, *loop.getBody(), inner, copies);
    LocatedBuilder located(guard.getLoc(), inner);
    return located.createOrFold<arith::XOrIOp>(copies.lookupOrDefault(guard.getCondition()),
                                               boolean(located, !expected));
  };
  Value lower = loop.getLowerBound();
  Value step = loop.getStep();
  Value zero = integerLike(builder, lower, 0);
  auto count = [&](OpBuilder &inner, Location location, Value index, ValueRange before) {
    Value one =
        arith::ExtUIOp::create(inner, location, index.getType(), passes(inner, index, wanted));
    scf::YieldOp::create(inner, location,
                         Value(arith::AddIOp::create(inner, location, before[0], one)));
  };
  loop.setUpperBound(
      scf::ForOp::create(builder, lower, loop.getUpperBound(), step, zero, count).getResult(0));
  loop.setLowerBound(zero);
  loop.setStep(integerLike(builder, lower, 1));
  Value always = boolean(builder, wanted);

  builder.setInsertionPointToStart(loop.getBody());
  auto isSkipped = [&](OpBuilder &inner, Location location, ValueRange index) {
    scf::ConditionOp::create(inner, location, passes(inner, index[0], !wanted), index);
  };
  auto skip = [&](OpBuilder &inner, Location location, ValueRange index) {
    scf::YieldOp::create(inner, location,
                         Value(arith::AddIOp::create(inner, location, index[0], step)));
  };
  Value from = loop.getBody()->addArgument(lower.getType(), loop.getLoc());
  Value index = scf::WhileOp::create(builder, lower.getType(), from, isSkipped, skip).getResult(0);
  loop.getInductionVar().replaceAllUsesWith(index);
  guard.getConditionMutable().assign(always);
  remark(guard, "compacted-loop") << "the loop runs only the iterations that pass this test";
  carryMore(loop, lower, Value(arith::AddIOp::create(builder, index, step)));
}

bool tryToCompact(scf::ForOp loop, Kernel kernel) {
  SmallVector<tile::ProductOp> dots = ownOperationsOf<tile::ProductOp>(loop);
  auto guard = dots.empty() ? scf::IfOp()
                            : dyn_cast<scf::IfOp>(loop.getBody()->findAncestorOpInBlock(*dots[0]));
  if (!guard)
    return false;
  bool wanted = guard.getThenRegion().isAncestor(dots[0]->getParentRegion());
  Slice test = Slice(loop).add(guard.getCondition());
  if (!isIdle(loop, guard, guard->getRegion(wanted)) || !test.carried().empty() ||
      !mayRunDry(test, loop, kernel))
    return false;
  compact(loop, guard, wanted, test);
  return true;
}

} // namespace

void compactLoops(Kernel kernel, const Planning &planning) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  bool changed = false;
  for (scf::ForOp loop : loops)
    changed |= tryToCompact(loop, kernel);
  if (changed)
    simplify(kernel, planning);
}

} // namespace tilewright
