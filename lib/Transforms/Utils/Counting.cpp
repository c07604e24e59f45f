#include "Counting.h"

#include "Build.h"

using namespace mlir;

namespace tilewright {

bool hasSmallCount(scf::ForOp loop, std::optional<StrideAnalysis> &strides) {
  constexpr int64_t kSafeStep = 3;
  Value start = loop.getLowerBound();
  Value step = loop.getStep();
  if (start.getType().isInteger(64) || tile::integerOf(start).value_or(-1) >= 0 ||
      tile::integerOf(step).value_or(0) >= kSafeStep)
    return true;
  const StrideAnalysis &proved =
      (strides ? *strides : strides.emplace(loop->getParentOfType<func::FuncOp>()))
          .trusting(Trust::Proofs);
  return proved.of(start).isNonNegative() || proved.of(step).divisor >= kSafeStep;
}

void widenBounds(scf::ForOp loop) {
  LocatedBuilder builder(loop.getLoc(), loop);
  for (OpOperand &bound : loop->getOpOperands().take_front(loop.getNumControlOperands()))
    bound.set(widen(builder, bound.get()));
  Value index = loop.getInductionVar();
  Type narrow = index.getType();
  index.setType(builder.getI64Type());
  builder.setInsertionPointToStart(loop.getBody());
  auto truncated = arith::TruncIOp::create(builder, narrow, index);
  index.replaceAllUsesExcept(truncated, truncated);
}

void countFromZero(scf::ForOp loop) {
  LocatedBuilder builder(loop.getLoc(), loop);
  Value start = loop.getLowerBound();
  Value step = loop.getStep();
  Value zero = integer(builder, start.getType(), 0);
  Value one = integer(builder, start.getType(), 1);
  if (matchPattern(start, m_Zero()) && matchPattern(step, m_One()))
    return;

  Value last = arith::SubIOp::create(
      builder, arith::SubIOp::create(builder, loop.getUpperBound(), start), one);
  Value count = arith::AddIOp::create(builder, arith::DivUIOp::create(builder, last, step), one);
  Value trips = arith::SelectOp::create(builder, runsOnce(builder, loop), count, zero);
  loop.setLowerBound(zero);
  loop.setUpperBound(trips);
  loop.setStep(one);

  builder.setInsertionPointToStart(loop.getBody());
  auto distance = arith::MulIOp::create(builder, loop.getInductionVar(), step);
  loop.getInductionVar().replaceAllUsesExcept(arith::AddIOp::create(builder, start, distance),
                                              distance);
}

} // namespace tilewright
