// Undoes pipelining by hand, which holds blocks in registers and hides them from the tensor cores.
//
//     x = load(p(0))                      for i in range(n):
//     for i in range(n):            ->        x = load(p(i))
//         use(x); x = load(p(i + 1))          use(x)

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Writes one expression, at the start of the body, for a value that is `first` in the first
/// iteration, and in any other what `next` was in the one before.
class Merger {
public:
  Merger(scf::ForOp loop, const Slice &slice, Kernel kernel, AffineAnalysis &affine)
      : loop(loop), kernel(kernel), affine(affine), aliases(kernel), builder(loop.getLoc(), loop) {
    Value index = loop.getInductionVar();
    beforeFirst.map(index, arith::SubIOp::create(builder, loop.getLowerBound(), loop.getStep()));
    copySlice(slice, *loop.getBody(), builder, beforeFirst);
    builder.setInsertionPointToStart(loop.getBody());
    previous.map(index, arith::SubIOp::create(builder, index, loop.getStep()));
    copySlice(slice, *loop.getBody(), builder, previous);
    isFirst = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, index, loop.getLowerBound());
  }

  /// Null if the two do not load in the same way.
  Value merge(Value first, Value next) {
    if (auto found = merged.find({first, next}); found != merged.end())
      return found->second;
    Value result = first == next || isSameIndex(first, beforeFirst.lookupOrDefault(next))
                       ? previous.lookupOrDefault(next)
                       : mergeOperations(first, next);
    if (!result && llvm::all_of(Slice(loop).add(next).operations(), isPure))
      result = arith::SelectOp::create(builder, isFirst, first, previous.lookupOrDefault(next));
    return merged[{first, next}] = result;
  }

private:
  /// Sums of 64 bits may hide a narrower one that wraps. In an address that would be a mistake.
  bool isSameIndex(Value a, Value b) {
    if (!tile::holdsPointers(a) && !tile::elementTypeOf(a).isInteger(32))
      return false;
    std::optional<AffineForm> left = affine.formOf(a);
    std::optional<AffineForm> right = affine.formOf(b);
    return left && right && left->first == right->first && left->steps == right->steps;
  }

  static bool isUniform(Value block) {
    return tile::isBlock(block) &&
           (block.getDefiningOp<tile::SplatOp>() || tile::constantOf(block));
  }

  Value mergeOperations(Value first, Value next) {
    if (isUniform(first) && isUniform(next)) {
      Value scalar = merge(scalarOf(builder, first), scalarOf(builder, next));
      return scalar ? splatLike(builder, scalar, next) : Value();
    }
    Operation *early = first.getDefiningOp();
    Operation *late = next.getDefiningOp();
    if (!early || !late)
      return {};
    // Only the loop has to ask whether there is a next iteration.
    if (isa<arith::AndIOp>(late) && llvm::none_of(early->getOperands(), isUniform))
      for (unsigned side : {0, 1})
        if (isUniform(late->getOperand(side)))
          return mergeOperands(late, side ? ValueRange{first, allOnes(first)}
                                          : ValueRange{allOnes(first), first});
    bool areAlike = early->getName() == late->getName() && late->getNumResults() == 1 &&
                    early->getAttrDictionary() == late->getAttrDictionary() &&
                    llvm::equal(early->getOperandTypes(), late->getOperandTypes()) &&
                    mayMove(early) && mayMove(late);
    return areAlike ? mergeOperands(late, early->getOperands()) : Value();
  }

  Value allOnes(Value shaped) { return integerLike(builder, shaped, -1); }

  bool mayMove(Operation *op) {
    if (auto load = dyn_cast<tile::LoadOp>(op))
      return !aliases.mayChangeIn(kernel, load.getPointer());
    return op->getNumRegions() == 0 && isMemoryEffectFree(op) && !isa<tile::InlineAsmOp>(op);
  }

  Value mergeOperands(Operation *late, ValueRange firsts) {
    SmallVector<Value> operands;
    for (auto [first, next] : llvm::zip_equal(firsts, late->getOperands()))
      if (!operands.emplace_back(merge(first, next)))
        return {};
    Operation *copy = builder.clone(*late);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  scf::ForOp loop;
  Kernel kernel;
  AffineAnalysis &affine;
  AliasAnalysis aliases;
  LocatedBuilder builder;
  /// The slice of `next` for the index before the first, and for the one before the current.
  IRMapping beforeFirst;
  IRMapping previous;
  Value isFirst;
  DenseMap<std::pair<Value, Value>, Value> merged;
};

bool unpipeline(scf::ForOp loop, BlockArgument carried, Kernel kernel) {
  if (!tile::isBlock(carried) || !loop.getTiedLoopResult(carried).use_empty())
    return false;
  OpOperand *next = loop.getTiedLoopYieldedValue(carried);
  Slice slice = Slice(loop).add(next->get());
  if (!slice.carried().empty() || llvm::none_of(slice.operations(), llvm::IsaPred<tile::LoadOp>) ||
      !llvm::all_of(slice.operations(), wouldOpBeTriviallyDead) ||
      llvm::any_of(slice.operations(), llvm::IsaPred<tile::ProductOp, LoopLikeOpInterface>))
    return false;
  // The index before the first must not wrap.
  StrideAnalysis strideInfo(kernel);
  if (!strideInfo.of(loop.getLowerBound()).isNonNegative())
    return false;
  AffineAnalysis affine(strideInfo);
  Value current =
      Merger(loop, slice, kernel, affine).merge(loop.getTiedLoopInit(carried)->get(), next->get());
  if (current) {
    remark(next->get().getDefiningOp(), "unpipelined-load")
        << "loaded in the iteration that uses it, so that the compiler can prefetch it";
    carried.replaceAllUsesWith(current);
    next->set(carried);
  }
  return true;
}

} // namespace

void unpipelineLoads(Kernel kernel, const Planning &planning) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (hasOwnDot(loop))
      loops.push_back(loop);
  });
  bool changed = false;
  for (scf::ForOp loop : loops)
    for (BlockArgument carried : loop.getRegionIterArgs())
      changed |= unpipeline(loop, carried, kernel);
  if (changed)
    simplify(kernel, planning);
}

} // namespace tilewright
