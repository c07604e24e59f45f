// In a loop with dots, skips a `where` in each iteration in which its mask is the same for the
// whole block, as a causal mask is away from the diagonal. The corners of the block tell.
//
//     s = where(m >= n, s, -inf)    ->    if not (least m >= most n): s = where(m >= n, s, -inf)
//
// A producer skips the masks of its lookups in the same way. The rows of a page then share one.

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

using enum arith::CmpIPredicate;

class Tests {
public:
  Tests(Operation *user, Kernel kernel, const StrideAnalysis &strideInfo)
      : kernel(kernel), known(strideInfo.trusting(Trust::Proofs)), builder(user->getLoc(), user) {}

  /// A scalar that is true only if every element of the mask is `wanted`. Null if there is none.
  Value everywhere(Value mask, bool wanted) {
    if (auto found = tests.find({mask, wanted}); found != tests.end())
      return found->second;
    Value test = build(mask, wanted);
    return tests[{mask, wanted}] = test;
  }

private:
  Value build(Value mask, bool wanted) {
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

  Value holdsAtCorners(arith::CmpIPredicate predicate, Value left, Value right) {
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

  /// The largest or least element, provided that no element wraps, which is added to `isExact`.
  Value extremeOf(Value block, bool largest, Value &isExact) {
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

  Kernel kernel;
  const StrideAnalysis &known;
  LocatedBuilder builder;
  IRMapping firsts;
  DenseMap<std::pair<Value, unsigned>, Value> tests;
};

/// Whether the `where` usually takes its first arm: it fills in a constant, or adds a penalty.
std::optional<bool> usualArmOf(arith::SelectOp select) {
  bool isFirstConstant = static_cast<bool>(tile::constantOf(select.getTrueValue()));
  bool isSecondConstant = static_cast<bool>(tile::constantOf(select.getFalseValue()));
  if (isFirstConstant && isSecondConstant)
    return tile::isAllZero(select.getTrueValue());
  return isFirstConstant || isSecondConstant ? std::optional(isSecondConstant) : std::nullopt;
}

void skipWhere(arith::SelectOp select, Value usual, Value isUsual) {
  // A penalty is added within the branch, so that no block of them has to leave it.
  Operation *last = select;
  if (Operation *user = *select->user_begin(); tile::constantOf(usual) && select->hasOneUse() &&
                                               user->getBlock() == select->getBlock() &&
                                               isa<arith::AddFOp, arith::SubFOp, math::FmaOp>(user))
    last = user;
  LocatedBuilder builder(select.getLoc(), last);
  auto branch = scf::IfOp::create(builder, select.getType(), isUsual, /*withElseRegion=*/true);
  last->replaceAllUsesWith(branch);
  for (Block *arm : {branch.thenBlock(), branch.elseBlock()}) {
    builder.setInsertionPointToStart(arm);
    IRMapping copies;
    if (arm == branch.thenBlock())
      copies.map(select.getResult(), usual);
    else
      builder.clone(*select, copies);
    if (last != select)
      builder.clone(*last, copies);
    scf::YieldOp::create(builder, copies.lookup(last->getResult(0)));
  }
}

void skipMasksOfLookups(tile::PutOp put, Kernel kernel, const StrideAnalysis &strideInfo) {
  auto formulasOf = [&](ValueRange blocks) {
    return Slice(kernel, std::not_fn(tile::isBlock)).add(blocks);
  };
  Slice slice = formulasOf({put.getPointer(), put.getMask()});
  Tests tests(put, kernel, strideInfo);
  LocatedBuilder builder(put.getLoc(), put);
  Value isWhole;
  IRMapping copies;
  for (Operation *op : slice.operations()) {
    auto lookup = dyn_cast<tile::LookupOp>(op);
    if (!lookup || tile::isAllTrue(lookup.getMask()) ||
        !(strideInfo.of(lookup.getPointer()).constantBits() &
          ~strideInfo.of(lookup).constantBits()))
      continue;
    if (Value test = tests.everywhere(lookup.getMask(), true)) {
      isWhole = isWhole ? arith::AndIOp::create(builder, isWhole, test) : test;
      copies.map(lookup.getMask(), integerLike(builder, lookup.getMask(), 1));
    }
  }
  if (!isWhole)
    return;
  auto branch = scf::IfOp::create(builder, isWhole, /*withElseRegion=*/true);
  builder.setInsertionPointToStart(branch.thenBlock());
  copyFlat(slice, kernel, builder, copies);
  builder.clone(*put, copies);
  put->moveBefore(branch.elseYield());
}

} // namespace

void skipMasks(Kernel kernel, const Planning &planning) {
  int64_t least =
      planning.tuning().dots.leastMaskedElements * tile::Schedule::of(kernel).team.threads();
  FormulaAnalysis formulas;
  SmallVector<arith::SelectOp> selects;
  kernel.walk([&](arith::SelectOp select) {
    if (tile::elementsOf(select) >= least && isa<FloatType>(tile::elementTypeOf(select)) &&
        !select->use_empty() && formulas.contains(select.getCondition()) && usualArmOf(select) &&
        anyWithin(select->getParentOp(), llvm::IsaPred<tile::MmaOp>) &&
        !isa<Kernel>(select->getParentOp()))
      selects.push_back(select);
  });
  SmallVector<tile::PutOp> puts;
  if (anyWithin(kernel, llvm::IsaPred<tile::LookupOp>))
    kernel.walk([&](tile::PutOp put) { puts.push_back(put); });
  if (selects.empty() && puts.empty())
    return;
  StrideAnalysis strideInfo(kernel);
  for (tile::PutOp put : puts)
    skipMasksOfLookups(put, kernel, strideInfo);
  for (arith::SelectOp select : selects) {
    bool wanted = usualArmOf(select).value_or(true);
    if (Value test = Tests(select, kernel, strideInfo).everywhere(select.getCondition(), wanted)) {
      remark(select, "skipped-mask") << "skipped wherever the mask is the same for the whole block";
      skipWhere(select, wanted ? select.getTrueValue() : select.getFalseValue(), test);
    }
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
