#include "tilewright/Analysis/Slice.h"

#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright {

void Slice::addWithControl(Operation *op) {
  for (; !isa<func::FuncOp>(op) && needed.insert(op); op = op->getParentOp()) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      neededValues.insert_range(op->getOperands().take_front(loop.getNumControlOperands()));
    else
      neededValues.insert_range(op->getOperands());
  }
}

void Slice::add(Operation *op) {
  size_t next = neededValues.size();
  addWithControl(op);
  for (; next < neededValues.size(); ++next) {
    Value value = neededValues[next];
    Operation *owner = value.getDefiningOp();
    addWithControl(owner ? owner : value.getParentBlock()->getParentOp());
    neededValues.insert_range(inputsOf(value));
    if (auto loop = dyn_cast<scf::ForOp>(value.getParentBlock()->getParentOp());
        loop && !owner && value != loop.getInductionVar())
      neededValues.insert(loop.getTiedLoopResult(cast<BlockArgument>(value)));
  }
}

} // namespace tilewright
