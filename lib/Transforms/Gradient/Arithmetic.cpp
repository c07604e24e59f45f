#include "Arithmetic.h"

#include "Marks.h"

using namespace mlir;

namespace tilewright::gradient {

Type gradientTypeOf(Type type) {
  Builder builder(type.getContext());
  bool isWide = tile::elementBytesOf(type) == sizeof(double);
  return tile::withElementType(type, isWide ? builder.getF64Type() : builder.getF32Type());
}

Value converted(LocatedBuilder &builder, Value floats, Type element) {
  if (tile::elementTypeOf(floats) == element)
    return floats;
  return tile::CastFloatOp::create(builder, tile::withElementType(floats.getType(), element),
                                   floats);
}

Value zerosOf(LocatedBuilder &builder, Type type) {
  return arith::ConstantOp::create(builder, builder.getZeroAttr(type));
}

Term Term::call(StringRef name, ValueRange others) const {
  SmallVector<Value> operands = {value};
  llvm::append_range(operands, others);
  std::string symbol = ("__nv_" + name + (tile::elementTypeOf(value).isF32() ? "f" : "")).str();
  return {*builder, tile::LibdeviceOp::create(*builder, value.getType(), operands, symbol)};
}

Term Term::absorbing(Term other) const {
  Value source = other.value;
  while (isa_and_nonnull<tile::SplatOp, tile::CastFloatOp>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  auto constant = dyn_cast_or_null<FloatAttr>(tile::constantOf(source));
  if (constant && constant.getValue().isFiniteNonZero())
    return constant.getValue().isExactlyValue(1) ? *this : *this * other;
  Value hasZero = arith::OrIOp::create(*builder, equals(0.0), other.equals(0.0));
  Term guarded = like(0).where(hasZero, *this * other);
  mark(guarded.value.getDefiningOp(), kGuard);
  return guarded;
}

Value reduced(LocatedBuilder &builder, Value block, unsigned axis, StringRef combiner) {
  Type element = tile::elementTypeOf(block);
  auto shape = llvm::to_vector(tile::shapeOf(block));
  shape.erase(shape.begin() + axis);
  auto reduce = tile::ReduceOp::create(
      builder, shape.empty() ? element : RankedTensorType::get(shape, element), block, axis);
  OpBuilder::InsertionGuard guard(builder);
  Location location = builder.getLoc();
  Block *body =
      builder.createBlock(&reduce.getCombiner(), {}, {element, element}, {location, location});
  Operation *combined = builder.OpBuilder::create(location, builder.getStringAttr(combiner),
                                                  body->getArguments(), element);
  tile::YieldOp::create(builder, combined->getResults());
  return reduce.getResult(0);
}

Value repeated(LocatedBuilder &builder, Value result, Value shaped, unsigned axis) {
  if (!tile::isBlock(result))
    return splatLike(builder, result, shaped);
  auto shape = llvm::to_vector(tile::shapeOf(shaped));
  shape[axis] = 1;
  return broadcast(builder, reshaped(builder, result, shape), tile::shapeOf(shaped));
}

Value summedTo(LocatedBuilder &builder, Value block, Value source) {
  if (tile::elementsOf(source) == 1) {
    Value total = reduced(builder, reshaped(builder, block, tile::elementsOf(block)), 0);
    return splatLike(builder, total, source);
  }
  Shape shape = tile::shapeOf(source);
  for (unsigned axis : llvm::reverse(llvm::seq(shape.size())))
    if (shape[axis] != tile::shapeOf(block)[axis])
      block = reduced(builder, block, axis);
  return reshaped(builder, block, {shape.data(), shape.size()});
}

Value programNumber(LocatedBuilder &builder) {
  Value program = integer(builder, builder.getI64Type(), 0);
  for (unsigned axis : {2, 1, 0}) {
    Value size = widen(builder, tile::NumProgramsOp::create(builder, axis));
    program = arith::AddIOp::create(builder, arith::MulIOp::create(builder, program, size),
                                    widen(builder, tile::ProgramIdOp::create(builder, axis)));
  }
  return program;
}

Value addressOf(LocatedBuilder &builder, Value pointer) {
  return tile::CastPointerOp::create(
      builder, tile::withElementType(pointer.getType(), builder.getI64Type()), pointer);
}

Value offsetOf(LocatedBuilder &builder, Value pointer, Value argument) {
  Value bytes = arith::SubIOp::create(builder, addressOf(builder, pointer),
                                      splatLike(builder, addressOf(builder, argument), pointer));
  return arith::ShRSIOp::create(
      builder, bytes, integerLike(builder, bytes, bitsOf(tile::pointeeBytesOf(argument))));
}

Value positionsIn(LocatedBuilder &builder, Value shaped, unsigned axis) {
  Shape shape = tile::shapeOf(shaped);
  return broadcast(builder, positionsAlong(builder, shape, axis), shape);
}

} // namespace tilewright::gradient
