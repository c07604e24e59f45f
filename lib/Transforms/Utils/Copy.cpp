#include "Copy.h"

using namespace mlir;

namespace tilewright {
namespace {

bool needsCopy(const Slice &slice, Operation *op, const IRMapping &copies) {
  return slice.operations().contains(op) &&
         (op->getNumResults() == 0 || !copies.contains(op->getResult(0)));
}

class Copier {
public:
  Copier(const Slice &slice, OpBuilder &builder, IRMapping &copies)
      : slice(slice), builder(builder), copies(copies) {}

  void copy(Block &block) {
    // The copies may go into the same block.
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (!needsCopy(slice, op, copies))
        continue;
      if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
        copyControl(op);
      else
        builder.clone(*op, copies);
    }
  }

private:
  /// Those of `values` that stand in the place of one of `targets` which the slice has.
  SmallVector<Value> neededOf(ValueRange values, ValueRange targets) const {
    SmallVector<Value> needed(values.drop_back(targets.size()));
    for (auto [value, target] : llvm::zip_equal(values.take_back(targets.size()), targets))
      if (slice.values().contains(target))
        needed.push_back(value);
    return needed;
  }

  SmallVector<Value> copiesOf(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return copies.lookupOrDefault(value); });
  }

  void copyControl(Operation *op) {
    auto loop = dyn_cast<LoopLikeOpInterface>(op);
    ValueRange carried = loop ? ValueRange(loop.getRegionIterArgs()) : ValueRange();
    SmallVector<Value> results = neededOf(op->getResults(), op->getResults());
    OperationState state(op->getLoc(), op->getName(),
                         copiesOf(neededOf(op->getOperands(), carried)),
                         ValueRange(results).getTypes(), op->getAttrs());
    for (Region &region : op->getRegions()) {
      Region *copied = state.addRegion();
      if (region.empty())
        continue;
      OpBuilder::InsertionGuard guard(builder);
      Block *block = builder.createBlock(copied);
      ValueRange arguments = region.getArguments();
      for (Value argument : neededOf(arguments, isa<scf::ForOp>(op) ? carried : arguments))
        copies.map(argument, block->addArgument(argument.getType(), argument.getLoc()));
      copy(region.front());
      Operation *end = region.front().getTerminator();
      ValueRange targets = loop && isa<scf::YieldOp>(end) ? carried : ValueRange(op->getResults());
      builder.create(end->getLoc(), end->getName().getIdentifier(),
                     copiesOf(neededOf(end->getOperands(), targets)));
    }
    copies.map(results, builder.create(state)->getResults());
  }

  const Slice &slice;
  OpBuilder &builder;
  IRMapping &copies;
};

SmallVector<Operation *> operationsIn(Operation *scope) {
  SmallVector<Operation *> operations;
  scope->walk<WalkOrder::PreOrder>([&](Operation *op) { operations.push_back(op); });
  return operations;
}

} // namespace

void copySlice(const Slice &slice, Block &block, OpBuilder &builder, IRMapping &copies) {
  Copier(slice, builder, copies).copy(block);
}

void copyFlat(const Slice &slice, Operation *scope, OpBuilder &builder, IRMapping &copies) {
  for (Operation *op : operationsIn(scope))
    if (needsCopy(slice, op, copies))
      builder.clone(*op, copies);
}

void copyBeside(const Slice &slice, Operation *scope, IRMapping &copies) {
  for (Operation *op : operationsIn(scope))
    if (needsCopy(slice, op, copies))
      OpBuilder(op).clone(*op, copies);
}

void copyFirstElements(const Slice &slice, Operation *scope, LocatedBuilder &builder,
                       IRMapping &copies) {
  for (Operation *op : operationsIn(scope)) {
    if (auto loop = dyn_cast<scf::ForOp>(op);
        loop && slice.values().contains(loop.getInductionVar()))
      copies.map(loop.getInductionVar(), copies.lookupOrDefault(loop.getLowerBound()));
    if (!needsCopy(slice, op, copies))
      continue;
    Value result = op->getResult(0);
    if (isa<tile::RangeOp>(op))
      copies.map(result, integer(builder, builder.getI32Type(), 0));
    else if (isa<tile::SplatOp, tile::RearrangingOp, tile::PromiseOp>(op))
      copies.map(result, copies.lookupOrDefault(op->getOperand(0)));
    else if (tile::constantOf(result))
      copies.map(result, scalarOf(builder, result));
    else
      for (Value element : builder.clone(*op, copies)->getResults())
        element.setType(tile::elementTypeOf(element));
  }
}

SmallVector<Value> copyBlock(OpBuilder &builder, Block &block, ValueRange arguments) {
  IRMapping copies;
  copies.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    builder.clone(op, copies);
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return copies.lookupOrDefault(value); });
}

bool isPlainArithmetic(const Slice &slice) {
  return llvm::all_of(slice.operations(), [](Operation *op) {
    return op->getNumRegions() == 0 && isMemoryEffectFree(op);
  });
}

Slice neededIn(Block &block) {
  Slice slice(block.getParentOp());
  block.walk([&](Operation *op) {
    if (op->getNumRegions() == 0 && !op->hasTrait<OpTrait::IsTerminator>() &&
        !wouldOpBeTriviallyDead(op))
      slice.add(op);
  });
  return slice;
}

void keepOnlyWhatIsNeeded(Block &block) {
  Slice slice = neededIn(block);
  auto originals = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  OpBuilder builder(block.getTerminator());
  IRMapping copies;
  copySlice(slice, block, builder, copies);
  for (Operation *op : llvm::reverse(originals))
    op->erase();
}

} // namespace tilewright
