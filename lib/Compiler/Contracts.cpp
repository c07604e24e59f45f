#include "tilewright/Compiler/Contracts.h"

#include "tilewright/Analysis/Formulas.h"
#include "tilewright/Analysis/Scratch.h"
#include "tilewright/Analysis/SharedUses.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Mapping.h"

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
  PlannedKernel(func::FuncOp kernel, const LaunchPlan &plan)
      : mapping(tile::Mapping::of(kernel)), plan(plan) {}

  LogicalResult check(Operation *op) {
    if (isa<tile::DotOp>(op))
      return op->emitOpError("expected a unit to have been chosen");
    return failure(failed(checkMapping(op)) || failed(checkLayouts(op)) ||
                   failed(checkSharedMemory(op)) || failed(checkTensorMaps(op)) ||
                   failed(checkRing(op)) || failed(checkWaits(op)) || failed(checkTurns(op)));
  }

private:
  LogicalResult checkMapping(Operation *op) const {
    if (auto kernel = dyn_cast<func::FuncOp>(op);
        kernel && (!mapping.isConsistent() ||
                   mapping.hasProducer == kernel.getOps<tile::SpecializeOp>().empty()))
      return op->emitOpError("expected a mapping that fits itself and the kernel");
    if (isa<tile::LegOp, tile::HandOverOp, tile::TakeOverOp>(op) && !mapping.isRelayed)
      return op->emitOpError("expected a relayed mapping");
    return success();
  }

  LogicalResult checkLayouts(Operation *op) {
    for (Value result : llvm::make_filter_range(op->getResults(), tile::isBlock)) {
      if (!tile::hasLayout(result) && !formulas.contains(result))
        return op->emitOpError("expected a result that has a layout or is a formula");
      if (tile::hasLayout(result) &&
          tile::layoutOf(result).threads().size() != mapping.team.threads())
        return op->emitOpError("expected a layout for ") << mapping.team.threads() << " threads";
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
    unsigned bytes = sharedNeedOf(op, mapping.team).bytes;
    auto offset = op->getAttrOfType<IntegerAttr>(tile::kSharedOffset);
    if (bytes && (!offset || offset.getInt() + bytes > mapping.sharedBytes))
      return op->emitOpError("expected room for ") << bytes << " bytes in shared memory";
    return success();
  }

  LogicalResult checkTensorMaps(Operation *op) const {
    auto checkMap = [&](auto box, unsigned map) -> LogicalResult {
      if (map < plan.tensorMaps.size() &&
          plan.tensorMaps[map].box.size() == box.getCoordinates().size())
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
    if (!isa<tile::RingOp>(op))
      return success();
    auto has = [&](auto isKind) { return llvm::any_of(op->getUsers(), isKind); };
    bool isProduced = has(llvm::IsaPred<tile::PutBoxOp>);
    if (has(llvm::IsaPred<tile::GetOp>) != (isProduced || has(llvm::IsaPred<tile::PutOp>)) ||
        has(llvm::IsaPred<tile::ReleaseOp>) != isProduced ||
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
               : !isCarried && !isa<tile::WaitOp>(use.getOwner()))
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
            (inner.hasTrait<OpTrait::IsTerminator>() || waitsForTeam(&inner, mapping.team)))
          return inner.emitOpError("expected the turn to have been passed on");
      }
    }
    return success();
  }

  tile::Mapping mapping;
  const LaunchPlan &plan;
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
    if (isa<tile::AssumeOp>(op))
      return op->emitOpError("expected to have been checked or dropped");
    return success();
  });
}

LogicalResult verifyPlanned(func::FuncOp kernel, const LaunchPlan &plan) {
  PlannedKernel planned(kernel, plan);
  return verifyEach(kernel, [&](Operation *op) { return planned.check(op); });
}

} // namespace tilewright
