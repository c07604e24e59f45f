// Starts the loads of small vectors, such as scales and gates, before the dots whose results they
// are for, so that the dots hide the wait.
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

/// What the load needs of the operations after `loop`, itself last, if all may come before it.
SmallVector<Operation *> movableWith(tile::LoadOp load, scf::ForOp loop, AliasAnalysis &aliases) {
  Kernel kernel = loop->getParentOfType<Kernel>();
  Slice slice(kernel, [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != loop->getBlock() || op->isBeforeInBlock(loop);
  });
  slice.add(load.getResult());
  SmallVector<Operation *> needed;
  for (Operation &op : llvm::make_range(loop->getIterator(), std::next(load->getIterator()))) {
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

/// What they load stays in registers throughout the loop.
void startLoadsBefore(scf::ForOp loop, int64_t room, AliasAnalysis &aliases) {
  for (tile::LoadOp load : llvm::to_vector(loop->getBlock()->getOps<tile::LoadOp>())) {
    if (load->isBeforeInBlock(loop) || tile::shapeOf(load).size() != 1)
      continue;
    int64_t bytes = int64_t{tile::layoutOf(load).numRegisters()} * tile::elementBytesOf(load);
    SmallVector<Operation *> moved = movableWith(load, loop, aliases);
    if (moved.empty() || bytes > room)
      continue;
    room -= bytes;
    for (Operation *op : moved)
      op->moveBefore(loop);
  }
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
  for (Operation *op : loops)
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && tile::Schedule::of(kernel).hasProducer)
      startLoadsBefore(loop, planning.tuning().pipelines.mostSideBytesLoadedAhead / 2, aliases);
}

} // namespace tilewright
