// Folds constants, keeps uniform arithmetic scalar, merges equal operations and hoists invariant
// ones. It runs before layouts are assigned.
//
// Of upstream's canonicalisations only those of `scf` are used: `arith`'s would bring in
// operations that the frontend never writes.

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isUniform(Value block) {
  return block.getDefiningOp<tile::SplatOp>() || tile::constantOf(block);
}

/// `splat(a) + splat(b)` is `splat(a + b)`, and a rearranged splat is a splat.
struct KeepUniformScalar : RewritePattern {
  explicit KeepUniformScalar(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    bool rearranges = isa<tile::RearrangingOp>(op);
    bool computes = op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op) &&
                    !isa<tile::PromiseOp, tile::MapOp>(op);
    if (!(rearranges || computes) || op->getNumResults() != 1 || op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperands(), [](Value v) { return tile::isBlock(v) && isUniform(v); }))
      return failure();

    LocatedBuilder builder(op->getLoc(), rewriter);
    auto scalars =
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return scalarOf(builder, v); });
    Value result = op->getResult(0);
    Value scalar = scalars.front();
    if (computes) {
      Operation *copy = builder.clone(*op);
      copy->setOperands(scalars);
      scalar = copy->getResult(0);
      scalar.setType(tile::elementTypeOf(result));
    }
    rewriter.replaceOp(op, splatLike(builder, scalar, result));
    return success();
  }
};

/// `scf.if` turns into selects on its scalar condition, but later passes expect one shape.
LogicalResult splatCondition(arith::SelectOp select, PatternRewriter &rewriter) {
  if (tile::isBlock(select.getCondition()) || !tile::isBlock(select))
    return failure();
  LocatedBuilder builder(select.getLoc(), rewriter);
  Value condition = splatLike(builder, select.getCondition(), select);
  rewriter.modifyOpInPlace(select, [&] { select.getConditionMutable().assign(condition); });
  return success();
}

/// An index along an axis of one element is then uniform, and so is a test of it.
LogicalResult zeroForOneElement(tile::RangeOp range, PatternRewriter &rewriter) {
  if (tile::elementsOf(range) > 1)
    return failure();
  LocatedBuilder builder(range.getLoc(), rewriter);
  rewriter.replaceOp(range, integerLike(builder, range, 0));
  return success();
}

/// MLIR takes a loop whose constant bounds lie half the integers apart to have no iterations. An
/// empty promise hides the bound from it.
LogicalResult hideDistantBound(scf::ForOp loop, PatternRewriter &rewriter) {
  APInt lower;
  APInt upper;
  bool overflows = false;
  if (matchPattern(loop.getLowerBound(), m_ConstantInt(&lower)) &&
      matchPattern(loop.getUpperBound(), m_ConstantInt(&upper)))
    std::ignore = upper.ssub_ov(lower, overflows);
  if (!overflows)
    return failure();
  Value hidden = tile::PromiseOp::create(rewriter, loop.getLoc(), loop.getUpperBound(),
                                         tile::Promise::Multiple, ArrayRef<int64_t>{1});
  rewriter.modifyOpInPlace(loop, [&] { loop.setUpperBound(hidden); });
  return success();
}

/// `c + dot(a, b, 0)` is `dot(a, b, c)`, as long as `c` stays out of any imprecise sum.
template <typename AddOp>
LogicalResult accumulateInDot(AddOp add, PatternRewriter &rewriter) {
  for (unsigned side : {1, 0}) {
    auto dot = add->getOperand(side).template getDefiningOp<tile::DotOp>();
    if (!dot || !dot->hasOneUse() || dot->getBlock() != add->getBlock() ||
        !tile::isAllZero(dot.getAccumulator()))
      continue;
    auto merged = cast<tile::DotOp>(rewriter.clone(*dot));
    merged.getAccumulatorMutable().assign(add->getOperand(1 - side));
    if (tile::elementTypeOf(dot.getA()).isFloat(8) && !dot.getImpreciseTerms())
      merged.setImpreciseTerms(tile::shapeOf(dot.getA()).back());
    rewriter.replaceOp(add, merged);
    return success();
  }
  return failure();
}

/// A load that is only reshaped to fewer axes is a load of that shape, which a dot can then take.
LogicalResult loadInFinalShape(tile::ReshapeOp reshape, PatternRewriter &rewriter) {
  auto load = reshape.getSource().getDefiningOp<tile::LoadOp>();
  if (!load || !load->hasOneUse() || tile::shapeOf(load).size() <= tile::shapeOf(reshape).size())
    return failure();
  rewriter.setInsertionPoint(load);
  IRMapping reshaped;
  for (Value operand : load->getOperands()) {
    Type type = tile::withElementType(reshape.getType(), tile::elementTypeOf(operand));
    reshaped.map(operand, tile::ReshapeOp::create(rewriter, load.getLoc(), type, operand));
  }
  Operation *copy = rewriter.clone(*load, reshaped);
  copy->getResult(0).setType(reshape.getType());
  rewriter.replaceOp(reshape, copy);
  rewriter.eraseOp(load);
  return success();
}

/// Whether the two arms of the branch work out the same value in the same way.
bool areAlike(Value a, Value b, scf::IfOp branch, unsigned depth = 0) {
  constexpr unsigned kMaxDepth = 12;
  Operation *first = a.getDefiningOp();
  Operation *second = b.getDefiningOp();
  if (a == b || !first || !second || first->getParentOp() != branch || depth == kMaxDepth)
    return a == b;
  auto compare = [&](Value x, Value y) { return success(areAlike(x, y, branch, depth + 1)); };
  return first->getNumResults() == 1 && isPure(first) &&
         OperationEquivalence::isEquivalentTo(first, second, compare, nullptr,
                                              OperationEquivalence::IgnoreLocations);
}

/// The load, if that is all that the arm gives and does.
tile::LoadOp onlyLoadIn(Block *arm) {
  auto load = arm->getTerminator()->getOperand(0).getDefiningOp<tile::LoadOp>();
  bool isAlone = load && load->getBlock() == arm && load->hasOneUse() && !load.getIsVolatile() &&
                 llvm::all_of(arm->without_terminator(), [&](Operation &op) {
                   return &op == load || (isPure(&op) && op.getNumRegions() == 0);
                 });
  return isAlone ? load : tile::LoadOp();
}

/// `load(p, mask) if ragged else load(p)` is one load, which a dot can then take.
LogicalResult mergeLoadsOfArms(scf::IfOp branch, PatternRewriter &rewriter) {
  if (branch.getNumResults() != 1 || tile::shapeOf(branch.getResult(0)).size() < 2)
    return failure();
  tile::LoadOp masked = onlyLoadIn(branch.thenBlock());
  tile::LoadOp whole = onlyLoadIn(branch.elseBlock());
  bool isWholeFirst = masked && tile::isAllTrue(masked.getMask());
  if (isWholeFirst)
    std::swap(masked, whole);
  if (!masked || !whole || !tile::isAllTrue(whole.getMask()) ||
      masked->getAttrDictionary() != whole->getAttrDictionary() ||
      !areAlike(masked.getPointer(), whole.getPointer(), branch))
    return failure();

  Block *arm = masked->getBlock();
  rewriter.eraseOp(arm->getTerminator());
  rewriter.inlineBlockBefore(arm, branch);
  rewriter.setInsertionPoint(masked);
  LocatedBuilder builder(masked.getLoc(), rewriter);
  Value isWhole = branch.getCondition();
  if (!isWholeFirst)
    isWhole = arith::XOrIOp::create(builder, isWhole, boolean(builder, true));
  Value mask = arith::OrIOp::create(builder, masked.getMask(),
                                    splatLike(builder, isWhole, masked.getMask()));
  rewriter.modifyOpInPlace(masked, [&] { masked.getMaskMutable().assign(mask); });
  rewriter.replaceOp(branch, masked);
  return success();
}

} // namespace

void simplify(Kernel kernel, const Planning &) {
  MLIRContext *context = kernel.getContext();
  RewritePatternSet patterns(context);
  patterns.add<KeepUniformScalar>(context);
  patterns.add(splatCondition).add(loadInFinalShape).add(hideDistantBound, /*benefit=*/2);
  patterns.add(zeroForOneElement).add(mergeLoadsOfArms);
  patterns.add(accumulateInDot<arith::AddIOp>);
  if (!kernel->hasAttr(tile::kRoundingSettled))
    patterns.add(accumulateInDot<arith::AddFOp>);
  scf::ForOp::getCanonicalizationPatterns(patterns, context);
  scf::IfOp::getCanonicalizationPatterns(patterns, context);
  // Not converging within the driver's limit leaves correct code.
  (void)applyPatternsGreedily(
      kernel, std::move(patterns),
      GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
          GreedySimplifyRegionLevel::Disabled));

  kernel.walk([](LoopLikeOpInterface loop) { moveLoopInvariantCode(loop); });
  IRRewriter rewriter(context);
  DominanceInfo dominance(kernel);
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

} // namespace tilewright
