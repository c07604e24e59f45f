// In a loop of dots, loads each element once where neighbours along an axis are the same one, as
// with packed weights, the scales of groups and the numbers of pages.
//
//     load(p + k[:, None] // 8 * s + n)    ->    repeat(load(sample(p + k[:, None] // 8 * s + n)))
//
// The smaller block takes less of a ring, and its rows may be contiguous where the larger's are
// not.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Reach.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A dot reads such a block where it lands in shared memory, so it must land whole.
bool isOperandOfDot(Value block) {
  return llvm::any_of(block.getUsers(), [](Operation *user) {
    return isa<tile::DotOp>(user) ||
           (isa<tile::TransposeOp>(user) && isOperandOfDot(user->getResult(0)));
  });
}

SmallVector<int64_t> distinctShapeOf(Value block, uint32_t repeatingBits) {
  Shape shape = tile::shapeOf(block);
  SmallVector<int64_t> distinct(shape.begin(), shape.end());
  for (auto [axis, size] : llvm::enumerate(distinct))
    while (size > 1 && (repeatingBits & along(shape, axis, shape[axis] / size)))
      size /= 2;
  return distinct;
}

/// The bits along which the mask only ends, at an edge past which no element is ever used. Those
/// elements may as well be what their neighbour before the edge is.
uint32_t bitsMaskedInVain(tile::LoadOp load, AffineAnalysis &affine) {
  MaskForm form = affine.maskFormOf(load.getMask());
  Shape shape = tile::shapeOf(load);
  uint32_t inVain = 0;
  uint32_t needed = 0;
  for (const Bound &bound : form.bounds) {
    bool mayWrap =
        llvm::any_of(bound.spans, [](const Span &span) { return span.below || span.above; });
    Polynomial end = bound.end.value_or(bound.limit);
    bool isInVain =
        bound.isUpper && !mayWrap &&
        reachesNoResult(load, bound.axis, {end - bound.limit, shape[bound.axis], end, bound.spans},
                        affine);
    (isInVain ? inVain : needed) |= axisMask(shape, bound.axis);
  }
  return form.isComplete ? inVain & ~needed : 0;
}

/// Undoes a `sample` of a block that has the same element throughout each step.
Value repeated(LocatedBuilder &builder, Value distinct, RankedTensorType type) {
  SmallVector<int64_t> once;
  SmallVector<int64_t> often;
  for (auto [kept, size] : llvm::zip_equal(tile::shapeOf(distinct), type.getShape())) {
    once.append({kept, 1});
    often.append({kept, size / kept});
  }
  Value all =
      tile::BroadcastOp::create(builder, type.clone(often), reshaped(builder, distinct, once));
  return reshaped(builder, all, type.getShape());
}

void share(tile::LoadOp load, ArrayRef<int64_t> distinct) {
  LocatedBuilder builder(load.getLoc(), load);
  auto sampled = [&](Value formula) {
    Type type = cast<RankedTensorType>(formula.getType()).clone(distinct);
    return builder.createOrFold<tile::SampleOp>(type, formula);
  };
  auto operands = llvm::map_to_vector(load->getOperands(), sampled);
  auto type = cast<RankedTensorType>(load.getType());
  Operation *smaller = builder.clone(*load);
  smaller->setOperands(operands);
  smaller->getResult(0).setType(type.clone(distinct));
  remark(load, "shared-repeats") << "its elements repeat, so only "
                                 << tile::elementsOf(smaller->getResult(0)) << " of "
                                 << type.getNumElements() << " are loaded";
  load.replaceAllUsesWith(repeated(builder, smaller->getResult(0), type));
  load.erase();
}

} // namespace

void shareRepeats(Kernel kernel, const Planning &) {
  SmallVector<tile::LoadOp> loads;
  FormulaAnalysis formulas;
  kernel.walk([&](tile::LoadOp load) {
    Operation *loop = loopAround(load);
    if (loop && hasOwnDot(loop) && tile::isBlock(load) && !isOperandOfDot(load) &&
        llvm::all_of(load->getOperands(), [&](Value each) { return formulas.contains(each); }))
      loads.push_back(load);
  });
  if (loads.empty())
    return;
  StrideAnalysis strideInfo(kernel);
  const StrideAnalysis &proved = strideInfo.trusting(Trust::Proofs);
  AffineAnalysis affine(proved);
  // All are decided first, as the analyses know nothing of the operations that replace a load.
  auto shapes = llvm::map_to_vector(loads, [&](tile::LoadOp load) {
    auto constantIn = [&](Value operand) { return proved.of(operand).constantBits(); };
    uint32_t repeating = constantIn(load.getPointer()) & constantIn(load.getOther());
    if (repeating & ~constantIn(load.getMask()))
      repeating &= constantIn(load.getMask()) | bitsMaskedInVain(load, affine);
    return distinctShapeOf(load, load.getIsVolatile() ? 0 : repeating);
  });
  for (auto [load, distinct] : llvm::zip_equal(loads, shapes))
    if (!llvm::equal(distinct, tile::shapeOf(load)))
      share(load, distinct);
}

} // namespace tilewright
