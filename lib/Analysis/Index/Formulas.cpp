#include "tilewright/Analysis/Index/Formulas.h"

#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isCheap(Operation *op) {
  if (isa<tile::RangeOp, tile::SplatOp, tile::RearrangingOp, tile::AddPointerOp,
          tile::CastPointerOp, tile::PromiseOp, tile::CycleOp, tile::WrapNegativeOp, tile::LookupOp,
          arith::ConstantOp, arith::SelectOp>(op))
    return true;
  return isa<arith::ArithDialect>(op->getDialect()) && op->getNumResults() == 1 &&
         llvm::all_of(op->getOperands(),
                      [](Value v) { return tile::elementTypeOf(v).isInteger(); });
}

} // namespace

bool FormulaAnalysis::contains(Value value) { return depthOf(value, kNone) < kNone; }

unsigned FormulaAnalysis::depthOf(Value value, unsigned budget) {
  if (!isa<RankedTensorType>(value.getType()))
    return isa<tile::SharedType, tile::RingType>(value.getType()) ? kNone : 0;
  if (auto found = depths.find(value); found != depths.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  unsigned depth = kNone;
  auto load = dyn_cast_or_null<tile::LoadOp>(op);
  bool isLookup =
      looksUp && load && !load.getIsVolatile() && !isa<FloatType>(tile::elementTypeOf(value));
  if (op && budget > 0 && (isCheap(op) || isLookup)) {
    depth = 1;
    for (Value operand : op->getOperands())
      depth = std::min(kNone, std::max(depth, 1 + depthOf(operand, budget - 1)));
  }
  return depths[value] = depth;
}

} // namespace tilewright
