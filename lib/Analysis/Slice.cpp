#include "tilewright/Analysis/Slice.h"

#include "tilewright/Analysis/Flow.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {

Slice &Slice::add(ValueRange values) {
  llvm::append_range(pending, values);
  followPending();
  return *this;
}

Slice &Slice::add(Operation *op) {
  for (; op != scope; op = op->getParentOp())
    addAlone(op);
  followPending();
  return *this;
}

SmallVector<BlockArgument> Slice::carried() const {
  return llvm::filter_to_vector(cast<scf::ForOp>(scope).getRegionIterArgs(),
                                [&](Value argument) { return computed.contains(argument); });
}

void Slice::addAlone(Operation *op) {
  if (!needed.insert(op))
    return;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    llvm::append_range(pending, op->getOperands().take_front(loop.getNumControlOperands()));
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    pending.push_back(loop.getConditionOp().getCondition());
  } else {
    llvm::append_range(pending, op->getOperands());
    if (!isa<scf::IfOp>(op))
      visitUsedValuesDefinedAbove(op->getRegions(),
                                  [&](OpOperand *use) { pending.push_back(use->get()); });
  }
}

void Slice::followPending() {
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    Operation *parent = value.getParentRegion()->getParentOp();
    if (!scope->isAncestor(parent) || computed.contains(value) || givenValues.contains(value))
      continue;
    if (isGiven && isGiven(value)) {
      givenValues.insert(value);
      continue;
    }
    computed.insert(value);
    llvm::append_range(pending, inputsOf(value));
    Operation *owner = value.getDefiningOp() ? value.getDefiningOp() : parent;
    bool isIndex = isa<scf::ForOp>(owner) && value == cast<scf::ForOp>(owner).getInductionVar();
    if (owner == scope || isIndex)
      continue;
    addAlone(owner);
    for (const Junction &junction : junctionsOf(owner))
      if (llvm::is_contained(junction.targets, value))
        llvm::append_range(pending, junction.targets);
  }
}

} // namespace tilewright
