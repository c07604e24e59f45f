#include "RowLoops.h"

#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The elements of a block that each thread holds, less those that are sure to be masked off.
int64_t elementsPerThread(tile::LoadOp load, unsigned threads, const Facts &facts,
                          const StrideAnalysis &strideInfo) {
  AffineAnalysis affine(strideInfo);
  int64_t elements = tile::elementsOf(load);
  for (const Bound &bound : affine.maskFormOf(load.getMask()).bounds)
    if (std::optional<unsigned> length = lengthArgumentOf(bound.limit, affine);
        length && bound.isUpper && facts.arguments[*length].least)
      elements = std::min<int64_t>(elements, facts.arguments[*length].most);
  int64_t vector =
      std::clamp<int64_t>(tile::elementsOf(load) / threads, 1,
                          Access(load.getPointer(), load.getMask(), strideInfo).vector().length());
  return llvm::divideCeilSigned(elements, vector * threads) * vector;
}

/// About how many each thread needs: for what the loop keeps, what it loads, and half a block more.
int64_t registersFor(scf::ForOp loop, unsigned threads, const Planning &planning) {
  StrideAnalysis strideInfo(loop->getParentOfType<Kernel>());
  FormulaAnalysis formulas;
  SetVector<Value> kept(loop.getRegionIterArgs().begin(), loop.getRegionIterArgs().end());
  getUsedValuesDefinedAbove(loop.getRegion(), loop.getRegion(), kept);
  int64_t blocks = llvm::count_if(
      kept, [&](Value each) { return tile::isBlock(each) && !formulas.contains(each); });
  int64_t most = 0;
  int64_t loaded = 0;
  loop.walk([&](tile::LoadOp load) {
    int64_t own =
        tile::isBlock(load) ? elementsPerThread(load, threads, planning.facts, strideInfo) : 0;
    most = std::max(most, own);
    loaded += own;
  });
  return blocks * most + loaded + most / 2 + planning.tuning().rows.registersBesideBlocks;
}

} // namespace

void narrowTeamOfRowLoop(Kernel kernel, const Planning &planning, tile::Schedule &schedule) {
  auto loop = dyn_cast_or_null<scf::ForOp>(loopOverRows(kernel));
  if (!loop || !planning.facts.isCrowded || planning.options.maxRegisters ||
      schedule.team.warps == 1 || mustStayResident(kernel, planning.options))
    return;
  auto room = [](unsigned threads) {
    return std::min(kRegistersPerMultiprocessor / kCrowdingProgramsOfRows / threads,
                    kMaxRegistersPerThread);
  };
  unsigned threads = schedule.team.threads();
  if (registersFor(loop, threads, planning) <= room(threads) ||
      registersFor(loop, threads / 2, planning) > room(threads / 2))
    return;
  remark(kernel, "fewer-warps") << "with " << schedule.team.warps / 2 << " of its "
                                << schedule.team.warps
                                << " warps each, more of the programs run at once";
  schedule.team.warps /= 2;
  schedule.registerCap = room(threads / 2);
}

} // namespace tilewright
