#include "tilewright/Compiler/Contracts.h"

#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Resources/Scratch.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Roles.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace tilewright {
namespace {

LogicalResult verifyEach(func::FuncOp kernel, function_ref<LogicalResult(Operation *)> check) {
  auto visit = [&](Operation *op) { return WalkResult(check(op)); };
  return failure(failed(verify(kernel)) || kernel.walk(visit).wasInterrupted());
}

class PlannedKernel {
public:
  explicit PlannedKernel(func::FuncOp kernel)
      : schedule(tile::Schedule::of(kernel)), needs(tile::LaunchNeeds::of(kernel)) {}

  LogicalResult check(Operation *op) {
    if (isa<tile::DotOp>(op))
      return op->emitOpError("expected a unit to have been chosen");
    return failure(failed(checkSchedule(op)) || failed(checkLayouts(op)) ||
                   failed(checkSharedMemory(op)) || failed(checkTensorMaps(op)) ||
                   failed(checkRing(op)) || failed(checkWaits(op)) || failed(checkTurns(op)));
  }

private:
  LogicalResult checkSchedule(Operation *op) const {
    if (auto kernel = dyn_cast<func::FuncOp>(op);
        kernel && (!schedule.isConsistent() ||
                   schedule.hasProducer == kernel.getOps<tile::SpecializeOp>().empty()))
      return op->emitOpError("expected a schedule that fits itself and the kernel");
    if (isa<tile::SegmentOp, tile::HandOffOp, tile::TakeOverOp>(op) && !schedule.isStreamK)
      return op->emitOpError("expected a stream-K schedule");
    return success();
  }

  LogicalResult checkLayouts(Operation *op) {
    for (Value result : llvm::make_filter_range(op->getResults(), tile::isBlock)) {
      if (!tile::hasLayout(result) && !formulas.contains(result))
        return op->emitOpError("expected a result that has a layout or is a formula");
      if (unsigned threads = tile::teamOf(op).threads();
          tile::hasLayout(result) && tile::layoutOf(result).threads().size() != threads)
        return op->emitOpError("expected a layout for ") << threads << " threads";
    }
    bool isFormula = op->getNumResults() == 1 && tile::isBlock(op->getResult(0)) &&
                     !tile::hasLayout(op->getResult(0));
    bool followsFormulas =
        isa<tile::ConvertOp, tile::PrefetchOp, tile::PutBoxOp, tile::StoreBoxOp>(op);
    for (Value operand : llvm::make_filter_range(op->getOperands(), tile::isBlock))
      if (!followsFormulas && tile::hasLayout(operand) == isFormula)
        return op->emitOpError("expected layouts on all its blocks or on none");
    return success();
  }

  LogicalResult checkSharedMemory(Operation *op) const {
    unsigned bytes = sharedNeedOf(op, schedule.team).bytes;
    auto offset = op->getAttrOfType<IntegerAttr>(tile::kSharedOffset);
    if (bytes && (!offset || offset.getInt() + bytes > schedule.sharedBytes))
      return op->emitOpError("expected room for ") << bytes << " bytes in shared memory";
    return success();
  }

  LogicalResult checkTensorMaps(Operation *op) const {
    auto checkMap = [&](auto box, unsigned map) -> LogicalResult {
      if (map < needs.tensorMaps.size() &&
          needs.tensorMaps[map].box.size() == box.getCoordinates().size())
        return success();
      return op->emitOpError("expected a tensor map with an axis for each coordinate");
    };
    if (auto put = dyn_cast<tile::PutBoxOp>(op))
      return failure(failed(checkMap(put, put.getMap())) ||
                     failed(checkMap(put, put.getPartMap().value_or(put.getMap()))));
    auto store = dyn_cast<tile::StoreBoxOp>(op);
    return store ? checkMap(store, store.getMap()) : success();
  }

  static LogicalResult checkRing(Operation *op) {
    auto ring = dyn_cast<tile::RingOp>(op);
    if (!ring)
      return success();
    bool isReleased = llvm::any_of(op->getBlock()->getOps<tile::RingOp>(), [&](tile::RingOp other) {
      return (other == ring || (ring.getGroup() && other.getGroup() == ring.getGroup())) &&
             llvm::any_of(other->getUsers(), llvm::IsaPred<tile::ReleaseOp>);
    });
    auto has = [&](auto isKind) { return llvm::any_of(op->getUsers(), isKind); };
    bool holdsBlocks = has(llvm::IsaPred<tile::PutBoxOp, tile::PutOp>);
    if (has(llvm::IsaPred<tile::GetOp>) != holdsBlocks ||
        isReleased != (holdsBlocks && ring.joinsRoles()) ||
        has(llvm::IsaPred<tile::PutScalarsOp>) != has(llvm::IsaPred<tile::GetScalarsOp>))
      return op->emitOpError("expected what is put to be taken, and given back to its producer");
    return success();
  }

  static LogicalResult checkWaits(Operation *op) {
    auto mma = dyn_cast<tile::MmaOp>(op);
    if (!mma || !mma.getAsync())
      return success();
    for (OpOperand &use : mma->getUses()) {
      auto next = dyn_cast<tile::MmaOp>(use.getOwner());
      bool isCarried = isa<scf::YieldOp>(use.getOwner()) && isa<scf::ForOp>(op->getParentOp());
      if (next ? &use != &next.getAccumulatorMutable()
               : !isCarried && !isa<tile::WaitDotsOp>(use.getOwner()))
        return op->emitOpError("expected a wait before its result is used");
    }
    return success();
  }

  LogicalResult checkTurns(Operation *op) const {
    for (Region &region : op->getRegions()) {
      bool holdsTurn = false;
      for (Operation &inner : region.getOps()) {
        auto mma = dyn_cast<tile::MmaOp>(inner);
        if (mma && mma.getTakesTurn() && std::exchange(holdsTurn, true))
          return inner.emitOpError("expected the turn to have been passed on");
        if (mma && mma.getPassesTurn() && !std::exchange(holdsTurn, false))
          return inner.emitOpError("expected the turn to have been taken");
        if (holdsTurn &&
            (inner.hasTrait<OpTrait::IsTerminator>() || waitsForTeam(&inner, schedule.team)))
          return inner.emitOpError("expected the turn to have been passed on");
      }
    }
    return success();
  }

  tile::Schedule schedule;
  tile::LaunchNeeds needs;
  FormulaAnalysis formulas;
};

} // namespace

LogicalResult verifyPrepared(func::FuncOp kernel) {
  return verifyEach(kernel, [](Operation *op) -> LogicalResult {
    auto isPlanned = [](Value result) {
      return tile::hasLayout(result) || isa<tile::SharedType, tile::RingType>(result.getType());
    };
    if (isa<tile::MmaOp, tile::SpecializeOp>(op) || llvm::any_of(op->getResults(), isPlanned))
      return op->emitOpError("expected no planning yet");
    if (isa<tile::ScaledDotOp, tile::WindowOp, tile::ResizeOp>(op))
      return op->emitOpError("expected to have been expanded");
    for (Value result : op->getResults())
      if (!llvm::all_of(tile::shapeOf(result), llvm::isPowerOf2_64))
        return op->emitOpError("expected sizes that are powers of two");
    if (isa<tile::AssumeOp>(op))
      return op->emitOpError("expected to have been checked or dropped");
    return success();
  });
}

LogicalResult verifyPlanned(func::FuncOp kernel) {
  PlannedKernel planned(kernel);
  return verifyEach(kernel, [&](Operation *op) { return planned.check(op); });
}

} // namespace tilewright
