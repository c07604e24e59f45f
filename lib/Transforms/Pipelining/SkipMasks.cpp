// In a loop with dots, skips a `where` in each iteration in which its mask is the same for the
// whole block, as a causal mask is away from the diagonal. The corners of the block tell.
//
//     s = where(m >= n, s, -inf)    ->    if not (least m >= most n): s = where(m >= n, s, -inf)
//
// A producer skips the masks of its lookups in the same way. The rows of a page then share one.

#include "Corners.h"
#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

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
  CornerTests tests(put, kernel, strideInfo);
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
    if (Value test =
            CornerTests(select, kernel, strideInfo).everywhere(select.getCondition(), wanted)) {
      remark(select, "skipped-mask") << "skipped wherever the mask is the same for the whole block";
      skipWhere(select, wanted ? select.getTrueValue() : select.getFalseValue(), test);
    }
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
