#include "tilewright/Analysis/Resources/SharedUses.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/Scratch.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Layout/TileSwizzle.h"
#include "tilewright/Support/LaunchPlan.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A swizzle repeats after eight rows of a panel, and a smaller block is smaller than that.
unsigned alignmentOf(tile::SharedType type) {
  return std::clamp(type.getBytes(), kBankRowBytes, kSwizzleAlignment);
}

} // namespace

unsigned slotStride(tile::RingType ring) {
  return llvm::alignTo(ring.getSlot().getBytes(), alignmentOf(ring.getSlot()));
}

SharedNeed sharedNeedOf(Operation *op, Team team) {
  if (auto stage = dyn_cast<tile::ToSharedOp>(op))
    return {stage.getType().getBytes(), alignmentOf(stage.getType())};
  if (auto store = dyn_cast<tile::StoreBoxOp>(op))
    return {team.warps * store.getBuffers() * store.getChunk().getBytes(),
            alignmentOf(store.getChunk()), true};
  if (auto cache = dyn_cast<tile::CacheRowOp>(op))
    return {kCacheHeaderBytes + cache.getCapacity() + kVectorBytes, kBankRowBytes, true};
  if (isa<tile::ResizeMapOp>(op))
    return {kTensorMapBytes, kTensorMapBytes, true};
  if (isa<tile::SpecializeOp>(op)) {
    unsigned slots = 0;
    for (tile::RingOp ring : op->getBlock()->getOps<tile::RingOp>())
      slots += ring.getType().getStages();
    return {(2 * slots + kMulticastBarriers) * kMemoryBarrierBytes, kMemoryBarrierBytes, true};
  }
  if (auto ring = dyn_cast<tile::RingOp>(op))
    return {ring.getType().getStages() * slotStride(ring.getType()),
            alignmentOf(ring.getType().getSlot()), ring.joinsRoles()};
  return {scratchOf(op, team).bytes, kBankRowBytes};
}

Operation *holderOf(Value shared) {
  Operation *op = shared.getDefiningOp();
  return isa<tile::ViewOp, tile::GetOp>(op) ? holderOf(op->getOperand(0)) : op;
}

SmallVector<Operation *> holdersReadBy(Operation *op) {
  SmallVector<Operation *> holders;
  auto addOperandsOf = [&](Operation *reader) {
    for (Value operand : reader->getOperands())
      if (isa<tile::SharedType>(operand.getType()))
        holders.push_back(holderOf(operand));
  };
  if (isa<tile::MmaOp, tile::FromSharedOp>(op))
    addOperandsOf(op);
  if (!isa<tile::WaitDotsOp>(op))
    return holders;

  llvm::SetVector<Value> awaited(op->operand_begin(), op->operand_end());
  for (size_t next = 0; next < awaited.size(); ++next) {
    Operation *definition = awaited[next].getDefiningOp();
    if (auto mma = dyn_cast_or_null<tile::MmaOp>(definition); mma && mma.getAsync()) {
      addOperandsOf(mma);
      awaited.insert(mma.getAccumulator());
    } else if (isa_and_nonnull<scf::ForOp>(definition)) {
      awaited.insert_range(inputsOf(awaited[next]));
    }
  }
  return holders;
}

} // namespace tilewright
