#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

std::optional<Budget> Budget::tighter(Kernel planned, const Gpu &gpu) const {
  unsigned most = 0;
  planned.walk([&](tile::RingOp ring) { most = std::max(most, ring.getType().getStages()); });
  if (most < 2 && mostHeldBytes < INT64_MAX)
    return Budget{whole(gpu).stages, mayShareMultiprocessor, INT64_MAX};
  if (most < 2 && operandParts * gpu.maxSharedBytes() < gpu.tuning().dots.mostBytesInParts &&
      anyWithin(
          planned,
          [](mlir::Operation *op) {
            auto mma = mlir::dyn_cast<tile::MmaOp>(op);
            return mma && mma.getUnit() != tile::Unit::Warpgroup;
          }))
    return Budget{1, mayShareMultiprocessor, mostHeldBytes, 2 * operandParts};
  if (most < 2)
    return std::nullopt;
  // A multiprocessor of its own is better than too few stages.
  tile::Schedule schedule = tile::Schedule::of(planned);
  if (schedule.hasProducer && schedule.occupancy > 1 && most <= gpu.tuning().pipelines.enoughStages)
    return Budget{whole(gpu).stages, /*mayShareMultiprocessor=*/false, mostHeldBytes};
  // A few more registers are better than no pipeline.
  int64_t smallBytes = gpu.tuning().dots.smallOperandBytes;
  if (most == 2 && mostHeldBytes < smallBytes &&
      anyWithin(
          planned,
          [&](mlir::Operation *op) {
            auto mma = mlir::dyn_cast<tile::MmaOp>(op);
            auto staged = mma ? mma.getA().getDefiningOp<tile::ToSharedOp>() : tile::ToSharedOp();
            return staged && staged->getBlock() != op->getBlock() &&
                   tile::bytesOf(staged.getSource()) <= smallBytes;
          }))
    return Budget{most, mayShareMultiprocessor, smallBytes};
  return Budget{most - 1, mayShareMultiprocessor, mostHeldBytes};
}

} // namespace tilewright
