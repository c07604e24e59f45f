#include "RowLengths.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Support/Facts.h"

#include <set>

using namespace mlir;

namespace tilewright {
namespace {

class Thresholds {
public:
  explicit Thresholds(func::FuncOp kernel)
      : found(kernel.getNumArguments()), strideInfo(kernel), affine(strideInfo) {}

  /// For one of several loops over a row: whether it runs only once, and how much it reads.
  void addLoopOf(tile::LoadOp load, const Tuning &tuning) {
    int64_t elements = tile::elementsOf(load);
    if (std::optional<ShortLoop> loop = ShortLoop::of(loopAround(load), affine)) {
      found[loop->argument].insert(loop->most);
      addEighths(loop->argument, loop->most, tuning);
    }
    std::optional<unsigned> argument =
        lengthArgumentOf(loopAround(load), load.getMask(), elements, affine);
    for (int64_t bytes = tuning.caches.leastRowBytes;
         argument && bytes <= tuning.caches.mostRowBytes; bytes *= 2)
      if (int64_t length = bytes / tile::elementBytesOf(load); length > elements)
        found[*argument].insert(length);
  }

  void addMaskOf(tile::LoadOp load, const Tuning &tuning) {
    for (const Bound &bound : affine.maskFormOf(load.getMask()).bounds)
      if (std::optional<unsigned> argument = lengthArgumentOf(bound.limit, affine))
        addEighths(*argument, tile::shapeOf(load)[bound.axis], tuning);
  }

  std::vector<std::vector<unsigned>> lists() const {
    std::vector<std::vector<unsigned>> all;
    for (const std::set<unsigned> &each : found)
      all.emplace_back(each.begin(),
                       std::next(each.begin(), std::min<size_t>(each.size(), kMaxThresholds)));
    return all;
  }

private:
  /// A block is usually the next power of two, so the row ends in its upper half.
  void addEighths(unsigned argument, int64_t size, const Tuning &tuning) {
    constexpr int64_t kParts = 8;
    for (int64_t part = kParts / 2; part < kParts && size >= tuning.rows.leastTrimmedElements;
         ++part)
      found[argument].insert(size / kParts * part);
  }

  std::vector<std::set<unsigned>> found;
  StrideAnalysis strideInfo;
  AffineAnalysis affine;
};

} // namespace

std::vector<std::vector<unsigned>> thresholdsOfLengths(func::FuncOp kernel,
                                                       AliasAnalysis &aliases) {
  Workload workload(kernel);
  if (workload.hasDot || !(workload.hasLoop || workload.hasReduction))
    return {};
  SmallVector<tile::LoadOp> loads;
  SmallVector<SmallVector<tile::LoadOp>> inLoops(kernel.getNumArguments());
  kernel.walk([&](tile::LoadOp load) {
    if (!tile::isBlock(load))
      return;
    loads.push_back(load);
    if (Roots roots = aliases.rootsOf(load.getPointer());
        loopAround(load) && roots.arguments.count() == 1)
      inLoops[roots.arguments.find_first()].push_back(load);
  });
  llvm::erase_if(inLoops, [](const auto &passes) {
    return llvm::all_equal(llvm::map_range(passes, loopAround));
  });

  Thresholds thresholds(kernel);
  for (const Tuning *tuning : allTunings()) {
    for (const auto &passes : inLoops)
      for (tile::LoadOp load : passes)
        thresholds.addLoopOf(load, *tuning);
    for (tile::LoadOp load : loads)
      if (workload.hasReduction && tile::elementsOf(load) >= tuning->rows.leastTrimmedElements)
        thresholds.addMaskOf(load, *tuning);
  }
  return thresholds.lists();
}

} // namespace tilewright
