// Writes the launch's facts into the kernel: an argument that equals one becomes a constant, and
// the rest become attributes that the analyses read.

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void applyFacts(Kernel kernel, const Planning &planning) {
  auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  for (auto [argument, facts] : llvm::zip(kernel.getArguments(), planning.facts.arguments)) {
    unsigned number = argument.getArgNumber();
    if (facts.isOne && argument.getType().isInteger())
      argument.replaceAllUsesWith(integer(builder, argument.getType(), 1));
    if (facts.divisor > 1)
      kernel.setArgAttr(number, tile::kArgumentDivisor, builder.getI64IntegerAttr(facts.divisor));
    if (facts.isApart)
      kernel.setArgAttr(number, tile::kArgumentApart, builder.getUnitAttr());
    if (facts.isNonNegative)
      kernel.setArgAttr(number, tile::kArgumentNonNegative, builder.getUnitAttr());
    if (facts.least)
      kernel.setArgAttr(number, tile::kArgumentRange,
                        builder.getDenseI64ArrayAttr(
                            {facts.least, facts.most == kUnbounded ? INT64_MAX : facts.most}));
  }
  kernel->setAttr(tile::kHintedWarps, builder.getI64IntegerAttr(planning.options.numWarps));
  if (planning.facts.disjoint)
    kernel->setAttr(tile::kDisjointArguments, builder.getUnitAttr());
}

} // namespace tilewright
