// A guard takes three instructions beside its product's one, and changes it only from NaN to zero.
// Gradients are only multiplied, summed and selected, so such a NaN either is dropped or ends in a
// deposit. A program whose deposits have none therefore needed no guard.
//
//     store(p, guard(g * y))     ->     store(p, g * y)
//                                       if any(isnan(g * y)):
//                                           store(p, guard(g * y))
//
// A store can be made again. An atomic addition cannot, so it waits for the test.

#include "Marks.h"
#include "Nests.h"
#include "Optimize.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Gradient.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

constexpr unsigned kValue = 2;

SmallVector<Operation *> markedIn(Kernel kernel, StringRef name) {
  SmallVector<Operation *> found;
  kernel.walk([&](Operation *op) {
    if (op->hasAttr(name))
      found.push_back(op);
  });
  return found;
}

bool gains(Kernel kernel, const Tuning::Gradients &tuning) {
  int64_t guards = 0;
  int64_t bytes = 0;
  for (Operation *guard : markedIn(kernel, kGuard))
    guards += tile::isBlock(guard->getResult(0)) ? tile::elementsOf(guard->getResult(0)) : 0;
  for (Operation *deposit : markedIn(kernel, kDeposit))
    bytes += isa<tile::StoreOp>(deposit) ? tile::bytesOf(deposit->getOperand(kValue)) : 0;
  return !anyWithin(kernel, llvm::IsaPred<tile::ProductOp>) &&
         static_cast<double>(guards) > tuning.leastGuardsPerStoredByte * static_cast<double>(bytes);
}

bool canRunTwice(Kernel kernel) {
  return !anyWithin(kernel, [&](Operation *op) {
    return isa<tile::AtomicOp>(op) && !(op->hasAttr(kDeposit) && op->getParentOp() == kernel);
  });
}

/// What the deposit writes, as `f32`, and zero where it writes nothing. A pick writes bits.
Value witnessOf(Operation *deposit) {
  LocatedBuilder builder(deposit->getLoc(), deposit);
  Value written = deposit->getOperand(kValue);
  if (!isa<FloatType>(tile::elementTypeOf(written)))
    written = written.getDefiningOp()->getOperand(0);
  if (auto narrowing = written.getDefiningOp<tile::CastFloatOp>())
    written = narrowing->getOperand(0);
  Value kept = Term(builder, written).where(GlobalAccess::of(deposit)->mask);
  return converted(builder, kept, builder.getF32Type());
}

} // namespace

bool speculate(Kernel kernel, const Tuning::Gradients &tuning) {
  if (!canRunTwice(kernel) || !gains(kernel, tuning))
    return false;
  Block &body = kernel.front();
  Block guarded;
  IRMapping copies;
  for (Operation &op : body.without_terminator())
    guarded.push_back(op.clone(copies));
  for (Operation *guard : markedIn(kernel, kGuard)) {
    guard->replaceAllUsesWith(ValueRange(cast<arith::SelectOp>(guard).getFalseValue()));
    guard->erase();
  }

  // The terms of one block and type share a reduction.
  StringRef maximum = arith::MaximumFOp::getOperationName();
  SmallVector<Operation *> deposits = markedIn(kernel, kDeposit);
  llvm::MapVector<std::pair<Block *, Type>, Value> terms;
  for (Operation *deposit : deposits) {
    Value own = witnessOf(deposit);
    Value &term = terms[{deposit->getBlock(), own.getType()}];
    LocatedBuilder builder(deposit->getLoc(), deposit);
    term = term ? arith::MaximumFOp::create(builder, term, own) : own;
  }
  LocatedBuilder builder(kernel.getLoc(), body.getTerminator());
  Value isSpoilt = boolean(builder, false);
  for (auto [place, term] : terms) {
    Operation *end = place.first->getTerminator();
    LocatedBuilder within(term.getLoc(), end);
    Value largest =
        tile::isBlock(term)
            ? reduced(within, reshaped(within, term, tile::elementsOf(term)), 0, maximum)
            : term;
    Term total(builder, totalOver(&body, end, largest, maximum));
    isSpoilt =
        arith::OrIOp::create(builder, isSpoilt, total.compare(arith::CmpFPredicate::UNO, total));
  }

  auto branch = scf::IfOp::create(builder, isSpoilt, /*withElseRegion=*/true);
  mark(branch, kRarelyTaken);
  branch.thenBlock()->getOperations().splice(branch.thenBlock()->begin(), guarded.getOperations());
  for (Operation *deposit : deposits)
    if (isa<tile::AtomicOp>(deposit))
      deposit->moveBefore(branch.elseYield());
  return true;
}

} // namespace tilewright::gradient
