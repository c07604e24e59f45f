// An online softmax rescales its total whenever its running maximum grows. The total would be the
// same if every iteration had known the last maximum, so that is the loop which is differentiated:
//
//     for v in row:                              for v in row:
//         new = max(top, max(v))         ->          total = total * exp(top - last)
//         total = total * exp(top - new)                   + sum(exp(v - last))
//               + sum(exp(v - new))                  top = last
//         top = new
//
// No iteration then needs anything of the one before, so there is no tape. `last` comes from a copy
// of the loop as it was.

#include "Shifts.h"

#include "Pullbacks.h"
#include "Tangents.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

/// The loop's result that is a running extreme, and which only rescales. Null if there is none.
OpResult runningShiftOf(scf::ForOp loop, Kernel kernel, Activity &activity) {
  if (anyWithin(loop, [&](Operation *op) { return activity.writesOutput(op); }))
    return {};
  for (auto [before, after, result] :
       llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues(), loop.getResults())) {
    Operation *op = after.getDefiningOp();
    if (isExtreme(op) && llvm::is_contained(op->getOperands(), before) &&
        activity.isActive(after) && onlyRescales(kernel, activity, result))
      return result;
  }
  return {};
}

void shiftByLast(OpResult shift) {
  auto loop = cast<scf::ForOp>(shift.getOwner());
  unsigned number = shift.getResultNumber();
  LocatedBuilder builder(loop.getLoc(), loop);
  IRMapping copies;
  replay(builder, *loop, copies);
  for (Value result : loop.getResults())
    giveKnownValue(result, copies.lookup(result));

  Value exact = copies.lookup(shift);
  Value always = splatLike(builder, boolean(builder, true), exact);
  auto last = arith::SelectOp::create(builder, always, exact, exact);
  holdConstant(last);
  loop.getYieldedValues()[number].replaceAllUsesWith(last);

  builder.setInsertionPointToStart(loop.getBody());
  Value isFirst = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, loop.getInductionVar(),
                                        loop.getLowerBound());
  loop.getRegionIterArg(number).replaceAllUsesWith(arith::SelectOp::create(
      builder, splatLike(builder, isFirst, exact), loop.getInitArgs()[number], last));
}

} // namespace

void holdShiftsConstant(Kernel kernel, const GradientRequest &request) {
  Activity activity(kernel, request);
  SmallVector<Operation *> shifts;
  kernel.walk([&](tile::ReduceOp reduce) {
    Value result = reduce.getResult(0);
    if (reducesToExtreme(reduce) && activity.isActive(result) && cancels(kernel, activity, result))
      shifts.push_back(reduce);
  });
  SmallVector<OpResult> running;
  kernel.walk([&](scf::ForOp loop) {
    if (OpResult shift = runningShiftOf(loop, kernel, activity))
      running.push_back(shift);
  });
  llvm::for_each(shifts, holdConstant);
  llvm::for_each(running, shiftByLast);
}

} // namespace tilewright::gradient
