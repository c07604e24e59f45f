#include "Formulas.h"

#include "Memory/Vectors.h"
#include "Operations.h"
#include "Ranges.h"
#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright::lowering {
namespace {

/// The index bits that change neither a quotient nor what a lookup reads, both being costly.
uint32_t bitsThatShare(mlir::Operation *op, const StrideAnalysis &strideInfo, bool trustsProvisos) {
  bool isLookup = mlir::isa<tile::LookupOp>(op);
  if (!isLookup && !mlir::isa<mlir::arith::DivSIOp, mlir::arith::DivUIOp>(op))
    return 0;
  StrideInfo result = strideInfo.of(op->getResult(0));
  if (result.pastSeam || !(result.provisos.empty() || (isLookup && trustsProvisos)))
    return 0;
  return result.constantBits() &
         (isLookup ? ~0U : ~strideInfo.of(op->getOperand(0)).constantBits());
}

bool isCostly(mlir::Operation *op) {
  using namespace mlir::arith;
  return mlir::isa<tile::LookupOp>(op) || (mlir::isa<DivSIOp, DivUIOp, RemSIOp, RemUIOp>(op) &&
                                           !tile::constantOf(op->getOperand(1)));
}

} // namespace

Formulas::Hoisting::Hoisting(Formulas &formulas, mlir::Operation *loop)
    : inside(formulas), loop(loop), before(formulas.emitter.builder.GetInsertBlock()),
      outside(formulas.emitter), scope(outside) {
  inside.loops.push_back(this);
}

bool Formulas::Hoisting::isOutside(mlir::Value value) const {
  return !loop->isAncestor(value.getParentRegion()->getParentOp());
}

llvm::Value *Formulas::Hoisting::at(mlir::Value formula, const Position &position) {
  // MLIR leaves a division in its loop, as the divisor may be zero. That does no harm on a GPU.
  mlir::Operation *op = formula.getDefiningOp();
  bool isInvariant = !mlir::isa<tile::LookupOp>(op) &&
                     llvm::all_of(op->getOperands(), [&](mlir::Value v) { return isOutside(v); });
  if (!isOutside(formula) && !isInvariant)
    return nullptr;
  Builder &builder = outside.emitter.builder;
  Builder::InsertPointGuard guard(builder);
  builder.SetInsertPoint(before, before->getTerminator()->getIterator());
  return outside.at(formula, position);
}

llvm::Value *Formulas::beforeLoop(mlir::Value scalar, llvm::function_ref<llvm::Value *()> emit) {
  for (Hoisting *each : loops) {
    if (!each->isOutside(scalar))
      continue;
    Builder::InsertPointGuard guard(emitter.builder);
    emitter.builder.SetInsertPoint(each->before, each->before->getTerminator()->getIterator());
    return emit();
  }
  return nullptr;
}

mlir::Value formulaOf(mlir::Value block) {
  auto convert = block.getDefiningOp<tile::ConvertOp>();
  return convert && !tile::hasLayout(convert.getSource()) ? convert.getSource() : mlir::Value();
}

llvm::Value *Formulas::at(mlir::Value formula, const Position &position) {
  if (!tile::isBlock(formula))
    return emitter.get(formula);
  if (mlir::Attribute constant = tile::constantOf(formula))
    return lowerConstant(emitter.builder, constant);

  if (position.variable == emitter.threads.thread() && isCostly(formula.getDefiningOp()))
    for (Hoisting *loop : loops)
      if (llvm::Value *hoisted = loop->at(formula, position))
        return hoisted;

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
  // Neighbours then share one result, and all that is made from it.
  if (uint32_t within =
          position.constant & bitsThatShare(op, emitter.strideInfo(), position.trustsProvisos)) {
    other.constant ^= within;
    return at(op->getResult(0), other);
  }

  emitter.countValues(1);
  // A lookup may come before the test of the provisos, so its address must be right without them.
  other.trustsProvisos &= !mlir::isa<tile::LookupOp>(op);
  Values operands;
  for (mlir::Value operand : op->getOperands())
    operands.push_back(at(operand, other));
  if (auto lookup = mlir::dyn_cast<tile::LookupOp>(op))
    return loadIf(builder, emitter.isReadOnly(lookup.getPointer()) ? "ld.global.nc" : "ld.global",
                  operands[0], operands[1], operands[2]);
  return settled(emitElement(emitter, op, operands), op->getParentOfType<mlir::func::FuncOp>());
}

} // namespace tilewright::lowering
