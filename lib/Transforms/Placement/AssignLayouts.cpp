// Gives every block that is no formula the layout that `LayoutPlan` chose, and puts a `convert`
// wherever an operand is needed in another. No later pass moves data between layouts.

#include "LayoutPlan.h"
#include "LayoutRules.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void assignLayouts(Kernel kernel, const Planning &planning) {
  FormulaAnalysis formulas;
  SmallVector<Value> held;
  SmallVector<OpOperand *> uses;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto isHeld = [&](Value value) { return tile::isBlock(value) && !formulas.contains(value); };
    llvm::append_range(held, llvm::make_filter_range(op->getResults(), isHeld));
    for (Region &region : op->getRegions())
      llvm::append_range(held, llvm::make_filter_range(region.getArguments(), isHeld));
    if (op->getNumResults() == 1 && tile::isBlock(op->getResult(0)) && !isHeld(op->getResult(0)))
      return;
    for (OpOperand &use : op->getOpOperands())
      if (tile::isBlock(use.get()) && !staysFormula(use))
        uses.push_back(&use);
  });

  LayoutPlan plan(kernel, tile::Schedule::of(kernel).team, planning.tuning(), formulas);
  auto needed = llvm::map_to_vector(uses, [&](OpOperand *use) {
    return tile::withLayout(use->get().getType(), plan.layoutAt(*use));
  });
  for (Value block : held)
    block.setType(tile::withLayout(block.getType(), plan.layoutOf(block)));

  DenseMap<std::pair<Value, Type>, Value> conversions;
  for (auto [use, type] : llvm::zip_equal(uses, needed)) {
    Value source = use->get();
    if (source.getType() == type)
      continue;
    Value &converted = conversions[{source, type}];
    if (!converted) {
      // Outside any loop that the source is outside of, but otherwise as late as can be.
      OpBuilder builder(source.getParentBlock()->findAncestorOpInBlock(*use->getOwner()));
      converted = tile::ConvertOp::create(builder, use->getOwner()->getLoc(), type, source);
    }
    use->set(converted);
  }
}

} // namespace tilewright
