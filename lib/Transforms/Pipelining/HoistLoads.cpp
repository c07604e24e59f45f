// Starts the loads of small vectors, such as scales and gates, before the dots or the reductions
// whose results they are for, so that those hide the wait.
//
//     for i in range(n): acc = mma(...)          gates = load(p)
//     acc *= load(p)                       ->    for i in range(n): acc = mma(...)
//                                                acc *= gates

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Moves the loads of vectors that follow a dot, such as its scales, ahead of the wait for it.
void startLoadsUnder(tile::MmaOp mma) {
  Operation *last = mma;
  for (Operation *op = mma->getNextNode(), *next = nullptr; op; op = next) {
    next = op->getNextNode();
    auto load = dyn_cast<tile::LoadOp>(op);
    if (load ? load.getIsVolatile() : !isa<tile::ReleaseOp>(op) && !isMemoryEffectFree(op))
      return;
    if (!load || tile::shapeOf(load).size() > 1)
      continue;
    auto isLate = [&](Value value) {
      Operation *definition = value.getDefiningOp();
      return definition && definition->getBlock() == mma->getBlock() &&
             last->isBeforeInBlock(definition);
    };
    auto isInReach = [&](Value value) {
      return !isLate(value) || (value.getDefiningOp<tile::ConvertOp>() &&
                                !tile::hasLayout(value.getDefiningOp()->getOperand(0)) &&
                                !isLate(value.getDefiningOp()->getOperand(0)));
    };
    if (!llvm::all_of(load->getOperands(), isInReach))
      continue;
    for (Value operand : load->getOperands()) {
      if (isLate(operand)) {
        operand.getDefiningOp()->moveAfter(last);
        last = operand.getDefiningOp();
      }
    }
    load->moveAfter(last);
    last = load;
  }
}

/// What the load needs of the operations from `anchor` on, itself last, if all may come before it.
SmallVector<Operation *> movableWith(tile::LoadOp load, Operation *anchor, AliasAnalysis &aliases) {
  Kernel kernel = anchor->getParentOfType<Kernel>();
  Slice slice(kernel, [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != anchor->getBlock() || op->isBeforeInBlock(anchor);
  });
  slice.add(load.getResult());
  SmallVector<Operation *> needed;
  for (Operation &op : llvm::make_range(anchor->getIterator(), std::next(load->getIterator()))) {
    if (!slice.operations().contains(&op))
      continue;
    auto read = dyn_cast<tile::LoadOp>(op);
    if (read ? read.getIsVolatile() || aliases.mayChangeIn(kernel, read.getPointer())
             : !isPure(&op) || op.getNumRegions() > 0)
      return {};
    needed.push_back(&op);
  }
  return needed;
}

/// What they load stays in registers until it is used.
void startLoadsBefore(Operation *anchor, int64_t room, AliasAnalysis &aliases) {
  for (tile::LoadOp load : llvm::to_vector(anchor->getBlock()->getOps<tile::LoadOp>())) {
    if (load->isBeforeInBlock(anchor) || tile::shapeOf(load).size() != 1)
      continue;
    int64_t bytes = int64_t{tile::layoutOf(load).numRegisters()} * tile::elementBytesOf(load);
    if (bytes > room)
      continue;
    SmallVector<Operation *> moved = movableWith(load, anchor, aliases);
    if (moved.empty() || moved.front() == anchor)
      continue;
    room -= bytes;
    load->setAttr(tile::kHoisted, UnitAttr::get(load.getContext()));
    for (Operation *op : moved)
      op->moveBefore(anchor);
  }
}

/// What follows the last load before the kernel's first reduction, or null.
Operation *afterLoadsOfRow(Kernel kernel) {
  Operation *anchor = nullptr;
  for (Operation &op : kernel.front()) {
    if (isa<tile::ReduceOp>(op))
      return anchor;
    if (isa<tile::LoadOp>(op) && tile::isBlock(op.getResult(0)))
      anchor = op.getNextNode();
  }
  return nullptr;
}

} // namespace

void hoistLoads(Kernel kernel, const Planning &planning) {
  llvm::SetVector<Operation *> loops;
  SmallVector<tile::MmaOp> dots;
  kernel.walk([&](tile::MmaOp mma) {
    if (mma.getUnit() == tile::Unit::Warpgroup)
      dots.push_back(mma);
  });
  for (tile::MmaOp mma : dots) {
    startLoadsUnder(mma);
    loops.insert(mma->getParentOp());
  }
  AliasAnalysis aliases(kernel);
  int64_t room = planning.tuning().pipelines.mostSideBytesLoadedAhead;
  for (Operation *loop : loops)
    if (isa<scf::ForOp>(loop) && tile::Schedule::of(kernel).hasProducer)
      startLoadsBefore(loop, room / 2, aliases);
  if (Operation *anchor = afterLoadsOfRow(kernel))
    startLoadsBefore(anchor, room, aliases);
}

} // namespace tilewright
