// Peels the first attempt off a spin loop, so that only that one is a release.
//
//     while cas(lock, acq_rel):      ->      if cas(lock, acq_rel):
//         pass                                   while cas(lock, acquire):
//                                                    pass
//
// A release waits for the whole multiprocessor's stores, and each attempt that it delays leaves
// the lock idle. The later attempts have nothing new to publish, and by PTX's memory model they
// extend the first one's release, as writes to the same place by the same thread.

#include "Utils/Copy.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The loop's one operation with an effect, if that is an `acq_rel` atomic on a fixed scalar.
Operation *attemptOf(scf::WhileOp loop) {
  SmallVector<Operation *> effects;
  for (Region *region : loop.getRegions())
    for (Operation &op : region->getOps())
      if (!isMemoryEffectFree(&op) || llvm::any_of(op.getResults(), tile::isBlock))
        effects.push_back(&op);
  if (effects.size() != 1 || !isa<tile::AtomicCasOp, tile::AtomicUpdateOp>(effects.front()))
    return nullptr;
  auto attempt = cast<tile::AtomicOp>(effects.front());
  auto update = dyn_cast<tile::AtomicUpdateOp>(*attempt);
  Value pointer = attempt->getOperand(0);
  // The first attempt must not be masked off.
  bool fits = attempt.getOrder() == tile::Order::Acq_Rel && !tile::isBlock(pointer) &&
              loop.isDefinedOutsideOfLoop(pointer) &&
              (!update || matchPattern(update.getMask(), m_One()));
  return fits ? attempt : nullptr;
}

void peel(scf::WhileOp loop, Operation *attempt) {
  LocatedBuilder builder(loop.getLoc(), loop);
  SmallVector<Value> tested = copyBlock(builder, *loop.getBeforeBody(), loop.getInits());
  ValueRange passed = ArrayRef(tested).drop_front();
  auto goOn = [&](OpBuilder &inner, Location at) {
    SmallVector<Value> next = copyBlock(inner, *loop.getAfterBody(), passed);
    attempt->setAttr("order", tile::OrderAttr::get(loop.getContext(), tile::Order::Acquire));
    Operation *rest = inner.clone(*loop);
    rest->setOperands(next);
    scf::YieldOp::create(inner, at, rest->getResults());
  };
  auto stop = [&](OpBuilder &inner, Location at) { scf::YieldOp::create(inner, at, passed); };
  loop.replaceAllUsesWith(scf::IfOp::create(builder, tested.front(), goOn, stop).getResults());
  loop.erase();
}

} // namespace

void releaseOnce(Kernel kernel, const Planning &) {
  kernel.walk([](scf::WhileOp loop) {
    if (Operation *attempt = attemptOf(loop))
      peel(loop, attempt);
  });
}

} // namespace tilewright
