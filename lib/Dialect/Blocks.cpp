#include "tilewright/Dialect/Blocks.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

RankedTensorType asBlock(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    return shared.getBlock();
  return dyn_cast<RankedTensorType>(type);
}

} // namespace

Shape shapeOf(Type type) {
  RankedTensorType block = asBlock(type);
  return block ? Shape(block.getShape().data(), block.getRank()) : Shape();
}

Type elementTypeOf(Type type) {
  RankedTensorType block = asBlock(type);
  return block ? block.getElementType() : type;
}

unsigned elementBytesOf(Type type) {
  Type element = elementTypeOf(type);
  return isa<PointerType>(element) ? sizeof(uint64_t)
                                   : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8U);
}

unsigned pointeeBytesOf(Value pointer) {
  return elementBytesOf(cast<PointerType>(elementTypeOf(pointer)).getPointee());
}

Type withElementType(Type type, Type element) {
  auto block = dyn_cast<RankedTensorType>(type);
  return block ? RankedTensorType::get(block.getShape(), element, block.getEncoding()) : element;
}

bool hasLayout(Value value) {
  auto block = dyn_cast<RankedTensorType>(value.getType());
  return block && block.getEncoding();
}

const Layout &layoutOf(Value value) {
  return cast<LayoutAttr>(cast<RankedTensorType>(value.getType()).getEncoding()).getLayout();
}

RankedTensorType withLayout(Type block, const Layout &layout) {
  return asBlock(block).cloneWithEncoding(LayoutAttr::get(block.getContext(), layout));
}

TileSwizzle swizzleOf(SharedType matrix) {
  return TileSwizzle::match(matrix.getOffsets(), shapeOf(matrix), elementBytesOf(matrix)).value();
}

LinearMap ReshapeOp::getSourceIndexMap() { return LinearMap::identity(indexBitsOf(getResult())); }

LinearMap BroadcastOp::getSourceIndexMap() {
  return broadcastMap(shapeOf(getSource()), shapeOf(getResult()));
}

LinearMap SampleOp::getSourceIndexMap() {
  Shape source = shapeOf(getSource());
  uint32_t kept = 0;
  for (auto [axis, size] : llvm::enumerate(shapeOf(getResult())))
    kept |= axisMask(source, axis) & ~along(source, axis, source[axis] / size - 1);
  return LinearMap(splitBits(kept));
}

LinearMap TransposeOp::getSourceIndexMap() {
  return transposeMap(shapeOf(getSource()), getOrder());
}

std::optional<LinearMap> sourceIndexMap(Operation *op) {
  auto rearranging = dyn_cast<RearrangingOp>(op);
  return rearranging ? std::optional(rearranging.getSourceIndexMap()) : std::nullopt;
}

Attribute constantOf(Value value) {
  while (isa_and_nonnull<SplatOp, ConvertOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  Attribute constant;
  if (!matchPattern(value, m_Constant(&constant)) || !isa<ElementsAttr>(constant))
    return constant;
  auto splat = dyn_cast<SplatElementsAttr>(constant);
  return splat ? splat.getSplatValue<Attribute>() : Attribute();
}

std::optional<int64_t> integerOf(Value value) {
  auto constant = dyn_cast_or_null<IntegerAttr>(constantOf(value));
  return constant ? std::optional(constant.getValue().getSExtValue()) : std::nullopt;
}

bool isAllZero(Value value) {
  Attribute constant = constantOf(value);
  return constant && (matchPattern(constant, m_Zero()) || matchPattern(constant, m_PosZeroFloat()));
}

bool isAllTrue(Value mask) {
  Attribute constant = constantOf(mask);
  return constant && matchPattern(constant, m_One());
}

} // namespace tilewright::tile
