// In a loop of dots, takes a multiple of the divisor out of a block's quotient or remainder, so
// that what is left need not be worked out again in each iteration.
//
//     n = step * 64 + arange(64)
//     n // 16, n % 16            ->    step * 4 + arange(64) // 16, arange(64) % 16

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

struct Sum {
  Value scalar;
  Value block;
};

/// The dividend as a multiple of the divisor and a block, where neither is negative.
std::optional<Sum> dividendOf(Operation *division, const StrideAnalysis &proved) {
  std::optional<int64_t> divisor = tile::integerOf(division->getOperand(1));
  auto sum = division->getOperand(0).getDefiningOp<arith::AddIOp>();
  if (!sum || !divisor || *divisor <= 0 || !proved.of(sum).isNonNegative())
    return std::nullopt;
  for (unsigned side : {0, 1})
    if (auto splat = sum->getOperand(side).getDefiningOp<tile::SplatOp>();
        splat && proved.of(splat.getSource()).divisor % *divisor == 0)
      return Sum{splat.getSource(), sum->getOperand(1 - side)};
  return std::nullopt;
}

void split(Operation *division, const Sum &dividend) {
  LocatedBuilder builder(division->getLoc(), division);
  Value divisors = division->getOperand(1);
  Value result;
  if (isa<arith::RemSIOp, arith::RemUIOp>(division)) {
    result = arith::RemUIOp::create(builder, dividend.block, divisors);
  } else {
    Value whole = arith::DivUIOp::create(builder, dividend.scalar, scalarOf(builder, divisors));
    Value rest = arith::DivUIOp::create(builder, dividend.block, divisors);
    result = arith::AddIOp::create(builder, splatLike(builder, whole, rest), rest);
  }
  division->getResult(0).replaceAllUsesWith(result);
}

} // namespace

void splitQuotients(Kernel kernel, const Planning &planning) {
  SmallVector<Operation *> divisions;
  kernel.walk([&](Operation *op) {
    if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op) &&
        tile::isBlock(op->getResult(0)) && loopAround(op) && hasOwnDot(loopAround(op)))
      divisions.push_back(op);
  });
  if (divisions.empty())
    return;
  StrideAnalysis strideInfo(kernel);
  bool changed = false;
  for (Operation *division : divisions) {
    if (std::optional<Sum> dividend = dividendOf(division, strideInfo.trusting(Trust::Proofs))) {
      split(division, *dividend);
      changed = true;
    }
  }
  if (changed)
    simplify(kernel, planning);
}

} // namespace tilewright
