// Has the launcher check that the grid is too small for offsets to wrap, where accesses gain by it.
//
//     i = pid * 1024 + arange(1024)
//     load(mean + i // 3136)            ->    the same, if programs <= 2^21
//
// Signed `//` and `%` group only values that are not negative. With that settled before the launch,
// the kernel needs no second way to make the access, and a thread loads `mean` once.

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr unsigned kGridBits = 31;

void limitGrid(Kernel kernel, unsigned bits) {
  kernel->setAttr(tile::kMostPrograms, Builder(kernel).getI64IntegerAttr(int64_t{1} << bits));
}

/// All that decides how the kernel's accesses are made.
std::vector<StrideInfo> accessStridesOf(Kernel kernel) {
  StrideAnalysis strideInfo(kernel);
  std::vector<StrideInfo> found;
  kernel.walk([&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if (!access || !access->mask)
      return;
    for (const StrideInfo &info : {strideInfo.of(access->pointer), strideInfo.of(access->mask)})
      found.push_back({info.steps, info.divisor, info.provisos});
  });
  return found;
}

bool dividesBlocks(Kernel kernel) {
  return anyWithin(kernel, [](Operation *op) {
    return isa<arith::DivSIOp, arith::RemSIOp, arith::DivUIOp, arith::RemUIOp, arith::ShRUIOp>(
               op) &&
           tile::isBlock(op->getResult(0));
  });
}

} // namespace

void boundPrograms(Kernel kernel, const Planning &planning) {
  // A condition that fails would take TMA away from a kernel's dots.
  if (!planning.facts.allowsConditions || !dividesBlocks(kernel) || Workload(kernel).hasDot)
    return;
  unsigned bits = planning.tuning().rows.leastGridBits;
  auto stridesWithin = [&](unsigned limit) {
    limitGrid(kernel, limit);
    return accessStridesOf(kernel);
  };
  std::vector<StrideInfo> unbounded = accessStridesOf(kernel);
  std::vector<StrideInfo> best = stridesWithin(bits);
  if (best == unbounded) {
    kernel->removeAttr(tile::kMostPrograms);
    return;
  }
  for (unsigned step = 16; step > 0; step /= 2)
    if (bits + step < kGridBits && stridesWithin(bits + step) == best)
      bits += step;
  limitGrid(kernel, bits);
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  for (int64_t axis : {0, 1, 2})
    needs.conditions.push_back({{{{Expression::Op::Grid, axis}}}, 0, int64_t{1} << bits});
  needs.attachTo(kernel);
}

} // namespace tilewright
