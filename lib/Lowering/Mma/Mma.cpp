#include "Mma.h"

#include "Elementwise/Arithmetic.h"
#include "tilewright/Dialect/RealSizes.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Layout/Fragments.h"

namespace tilewright::lowering {

MmaOperand::MmaOperand(tile::MmaOp op, unsigned number)
    : value(op->getOperand(number)), shape(tile::shapeOf(value)),
      elementBytes(tile::elementBytesOf(value)), axisOfK(shape.size() - 1 - number),
      fromResult(operandMap(tile::shapeOf(op.getResult()), shape, axisOfK)) {}

llvm::StringRef MmaOperand::typeName() const {
  mlir::Type element = tile::elementTypeOf(value);
  if (element.isInteger())
    return "s8";
  if (elementBytes == 1)
    return mlir::isa<mlir::Float8E5M2Type>(element) ? "e5m2" : "e4m3";
  if (elementBytes == 2)
    return element.isF16() ? "f16" : "bf16";
  return "tf32";
}

llvm::SmallVector<uint32_t, 2> MmaOperand::fragmentRows() const {
  if (axisOfK + 1 < shape.size())
    return {0};
  return {0, along(shape, axisOfK - 1, kFragmentRows / 2)};
}

LinearMap MmaOperand::fragmentOrder() const {
  std::vector<uint32_t> bits = splitBits(atK(4 / elementBytes - 1));
  llvm::append_range(bits, llvm::drop_begin(fragmentRows()));
  bits.push_back(atK(kFragmentBytesOfK / elementBytes / 2));
  return LinearMap(std::move(bits));
}

LinearMap wantedOrderOf(mlir::Value block) {
  for (mlir::OpOperand &use : block.getUses())
    if (auto mma = dyn_cast<tile::MmaOp>(use.getOwner()); mma && use.getOperandNumber() < 2)
      return MmaOperand(mma, use.getOperandNumber()).fragmentOrder();
  return LinearMap(splitBits(pairBitOf(block)));
}

unsigned realK(tile::MmaOp op) {
  auto k = op->getAttrOfType<mlir::IntegerAttr>(tile::kRealK);
  return k ? k.getInt() : tile::shapeOf(op.getA()).back();
}

unsigned realColumns(tile::MmaOp op) {
  auto columns = op->getAttrOfType<mlir::IntegerAttr>(tile::kRealColumns);
  return columns ? columns.getInt() : tile::shapeOf(op.getResult()).back();
}

Values fragmentWords(Builder &builder, const MmaOperand &operand, const Layout &layout,
                     ValuesRef registers, uint32_t origin) {
  unsigned perWord = 4 / operand.elementBytes;
  Values elements;
  for (unsigned half : {0U, kFragmentBytesOfK / operand.elementBytes / 2})
    for (uint32_t row : operand.fragmentRows())
      for (unsigned k : llvm::seq(perWord))
        elements.push_back(registers[layout.registerOf(origin | row | operand.atK(half + k))]);
  Values words = packWords(builder, elements);
  // The instructions take no immediates.
  for (llvm::Value *&word : words)
    if (llvm::isa<llvm::Constant>(word))
      word = emitPtx(builder, "mov.b32 $0, $1;", word->getType(), word, Effects::None).front();
  return words;
}

std::array<uint32_t, 4> accumulatorOffsets(Shape result) {
  uint32_t nextColumn = along(result, result.size() - 1, 1);
  uint32_t lowerRow = along(result, result.size() - 2, kFragmentRows / 2);
  return {0, nextColumn, lowerRow, lowerRow | nextColumn};
}

LateWork::LateWork(Emitter &emitter, mlir::scf::ForOp loop) : emitter(emitter) {
  for (tile::MmaOp mma : loop.getOps<tile::MmaOp>()) {
    if (!mma.getAsync() || tile::mayRunAhead(mma))
      continue;
    dot = mma;
    if (mma.getUnit() == tile::Unit::Warp)
      neutral = neutralFragments(emitter, mma);
  }
}

void LateWork::finish(ValuesRef last) const {
  if (!dot)
    return;
  mlir::Value result = dot->getParentOp()->getResult(dot->use_begin()->getOperandNumber());
  Values sums = emitter.registers(result);
  (tile::MmaOp(dot).getUnit() == tile::Unit::Warp ? addFragments : addPartialSums)(emitter, dot,
                                                                                   last, sums);
  emitter.define(result, sums);
}

} // namespace tilewright::lowering
