#include "tilewright/Analysis/Flow.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tilewright {

SmallVector<Junction> junctionsOf(Operation *op) {
  SmallVector<Junction> junctions;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (BlockArgument carried : loop.getRegionIterArgs())
      junctions.push_back({{carried, loop.getTiedLoopResult(carried)},
                           {loop.getTiedLoopInit(carried), loop.getTiedLoopYieldedValue(carried)}});
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    for (auto [number, result] : llvm::enumerate(branch.getResults()))
      junctions.push_back(
          {{result},
           {&branch.thenYield()->getOpOperand(number), &branch.elseYield()->getOpOperand(number)}});
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    for (auto [number, carried] : llvm::enumerate(loop.getBeforeArguments()))
      junctions.push_back(
          {{carried}, {&loop->getOpOperand(number), &loop.getYieldOp()->getOpOperand(number)}});
    for (auto [number, passed] : llvm::enumerate(loop.getAfterArguments()))
      junctions.push_back(
          {{passed, loop.getResult(number)}, {&loop.getConditionOp().getArgsMutable()[number]}});
  }
  return junctions;
}

SmallVector<Value> inputsOf(Value value) {
  if (scf::ForOp loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar())
    return {loop.getLowerBound(), loop.getStep()};
  Operation *definition = value.getDefiningOp();
  for (Junction &junction :
       junctionsOf(definition ? definition : value.getParentBlock()->getParentOp()))
    if (llvm::is_contained(junction.targets, value))
      return llvm::map_to_vector(junction.sources, [](OpOperand *use) { return use->get(); });
  return definition ? SmallVector<Value>(definition->getOperands()) : SmallVector<Value>();
}

bool anyWithin(Operation *scope, function_ref<bool(Operation *)> passes) {
  auto visit = [&](Operation *op) {
    return passes(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return scope->walk(visit).wasInterrupted();
}

Operation *loopAround(Operation *op) { return op->getParentOfType<LoopLikeOpInterface>(); }

bool dependsOnProgram(Value value) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (sources[next].getDefiningOp<tile::ProgramIdOp>())
      return true;
    sources.insert_range(inputsOf(sources[next]));
  }
  return false;
}

} // namespace tilewright
