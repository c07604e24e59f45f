#include "tilewright/Planning/Planning.h"

namespace tilewright {

std::optional<Budget> Budget::tighter(Kernel planned, const Gpu &gpu) const {
  unsigned most = 0;
  planned.walk([&](tile::RingOp ring) { most = std::max(most, ring.getType().getStages()); });
  if (most < 2 && mayKeepOperands)
    return Budget{whole(gpu).stages, mayShareMultiprocessor, /*mayKeepOperands=*/false};
  if (most < 2)
    return std::nullopt;
  // A multiprocessor of its own is better than too few stages.
  tile::Schedule schedule = tile::Schedule::of(planned);
  if (schedule.hasProducer && schedule.occupancy > 1 && most <= gpu.tuning().pipelines.enoughStages)
    return Budget{whole(gpu).stages, /*mayShareMultiprocessor=*/false, mayKeepOperands};
  return Budget{most - 1, mayShareMultiprocessor, mayKeepOperands};
}

} // namespace tilewright
