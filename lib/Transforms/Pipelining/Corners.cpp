#include "Corners.h"

#include "Utils/Copy.h"
#include "tilewright/Analysis/Index/IndexChains.h"

using namespace mlir;

namespace tilewright {

using enum arith::CmpIPredicate;

Value CornerTests::everywhere(Value mask, bool wanted) {
  if (auto found = tests.find({mask, wanted}); found != tests.end())
    return found->second;
  Value test = build(mask, wanted);
  return tests[{mask, wanted}] = test;
}

Value CornerTests::build(Value mask, bool wanted) {
  if (Value scalar = scalarOf(builder, mask))
    return builder.createOrFold<arith::XOrIOp>(scalar, boolean(builder, !wanted));
  Operation *op = mask.getDefiningOp();
  if (isa<tile::RearrangingOp>(op))
    return everywhere(op->getOperand(0), wanted);
  if (isa<arith::XOrIOp>(op) && tile::isAllTrue(op->getOperand(1)))
    return everywhere(op->getOperand(0), !wanted);
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return holdsAtCorners(wanted ? compare.getPredicate()
                                 : arith::invertPredicate(compare.getPredicate()),
                          compare.getLhs(), compare.getRhs());
  if (!isa<arith::AndIOp, arith::OrIOp>(op))
    return {};
  Value a = everywhere(op->getOperand(0), wanted);
  Value b = everywhere(op->getOperand(1), wanted);
  if (isa<arith::AndIOp>(op) == wanted)
    return a && b ? arith::AndIOp::create(builder, a, b) : Value();
  return a && b ? arith::OrIOp::create(builder, a, b) : (a ? a : b);
}

Value CornerTests::holdsAtCorners(arith::CmpIPredicate predicate, Value left, Value right) {
  if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
    return {};
  bool leftIsLess = predicate == slt || predicate == sle;
  Value isExact = boolean(builder, true);
  Value a = extremeOf(left, /*largest=*/leftIsLess, isExact);
  Value b = extremeOf(right, /*largest=*/!leftIsLess, isExact);
  if (!a || !b)
    return {};
  return builder.createOrFold<arith::AndIOp>(arith::CmpIOp::create(builder, predicate, a, b),
                                             isExact);
}

Value CornerTests::extremeOf(Value block, bool largest, Value &isExact) {
  constexpr unsigned kMostStepBits = 24;
  StrideInfo info = known.of(block);
  if (info.pastSeam || info.presumed || !mayBeIndex(block))
    return {};
  int64_t below = 0;
  int64_t above = 0;
  for (std::optional<int64_t> step : info.steps) {
    if (!step || !llvm::isInt<kMostStepBits>(*step))
      return {};
    (*step < 0 ? below : above) += *step;
  }
  Slice formula = Slice(kernel, std::not_fn(tile::isBlock)).add(block);
  if (llvm::any_of(formula.operations(), llvm::IsaPred<tile::LookupOp, tile::WrapNegativeOp>))
    return {};
  copyFirstElements(formula, kernel, builder, firsts);
  auto moved = [&](int64_t distance) {
    Value first = firsts.lookup(block);
    return builder.createOrFold<arith::AddIOp>(first, integerLike(builder, first, distance));
  };
  Value least = moved(below);
  Value most = moved(above);
  isExact = builder.createOrFold<arith::AndIOp>(
      builder.createOrFold<arith::CmpIOp>(sle, least, most), isExact);
  return largest ? most : least;
}

} // namespace tilewright
