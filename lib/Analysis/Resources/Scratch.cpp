#include "tilewright/Analysis/Resources/Scratch.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilewright::tile;

namespace tilewright {
namespace {

Scratch ofConversion(ConvertOp op) {
  if (!hasLayout(op.getSource()))
    return {};
  Conversion conversion =
      planConversion(layoutOf(op.getSource()), layoutOf(op), elementBytesOf(op.getResult()));
  const auto *exchange = std::get_if<Exchange>(&conversion);
  if (!exchange)
    return {};
  // Each thread block of a cluster converts on its own, and waits for no other.
  return {exchange->bytes, !exchange->isWarpLocal && !layoutOf(op).blocks.bits()};
}

Scratch ofPartials(ValueRange sources, const Partials &partials) {
  // Between thread blocks, nothing smaller than a word can be sent.
  unsigned leastBytes = layoutOf(sources[0]).blocks.bits() ? sizeof(uint32_t) : 1;
  unsigned bytes = 0;
  for (Value source : sources)
    bytes += partials.bytes(std::max(elementBytesOf(source), leastBytes));
  return {bytes, bytes > 0};
}

Scratch holding(Value value) { return {elementBytesOf(value) << indexBitsOf(value), true}; }

/// The owner of each element passes the old value to the other warps that hold it.
Scratch ofAtomic(Value result, Team team) {
  bool warpsHoldCopies = isBlock(result) ? layoutOf(result).warps.ignoredBits() : team.warps > 1;
  return warpsHoldCopies && !result.use_empty() ? holding(result) : Scratch{};
}

} // namespace

Partials partialsOf(ReduceOp reduce) {
  Value source = reduce.getSources().front();
  return Partials::ofReduction(layoutOf(source), axisMask(shapeOf(source), reduce.getAxis()),
                               reduce.hasFixedOrder());
}

bool waitsForTeam(Operation *op, Team team) {
  return anyWithin(op, [&](Operation *inner) {
    return isa<BarrierOp, WaitCopiesOp, WaitStoresOp>(inner) || scratchOf(inner, team).hasBarrier ||
           (isa<StoreBoxOp>(inner) && inner->getParentOfType<LoopLikeOpInterface>());
  });
}

Scratch scratchOf(Operation *op, Team team) {
  return llvm::TypeSwitch<Operation *, Scratch>(op)
      .Case<ConvertOp>(ofConversion)
      .Case([](ReduceOp reduce) { return ofPartials(reduce.getSources(), partialsOf(reduce)); })
      .Case([](ScanOp scan) {
        Value source = scan.getSources().front();
        return ofPartials(
            scan.getSources(),
            Partials::ofScan(layoutOf(source), axisMask(shapeOf(source), scan.getAxis())));
      })
      .Case([](GatherOp gather) { return holding(gather.getSource()); })
      .Case([](HistogramOp histogram) { return holding(histogram.getResult()); })
      .Case<AtomicUpdateOp, AtomicCasOp, AtomicLoadOp, AtomicPollOp>(
          [&](auto atomic) { return ofAtomic(atomic, team); })
      .Default(Scratch{});
}

} // namespace tilewright
