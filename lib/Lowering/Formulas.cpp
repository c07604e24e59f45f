#include "Formulas.h"

#include "Operations.h"
#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright::lowering {
namespace {

/// The index bits that change a dividend but, for certain, not its quotient.
uint32_t bitsWithinQuotient(mlir::Operation *op, const StrideAnalysis &strideInfo) {
  if (!mlir::isa<mlir::arith::DivSIOp, mlir::arith::DivUIOp>(op))
    return 0;
  StrideInfo quotient = strideInfo.of(op->getResult(0));
  if (!quotient.provisos.empty() || quotient.pastSeam)
    return 0;
  return quotient.constantBits() & ~strideInfo.of(op->getOperand(0)).constantBits();
}

} // namespace

mlir::Value formulaOf(mlir::Value block) {
  auto convert = block.getDefiningOp<tile::ConvertOp>();
  return convert && !tile::hasLayout(convert.getSource()) ? convert.getSource() : mlir::Value();
}

llvm::Value *Formulas::at(mlir::Value formula, const Position &position) {
  if (!tile::isBlock(formula))
    return emitter.get(formula);
  if (mlir::Attribute constant = tile::constantOf(formula))
    return lowerConstant(emitter.builder, constant);

  unsigned mapNumber = mapNumbers.try_emplace(position.map, mapNumbers.size()).first->second;
  Key key{formula, position.variable, mapNumber, position.constant, position.trustsProvisos};
  llvm::Value *element = known.lookup(key);
  if (!element) {
    element = compute(formula.getDefiningOp(), position);
    known.insert(key, element);
  }
  return element;
}

llvm::Value *Formulas::compute(mlir::Operation *op, const Position &position) {
  Builder &builder = emitter.builder;
  if (mlir::isa<tile::RangeOp>(op)) {
    if (!position.constant)
      return applyMap(builder, position.map, position.variable);
    return builder.CreateAdd(at(op->getResult(0), {position.variable, position.map}),
                             builder.getInt32(position.constant), "", true, true);
  }
  if (auto splat = mlir::dyn_cast<tile::SplatOp>(op))
    return emitter.get(splat.getSource());
  Position other = position;
  if (std::optional<LinearMap> source = tile::sourceIndexMap(op)) {
    other.map = position.map.then(*source);
    other.constant = (*source)(position.constant);
    return at(op->getOperand(0), other);
  }
  if (auto wrap = mlir::dyn_cast<tile::WrapNegativeOp>(op); wrap && position.trustsProvisos)
    return at(wrap.getIndex(), position);
  // Neighbours then share one division, and all that is made from it.
  if (uint32_t within = position.constant & bitsWithinQuotient(op, emitter.strideInfo())) {
    other.constant ^= within;
    return at(op->getResult(0), other);
  }

  emitter.countValues(1);
  Values operands;
  for (mlir::Value operand : op->getOperands())
    operands.push_back(at(operand, position));
  return emitElement(emitter, op, operands);
}

} // namespace tilewright::lowering
