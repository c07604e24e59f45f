#include "Padding.h"

using namespace mlir;

namespace tilewright {
namespace {

ArrayRef<int64_t> paddedShapeOf(Value block) {
  return cast<RankedTensorType>(block.getType()).getShape();
}

/// The shape with each axis that has no padding merged into the one before, which moves nothing.
SmallVector<int64_t> runsOf(ArrayRef<int64_t> shape) {
  SmallVector<int64_t> runs = {1};
  for (int64_t size : shape) {
    if (llvm::isPowerOf2_64(size))
      runs.back() *= size;
    else
      runs.push_back(size);
  }
  if (runs.front() == 1)
    runs.erase(runs.begin());
  return runs;
}

Value pick(LocatedBuilder &builder, Value block, Value indices, unsigned axis) {
  return tile::GatherOp::create(
      builder, tile::withElementType(indices.getType(), tile::elementTypeOf(block)), block, indices,
      axis);
}

} // namespace

Padding::Padding(Operation *scope) {
  auto pad = [&](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || llvm::all_of(type.getShape(), llvm::isPowerOf2_64))
      return;
    realShapes[value] = type.getShape();
    auto padded = type.clone(llvm::map_to_vector(
        type.getShape(), [](int64_t size) -> int64_t { return llvm::PowerOf2Ceil(size); }));
    value.setType(padded);
    if (auto constant = value.getDefiningOp<arith::ConstantOp>())
      constant.setValueAttr(cast<SplatElementsAttr>(constant.getValue()).resizeSplat(padded));
  };
  scope->walk([&](Block *block) {
    llvm::for_each(block->getArguments(), pad);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), pad);
  });
}

ArrayRef<int64_t> Padding::realShapeOf(Value value) const {
  if (!tile::isBlock(value))
    return {};
  return isPadded(value) ? realShapes.at(value) : paddedShapeOf(value);
}

void Padding::replace(Value from, Value to) {
  from.replaceAllUsesWith(to);
  if (ArrayRef<int64_t> shape = realShapes.lookup(from); realShapes.erase(from))
    realShapes[to] = shape;
}

Value Padding::realElementsOf(LocatedBuilder &builder, Value block,
                              std::optional<unsigned> axis) const {
  Value mask;
  for (auto [at, size] : llvm::enumerate(realShapeOf(block))) {
    if (llvm::isPowerOf2_64(size) || axis.value_or(at) != at)
      continue;
    Value positions = positionsAlong(builder, paddedShapeOf(block), at);
    Value isReal = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, positions,
                                         integerLike(builder, positions, size));
    if (mask) {
      auto [earlier, own] = broadcastTogether(builder, mask, isReal);
      isReal = arith::AndIOp::create(builder, earlier, own);
    }
    mask = isReal;
  }
  return mask ? broadcast(builder, mask, paddedShapeOf(block)) : Value();
}

bool Padding::isPaddedWithZeros(Value block) const {
  Operation *op = block.getDefiningOp();
  if (auto load = dyn_cast_or_null<tile::LoadOp>(op))
    return tile::isAllZero(load.getOther());
  if (auto reshape = dyn_cast_or_null<tile::ReshapeOp>(op))
    return movesNothing(reshape) && isPaddedWithZeros(reshape.getSource());
  if (isa_and_nonnull<tile::TransposeOp, tile::CastFloatOp, CastOpInterface>(op))
    return isPaddedWithZeros(op->getOperand(0));
  return tile::isAllZero(block);
}

Value Padding::filled(LocatedBuilder &builder, Value block, TypedAttr constant,
                      std::optional<unsigned> axis) const {
  // Leaving a loaded block untouched lets it go straight to the tensor cores.
  if (constant == builder.getZeroAttr(constant.getType()) && isPaddedWithZeros(block))
    return block;
  Value isReal = realElementsOf(builder, block, axis);
  if (!isReal)
    return block;
  Value filling = splatLike(builder, arith::ConstantOp::create(builder, constant), block);
  return arith::SelectOp::create(builder, isReal, block, filling);
}

Value Padding::repeated(LocatedBuilder &builder, Value block) {
  ArrayRef<int64_t> realShape = realShapeOf(block);
  for (auto [axis, size] : llvm::enumerate(realShape)) {
    if (llvm::isPowerOf2_64(size))
      continue;
    ArrayRef<int64_t> shape = paddedShapeOf(block);
    Value positions = positionsAlong(builder, shape, axis);
    Value clamped =
        arith::MinSIOp::create(builder, positions, integerLike(builder, positions, size - 1));
    block = pick(builder, block, broadcast(builder, clamped, shape), axis);
    realShapes[block] = realShape;
  }
  return block;
}

bool Padding::movesNothing(tile::ReshapeOp reshape) const {
  return runsOf(realShapeOf(reshape.getSource())) == runsOf(realShapeOf(reshape));
}

Value Padding::gathered(LocatedBuilder &builder, tile::ReshapeOp reshape) const {
  ArrayRef<int64_t> shape = paddedShapeOf(reshape);
  Value zero = broadcast(builder, integer(builder, builder.getI32Type(), 0), shape);
  auto addProduct = [&](Value &total, Value term, int64_t factor) {
    total = arith::AddIOp::create(
        builder, total, arith::MulIOp::create(builder, term, integerLike(builder, zero, factor)));
  };

  // Each element's place among the real ones, in row-major order.
  Value place = zero;
  int64_t stride = 1;
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size()))) {
    addProduct(place, broadcast(builder, positionsAlong(builder, shape, axis), shape), stride);
    stride *= realShapeOf(reshape)[axis];
  }
  Value index = zero;
  stride = 1;
  for (int64_t size : llvm::reverse(realShapeOf(reshape.getSource()))) {
    Value divisor = integerLike(builder, zero, size);
    addProduct(index, arith::RemSIOp::create(builder, place, divisor), stride);
    place = arith::DivSIOp::create(builder, place, divisor);
    stride *= static_cast<int64_t>(llvm::PowerOf2Ceil(size));
  }
  Value source = flattened(builder, reshape.getSource());
  return reshaped(builder, pick(builder, source, flattened(builder, index), 0), shape);
}

Value flattened(LocatedBuilder &builder, Value block) {
  // Folding would merge this with a reshape that has yet to move its padding.
  return tile::ReshapeOp::create(
      builder, RankedTensorType::get(tile::elementsOf(block), tile::elementTypeOf(block)), block);
}

} // namespace tilewright
