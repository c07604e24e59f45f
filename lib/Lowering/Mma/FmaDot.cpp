// A dot without tensor cores: each thread walks along K in shared memory, a few steps at a time.

#include "Mma.h"
#include "Operations.h"

namespace tilewright::lowering {

void emitFmaDot(Emitter &emitter, tile::MmaOp op) {
  Builder &builder = emitter.builder;
  const Layout &layout = tile::layoutOf(op.getResult());
  LinearMap indices = layout.registers();
  llvm::Type *sumType = lowerType(builder, tile::elementTypeOf(op.getResult()));
  std::array<MmaOperand, 2> operands = {MmaOperand(op, 0), MmaOperand(op, 1)};
  int64_t steps = std::min(operands[0].shape.back(), emitter.tuning().dots.fmaStepsPerIteration);
  int64_t k = llvm::alignTo(realK(op), steps);

  auto body = [&](llvm::Value *start, ValuesRef carried) {
    std::array<Layout, 2> layouts;
    std::array<Values, 2> factors;
    for (auto [operand, held, values] : llvm::zip_equal(operands, layouts, factors)) {
      held = layout.then(operand.fromResult);
      held.registerMask |= operand.atK(steps - 1);
      values =
          loadShared(emitter, SharedBlock::of(emitter, operand.value), held,
                     builder.CreateShl(start, bitsOf(axisStride(operand.shape, operand.axisOfK))));
      for (llvm::Value *&value : values)
        value = sumType->isIntegerTy() ? builder.CreateSExt(value, sumType)
                                       : builder.CreateFPExt(value, sumType);
    }
    emitter.countValues(steps * carried.size());
    Values sums(carried);
    for (unsigned step : llvm::seq(steps)) {
      for (auto [reg, sum] : llvm::enumerate(sums)) {
        auto factor = [&, index = indices(reg)](unsigned side) {
          const MmaOperand &operand = operands[side];
          return factors[side]
                        [layouts[side].registerOf(operand.fromResult(index) | operand.atK(step))];
        };
        sum = sumType->isIntegerTy()
                  ? builder.CreateAdd(builder.CreateMul(factor(0), factor(1)), sum)
                  : builder.CreateFMA(factor(0), factor(1), sum);
      }
    }
    return sums;
  };
  emitter.define(op,
                 emitter.emitLoop(builder.getInt32(0), builder.getInt32(k), builder.getInt32(steps),
                                  emitter.registers(op.getAccumulator()), body));
}

} // namespace tilewright::lowering
