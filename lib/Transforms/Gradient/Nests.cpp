#include "Nests.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

/// Gives the branch one more result: `taken` from `arm`, and `other` from the other one.
Value yieldMore(scf::IfOp branch, Block *arm, Value taken, Value other) {
  LocatedBuilder builder(branch.getLoc(), branch);
  auto types = llvm::to_vector(branch.getResultTypes());
  types.push_back(taken.getType());
  auto longer = scf::IfOp::create(builder, types, branch.getCondition(), false, false);
  for (auto [region, old] : llvm::zip(longer->getRegions(), branch->getRegions())) {
    region.takeBody(old);
    scf::IfOp::ensureTerminator(region, builder, branch.getLoc());
    Operation *yield = region.front().getTerminator();
    yield->insertOperands(yield->getNumOperands(), &region.front() == arm ? taken : other);
  }
  branch->replaceAllUsesWith(longer.getResults().drop_back());
  branch.erase();
  return longer.getResults().back();
}

Value totalFrom(Value before, Block *block, Operation *point, Value term, StringRef combiner) {
  Operation *op = block->findAncestorOpInBlock(*point);
  if (op == point) {
    OpBuilder builder(point);
    return builder
        .create(point->getLoc(), builder.getStringAttr(combiner), {before, term}, term.getType())
        ->getResult(0);
  }
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    Value carried = loop.getBody()->addArgument(term.getType(), loop.getLoc());
    Value next = totalFrom(carried, loop.getBody(), point, term, combiner);
    return carryMore(loop, before, next)->getResults().back();
  }
  auto branch = cast<scf::IfOp>(op);
  Block *arm =
      branch.thenBlock()->findAncestorOpInBlock(*point) ? branch.thenBlock() : branch.elseBlock();
  return yieldMore(branch, arm, totalFrom(before, arm, point, term, combiner), before);
}

} // namespace

Value totalOver(Block *outside, Operation *point, Value term, StringRef combiner) {
  if (point->getBlock() == outside)
    return term;
  LocatedBuilder builder(point->getLoc(), outside->findAncestorOpInBlock(*point));
  return totalFrom(zerosOf(builder, term.getType()), outside, point, term, combiner);
}

} // namespace tilewright::gradient
