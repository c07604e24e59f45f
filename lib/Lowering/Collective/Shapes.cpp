// Constants, and the operations on shapes. Their layouts are chosen so that no data moves.

#include "Operations.h"

namespace tilewright::lowering {

void emit(Emitter &emitter, mlir::arith::ConstantOp op) {
  emitter.define(op, {lowerConstant(emitter.builder, op.getValue())});
}

void emitRearrangement(Emitter &emitter, mlir::Operation *op, const LinearMap &sourceIndex) {
  mlir::Value source = op->getOperand(0);
  LinearMap indices = tile::layoutOf(op->getResult(0)).registers().then(sourceIndex);
  Values result;
  for (unsigned reg : llvm::seq(indices.size()))
    result.push_back(emitter.get(source, tile::layoutOf(source).registerOf(indices(reg))));
  emitter.define(op->getResult(0), result);
}

void emit(Emitter &emitter, tile::JoinOp op) {
  const Layout &layout = tile::layoutOf(op);
  bool holdsPairs = layout.registerMask & 1;
  llvm::Value *isSecond = holdsPairs ? nullptr
                                     : emitter.builder.CreateTrunc(emitter.threadIndex(layout),
                                                                   emitter.builder.getInt1Ty());
  Values result;
  for (auto [first, second] :
       llvm::zip_equal(emitter.registers(op.getFirst()), emitter.registers(op.getSecond()))) {
    if (holdsPairs)
      result.append({first, second});
    else
      result.push_back(emitter.builder.CreateSelect(isSecond, second, first));
  }
  emitter.define(op, result);
}

void emit(Emitter &emitter, tile::SplitOp op) {
  std::array<Values, 2> halves;
  for (auto [reg, value] : llvm::enumerate(emitter.registers(op.getSource())))
    halves[reg % 2].push_back(value);
  emitter.define(op.getFirst(), halves[0]);
  emitter.define(op.getSecond(), halves[1]);
}

} // namespace tilewright::lowering
