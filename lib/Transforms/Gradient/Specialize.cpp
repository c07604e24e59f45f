#include "Specialize.h"

#include "Pullbacks.h"
#include "Utils/Counting.h"
#include "tilewright/Analysis/Slice.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

void dropMasks(Kernel kernel, const std::vector<bool> &alwaysHolds) {
  // What is reduced to a maximum must round as in the forward, which has its masks.
  Slice exact(kernel, [](Value value) { return value.getDefiningOp<tile::LoadOp>() != nullptr; });
  kernel.walk([&](Operation *op) {
    if (reducesToExtreme(op))
      exact.add(op->getOperands());
  });
  SmallVector<arith::CmpIOp> comparisons;
  kernel.walk([&](arith::CmpIOp compare) { comparisons.push_back(compare); });
  for (auto [compare, holds] : llvm::zip(comparisons, alwaysHolds)) {
    LocatedBuilder builder(compare.getLoc(), compare);
    if (holds && !exact.operations().contains(compare))
      compare.replaceAllUsesWith(splatLike(builder, boolean(builder, true), compare));
  }
}

void fixIterations(Kernel kernel, ArrayRef<int64_t> iterations) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (auto [loop, count] : llvm::zip(loops, iterations)) {
    if (count == 0)
      continue;
    countFromZero(loop);
    LocatedBuilder builder(loop.getLoc(), loop);
    loop.setUpperBound(integerLike(builder, loop.getUpperBound(), count));
    IRRewriter rewriter(kernel.getContext());
    std::ignore = loop.promoteIfSingleIteration(rewriter);
  }
}

} // namespace

void specialize(Kernel kernel, const GradientRequest &request) {
  dropMasks(kernel, request.alwaysHolds);
  fixIterations(kernel, request.iterations);
}

} // namespace tilewright::gradient
