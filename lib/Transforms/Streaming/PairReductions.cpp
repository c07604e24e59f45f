// Makes one reduction of two that do not need each other, so that they share barriers and shuffles.
//
//     a = sum(x)          ->    a, b = sum(join(x, y), axis = 0)
//     b = sum(y)
//
// Each keeps its own order, and so its bits.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

bool areAlike(tile::ReduceOp first, tile::ReduceOp second) {
  Operation *a = first.getSymmetricOperation();
  Operation *b = second.getSymmetricOperation();
  return a && b && a->getName() == b->getName() && first.getAnyOrder() == second.getAnyOrder() &&
         first.getOperand(0).getType() == second.getOperand(0).getType();
}

/// The next reduction like `first` that can take it along, and the scalars made from it till there.
tile::ReduceOp findPartner(tile::ReduceOp first, llvm::SetVector<Operation *> &waiting) {
  waiting.insert(first);
  for (Operation *op = first->getNextNode(); op && !isa<LoopLikeOpInterface>(op);
       op = op->getNextNode()) {
    auto needs = [&](Operation *inner) {
      return llvm::any_of(inner->getOperands(),
                          [&](Value operand) { return waiting.contains(operand.getDefiningOp()); });
    };
    if (anyWithin(op, needs)) {
      if (!isPure(op) || op->getNumRegions() > 0 || op->hasTrait<OpTrait::IsTerminator>())
        return {};
      waiting.insert(op);
    } else if (auto second = dyn_cast<tile::ReduceOp>(op); second && areAlike(first, second)) {
      return second;
    }
  }
  return {};
}

/// A copy of the reduction, along the first axis of another source.
Value reduceLike(LocatedBuilder &builder, tile::ReduceOp model, Value source) {
  Operation *copy = builder.clone(*model);
  copy->setOperand(0, source);
  if (Shape rest = tile::shapeOf(source).subspan(1); !rest.empty())
    copy->getResult(0).setType(RankedTensorType::get({rest[0]}, tile::elementTypeOf(source)));
  return copy->getResult(0);
}

void pair(tile::ReduceOp first, tile::ReduceOp second, ArrayRef<Operation *> waiting) {
  LocatedBuilder builder(second.getLoc(), second);
  Value x = first.getOperand(0);
  Type stacked = RankedTensorType::get({tile::elementsOf(x), 2}, tile::elementTypeOf(x));
  Value joined = tile::JoinOp::create(builder, stacked, x, second.getOperand(0));
  auto [a, b] = halvesAlong(builder, reduceLike(builder, second, joined), 0);
  // Reducing a block of one element makes a scalar of it.
  first.getResult(0).replaceAllUsesWith(reduceLike(builder, second, a));
  second.getResult(0).replaceAllUsesWith(reduceLike(builder, second, b));
  for (Operation *op : waiting)
    op->moveBefore(second);
  first.erase();
  second.erase();
}

} // namespace

void pairReductions(Kernel kernel, const Planning &) {
  // Between thread blocks, each warp can send only one value.
  Team team = tile::Schedule::of(kernel).team;
  if (team.blocks > 1 || team.warps == 1 || Workload(kernel).hasDot)
    return;
  llvm::SetVector<Operation *> single;
  kernel.walk([&](tile::ReduceOp reduce) {
    Value source = reduce.getOperand(0);
    if (tile::shapeOf(source).size() == 1 && tile::elementsOf(source) >= team.threads())
      single.insert(reduce);
  });
  DenseSet<Operation *> paired;
  for (Operation *op : single) {
    if (paired.contains(op))
      continue;
    llvm::SetVector<Operation *> waiting;
    auto first = cast<tile::ReduceOp>(op);
    if (tile::ReduceOp second = findPartner(first, waiting)) {
      paired.insert(second);
      pair(first, second, waiting.getArrayRef());
    }
  }
}

} // namespace tilewright
