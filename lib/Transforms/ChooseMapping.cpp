// Chooses the team of threads that computes one program. `num_warps` is a hint.

#include "tilewright/Analysis/Aliasing.h"
#include "tilewright/Analysis/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Half of a thread's registers: more than this, and a dot's loop spills.
constexpr int64_t kMaxAccumulatorRegisters = 128;
constexpr int64_t kMaxWarpsForDots = 8;

/// Dots with more results than this, all together, gain from `wgmma` and spill without it.
constexpr int64_t kMaxResultsWithoutWarpgroup = 3 * kWarpgroupRows * kWarpgroupRows;

unsigned warpsForDots(Kernel kernel, const Gpu &gpu) {
  int64_t warps = 1;
  int64_t results = 0;
  kernel.walk([&](tile::DotOp dot) {
    if (gpu.hasWarpgroupMma() && dot.getType().getShape().drop_back().back() >= kWarpgroupRows)
      results += dot.getType().getNumElements();
    warps = std::max(warps, dot.getType().getNumElements() / kWarpSize / kMaxAccumulatorRegisters);
  });
  return std::clamp<int64_t>(warps, results > kMaxResultsWithoutWarpgroup ? kWarpsPerGroup : 1,
                             kMaxWarpsForDots);
}

/// A thread with more elements than this spills them.
constexpr int64_t kMaxElementsPerThread = 64;
/// With this many, a thread has several vectors in flight and little to trade in a reduction.
constexpr int64_t kElementsPerThread = 32;
/// Several thread blocks of this size fit on a multiprocessor, so one loads while another computes.
/// A softmax of 49,153 columns on an H100 runs at 0.97 of a copy's speed, and at 0.90 with half.
constexpr int64_t kElementsPerBlock = 8192;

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
                       tile::Mapping &mapping) {
  // The more a thread holds, the fewer registers go to the rest: with 32 elements rather than 64, a
  // softmax of 50,257 columns falls from 0.95 of a copy's speed to 0.87.
  int64_t heldBytes = bytesHeldAcrossReductions(kernel);
  bool holdsOneBlock =
      !workload.hasLoop && heldBytes > 0 && heldBytes <= workload.elements * int64_t{sizeof(float)};
  unsigned warps = warpsFor(workload.elements / blocks,
                            holdsOneBlock ? kMaxElementsPerThread : kElementsPerThread);
  mapping.team = {warps, blocks};
  // With 16 registers beside the row's 64, three such thread blocks fit. The assembler would stop
  // at two, which takes 196,609 columns from 0.87 to 0.79.
  constexpr unsigned kWarpsThatFitThrice = 8;
  if (holdsOneBlock && warps == kWarpsThatFitThrice)
    mapping.residentBlocks = 3;
  kernel.emitRemark("each program is spread over ") << blocks << " thread blocks";
}

} // namespace

unsigned clusterSizeFor(Kernel kernel, const Planning &planning) {
  const Gpu &gpu = planning.options.gpu;
  Workload workload(kernel);
  if (!gpu.hasAsyncStores() || workload.seesItsThreads || planning.options.isCooperative ||
      !needsCluster(workload) || !worksOnOneRow(kernel))
    return 1;
  // More than eight is not portable, but an H100 takes it.
  unsigned most = std::min(gpu.capability == 90 ? kLargestCluster : 8, planning.facts.clusterLimit);
  return std::min<int64_t>(workload.elements / kElementsPerBlock, most);
}

unsigned warpsForRows(const Workload &workload, unsigned blocks, const Options &options) {
  if (blocks > 1)
    return warpsFor(workload.elements / blocks, kElementsPerThread);
  if (workload.hasDot || workload.seesItsThreads || options.isCooperative)
    return options.numWarps;
  // More warps slow a reduction down, but take a transposition from 0.92 of a copy to 0.97.
  int64_t most = workload.hasReduction ? kMaxElementsPerThread : kElementsPerThread;
  return std::clamp(options.numWarps, warpsFor(workload.elements, most),
                    warpsFor(workload.elements, 1));
}

void chooseMapping(Kernel kernel, Planning &planning) {
  const Options &options = planning.options;
  Workload workload(kernel);
  tile::Mapping mapping = tile::Mapping::of(kernel);
  if (options.maxRegisters)
    mapping.registerCap = options.maxRegisters;
  if (workload.hasDot)
    mapping.team = {mustStayResident(kernel, options)
                        ? options.numWarps
                        : std::max(options.numWarps, warpsForDots(kernel, options.gpu))};
  else if (unsigned blocks = clusterSizeFor(kernel, planning); blocks > 1)
    spreadOverCluster(kernel, workload, blocks, mapping);
  else if (mapping.programsPerBlock > 1)
    mapping.team = {
        warpsFor(workload.elements, kElementsPerThread / (workload.hasReduction ? 1 : 2))};
  else
    mapping.team = {warpsForRows(workload, 1, options)};
  mapping.attachTo(kernel);
}

} // namespace tilewright
