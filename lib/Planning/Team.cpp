#include "tilewright/Planning/Team.h"

#include "GridOrder.h"
#include "RowLoops.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Layout/Fragments.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The most results that the dots of one loop, or of one stretch of code, have between them. Only
/// those count whose rows two warpgroups can divide.
int64_t mostResultsOfTallDots(Kernel kernel) {
  DenseMap<Block *, int64_t> results;
  int64_t most = 0;
  kernel.walk([&](tile::DotOp dot) {
    if (dot.getType().getShape().drop_back().back() >= 2 * kWarpgroupRows &&
        !dot.getAccumulator().getDefiningOp<tile::DotOp>())
      most = std::max(most, results[dot->getBlock()] += dot.getType().getNumElements());
  });
  return most;
}

unsigned leastWarpsForDots(Kernel kernel, const Gpu &gpu) {
  const Tuning::Dots &tuning = gpu.tuning().dots;
  int64_t perWarp = kWarpSize * tuning.mostAccumulatorRegisters;
  int64_t warps = 1;
  int64_t results = 0;
  kernel.walk([&](tile::DotOp dot) {
    if (gpu.has(Feature::WarpgroupMma) &&
        dot.getType().getShape().drop_back().back() >= kWarpgroupRows)
      results += dot.getType().getNumElements();
    warps = std::max(warps, dot.getType().getNumElements() / perWarp);
  });
  // One warpgroup would have a multiprocessor to itself, and nothing to fill its gaps.
  if (gpu.has(Feature::WarpgroupMma) && mostResultsOfTallDots(kernel) > perWarp * kWarpsPerGroup)
    warps = std::max<int64_t>(warps, 2 * kWarpsPerGroup);
  return std::clamp<int64_t>(warps,
                             results > tuning.mostResultsWithoutWarpgroup ? kWarpsPerGroup : 1,
                             tuning.mostAddedWarps);
}

unsigned warpsForDots(Kernel kernel, const Planning &planning) {
  const Options &options = planning.options;
  if (kernel->hasAttr(tile::kFixedWarps) || mustStayResident(kernel, options))
    return options.numWarps;
  std::optional<unsigned> enough =
      planning.facts.isCrowded ? warpsForSmallDots(kernel, planning.tuning()) : std::nullopt;
  if (!enough || *enough >= options.numWarps)
    return std::max(options.numWarps, leastWarpsForDots(kernel, options.gpu));
  remark(kernel, "fewer-warps") << "the dots are small and the programs many, so each takes only "
                                << *enough << " of its " << options.numWarps << " warps";
  return *enough;
}

unsigned warpsFor(int64_t elements, int64_t perThread) {
  return std::clamp<int64_t>(elements / perThread / kWarpSize, 1, kMaxWarpsPerBlock);
}

/// Whether a row fills half a multiprocessor's registers or more. A loop must fill them all, since
/// it waits for the whole cluster in each iteration: that takes a softmax in two passes from 0.79
/// of a copy to 0.74.
bool needsCluster(const Workload &workload) {
  return workload.elements >= kRegistersPerMultiprocessor / (workload.hasLoop ? 1 : 2);
}

void spreadOverCluster(Kernel kernel, const Workload &workload, unsigned blocks,
                       const Tuning::Rows &tuning, tile::Schedule &schedule) {
  // The more a thread holds, the fewer registers go to the rest: with 32 elements rather than 64, a
  // softmax of 50,257 columns falls from 0.95 of a copy's speed to 0.87.
  int64_t heldBytes = bytesHeldAcrossReductions(kernel);
  bool holdsOneBlock =
      !workload.hasLoop && heldBytes > 0 && heldBytes <= workload.elements * int64_t{sizeof(float)};
  unsigned warps = warpsFor(workload.elements / blocks, holdsOneBlock ? tuning.mostElementsPerThread
                                                                      : tuning.elementsPerThread);
  schedule.team = {warps, blocks};
  if (holdsOneBlock && warps == tuning.warpsThatFitThrice)
    schedule.occupancy = 3;
  remark(kernel, "cluster") << "each program is spread over " << blocks << " thread blocks";
}

} // namespace

unsigned clusterSizeFor(Kernel kernel, const Planning &planning) {
  const Gpu &gpu = planning.options.gpu;
  Workload workload(kernel);
  if (!gpu.has(Feature::AsyncStores) || workload.seesItsThreads || planning.options.isCooperative ||
      !needsCluster(workload) || !worksOnOneRow(kernel))
    return 1;
  unsigned most = std::min(gpu.largestCluster(), planning.facts.clusterLimit);
  return std::min<int64_t>(workload.elements / gpu.tuning().rows.elementsPerBlock, most);
}

unsigned warpsForRows(const Workload &workload, unsigned blocks, const Options &options) {
  const Tuning::Rows &tuning = options.gpu.tuning().rows;
  if (blocks > 1)
    return warpsFor(workload.elements / blocks, tuning.elementsPerThread);
  if (workload.hasDot || workload.seesItsThreads || options.isCooperative)
    return options.numWarps;
  // More warps slow a reduction down, but take a transposition from 0.92 of a copy to 0.97.
  int64_t most = workload.hasReduction ? tuning.mostElementsPerThread : tuning.elementsPerThread;
  unsigned least =
      std::max(warpsFor(workload.elements, most),
               warpsFor(llvm::PowerOf2Ceil(workload.allElements), tuning.mostResultsPerThread));
  return std::min(std::max(options.numWarps, least), warpsFor(workload.elements, 1));
}

unsigned batchSizeFor(const Workload &workload, const Planning &planning) {
  // In a checked build, a fault must lead to the one program that made it.
  if (!planning.facts.hasManyPrograms || planning.options.checked ||
      planning.options.isCooperative || !workload.isTiny(planning.tuning()))
    return 1;
  const Tuning::Batches &tuning = planning.tuning().batches;
  return std::min(tuning.elements / workload.elements,
                  workload.hasLoop ? tuning.mostProgramsWithLoop : tuning.mostPrograms);
}

tile::Schedule planTeam(Kernel kernel, const Planning &planning) {
  const Tuning::Rows &tuning = planning.tuning().rows;
  const Options &options = planning.options;
  Workload workload(kernel);
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (options.maxRegisters)
    schedule.registerCap = options.maxRegisters;
  if (workload.hasDot)
    schedule.team = {warpsForDots(kernel, planning)};
  else if (unsigned blocks = clusterSizeFor(kernel, planning); blocks > 1)
    spreadOverCluster(kernel, workload, blocks, tuning, schedule);
  else if (schedule.programsPerBlock > 1)
    schedule.team = {
        warpsFor(workload.elements, tuning.elementsPerThread / (workload.hasReduction ? 1 : 2))};
  else
    schedule.team = {warpsForRows(workload, 1, options)};
  if (schedule.team.blocks == 1)
    narrowTeamOfRowLoop(kernel, planning, schedule);
  // The launcher must check that the swapped grid fits.
  schedule.swapsAxes = schedule.team.blocks == 1 && schedule.programsPerBlock == 1 &&
                       planning.facts.allowsConditions && gainsFromSwappedAxes(kernel, workload);
  return schedule;
}

} // namespace tilewright
