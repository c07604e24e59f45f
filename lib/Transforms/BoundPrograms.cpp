// Has the launcher check that the grid is too small for offsets to wrap, where accesses gain by it.
//
//     i = pid * 1024 + arange(1024)
//     load(mean + i // 3136)            ->    the same, if programs <= 2^21
//
// Signed `//` and `%` group only values that are not negative. With that settled before the launch,
// the kernel needs no second way to make the access, and a thread loads `mean` once.

#include "tilewright/Analysis/Aliasing.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Patterns.h"
#include "tilewright/Analysis/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Many launches would fail a lower limit.
constexpr unsigned kLeastGridBits = 14;
constexpr unsigned kGridBits = 31;

void limitGrid(Kernel kernel, unsigned bits) {
  kernel->setAttr(tile::kMostPrograms, Builder(kernel).getI64IntegerAttr(int64_t{1} << bits));
}

/// All that decides how the kernel's accesses are made.
std::vector<Pattern> accessPatternsOf(Kernel kernel) {
  PatternAnalysis patterns(kernel);
  std::vector<Pattern> found;
  kernel.walk([&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if (!access || !access->mask)
      return;
    for (const Pattern &pattern : {patterns.of(access->pointer), patterns.of(access->mask)})
      found.push_back({pattern.steps, pattern.divisor, pattern.provisos});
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

void boundPrograms(Kernel kernel, Planning &planning) {
  // A condition that fails would take TMA away from a kernel's dots.
  if (!planning.facts.allowsConditions || !dividesBlocks(kernel) || Workload(kernel).hasDot)
    return;
  auto patternsWithin = [&](unsigned bits) {
    limitGrid(kernel, bits);
    return accessPatternsOf(kernel);
  };
  std::vector<Pattern> unbounded = accessPatternsOf(kernel);
  std::vector<Pattern> best = patternsWithin(kLeastGridBits);
  if (best == unbounded) {
    kernel->removeAttr(tile::kMostPrograms);
    return;
  }
  unsigned bits = kLeastGridBits;
  for (unsigned step = 16; step > 0; step /= 2)
    if (bits + step < kGridBits && patternsWithin(bits + step) == best)
      bits += step;
  limitGrid(kernel, bits);
  for (int64_t axis : {0, 1, 2})
    planning.plan.conditions.push_back({{{{Expression::Op::Grid, axis}}}, 0, int64_t{1} << bits});
}

} // namespace tilewright
