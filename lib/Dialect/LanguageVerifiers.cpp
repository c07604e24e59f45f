// What each operation of `LanguageOps.td` requires of its operands.

#include "Expectations.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

LogicalResult expectAxis(Operation *op, unsigned axis, Value source) {
  if (axis < shapeOf(source).size())
    return success();
  return op->emitOpError("expected an axis of ") << source.getType() << ", found " << axis;
}

LogicalResult verifyPair(Operation *op, Value half, Value pair) {
  Sizes expected = sizesOf(half);
  expected.push_back(2);
  return expectShape(op, "a pair", pair, expected);
}

LogicalResult verifyCombining(Operation *op, unsigned axis, bool dropsAxis) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults())
    return op->emitOpError("expected one result for each of at least one source");
  if (failed(expectAxis(op, axis, op->getOperand(0))))
    return failure();
  Sizes expected = sizesOf(op->getOperand(0));
  if (dropsAxis)
    expected.erase(expected.begin() + axis);
  for (Value result : op->getResults())
    if (failed(expectShape(op, "a result", result, expected)))
      return failure();

  auto elements = llvm::map_to_vector(op->getOperands(), [](Value v) { return elementTypeOf(v); });
  Block &body = op->getRegion(0).front();
  if (!llvm::equal(body.getArgumentTypes(), llvm::concat<Type>(elements, elements)) ||
      !llvm::equal(body.getTerminator()->getOperandTypes(), elements))
    return op->emitOpError("expected a combiner that takes twice and yields once: ") << elements;
  return success();
}

} // namespace

LogicalResult expectShape(Operation *op, StringRef what, Value value, const Sizes &expected) {
  if (sizesOf(value) == expected)
    return success();
  return op->emitOpError("expected ")
         << what << " of shape [" << expected << "], found " << value.getType();
}

LogicalResult expectProduct(Operation *op, Value a, Value b, Value result) {
  Sizes first = sizesOf(result);
  Sizes second = first;
  if (first.size() < 2)
    return op->emitOpError("expected two axes or more, found ") << first.size();
  first.back() = second[second.size() - 2] = shapeOf(a).back();
  return success(succeeded(expectShape(op, "a first operand", a, first)) &&
                 succeeded(expectShape(op, "a second operand", b, second)));
}

LogicalResult BroadcastOp::verify() {
  Sizes expected = sizesOf(getResult());
  for (auto [size, sourceSize] : llvm::zip(expected, shapeOf(getSource())))
    if (sourceSize == 1)
      size = 1;
  return expectShape(*this, "a source", getSource(), expected);
}

LogicalResult SampleOp::verify() {
  Sizes expected = sizesOf(getSource());
  for (auto [size, sampledSize] : llvm::zip(expected, shapeOf(getResult())))
    size = std::min(size, sampledSize);
  return expectShape(*this, "a result", getResult(), expected);
}

LogicalResult ReshapeOp::verify() {
  int64_t count = getSource().getType().getNumElements();
  if (count == getType().getNumElements())
    return success();
  return emitOpError("expected a result of ") << count << " elements, found " << getType();
}

LogicalResult ResizeOp::verify() {
  if (llvm::equal(shapeOf(getSource()), shapeOf(getResult()), [](int64_t a, int64_t b) {
        return llvm::PowerOf2Ceil(a) == llvm::PowerOf2Ceil(b);
      }))
    return success();
  return emitOpError("expected sizes that round up as the source's do, found ") << getType();
}

LogicalResult TransposeOp::verify() {
  Shape source = shapeOf(getSource());
  auto axes = llvm::to_vector(llvm::seq<int32_t>(static_cast<int32_t>(source.size())));
  if (!std::ranges::is_permutation(getOrder(), axes))
    return emitOpError("expected a permutation of ") << source.size() << " axes";
  return expectShape(*this, "a result", getResult(),
                     llvm::map_to_vector(getOrder(), [&](int32_t axis) { return source[axis]; }));
}

LogicalResult JoinOp::verify() { return verifyPair(*this, getFirst(), getResult()); }

LogicalResult SplitOp::verify() { return verifyPair(*this, getFirst(), getSource()); }

LogicalResult GatherOp::verify() {
  if (failed(expectAxis(*this, getAxis(), getIndices())))
    return failure();
  Sizes expected = sizesOf(getIndices());
  if (failed(expectShape(*this, "a result", getResult(), expected)) ||
      failed(expectAxis(*this, getAxis(), getSource())))
    return failure();
  expected[getAxis()] = shapeOf(getSource())[getAxis()];
  return expectShape(*this, "a source", getSource(), expected);
}

LogicalResult WindowOp::verify() {
  Sizes shape = sizesOf(getPointers());
  if (getNumOperands() != 1 + 3 * shape.size() ||
      elementTypeOf(getPointers()) != getBase().getType())
    return emitOpError(
        "expected an extent, a stride and a start for each axis of its base's block");
  for (auto [start, size] : llvm::zip_equal(getStarts(), shape))
    if (isBlock(start) && failed(expectShape(*this, "indices", start, {size})))
      return failure();
  for (int32_t axis : getChecked())
    if (failed(expectAxis(*this, axis, getPointers())))
      return failure();
  return expectShape(*this, "a mask", getMask(), shape);
}

LogicalResult ReduceOp::verifyRegions() {
  return verifyCombining(*this, getAxis(), /*dropsAxis=*/true);
}

LogicalResult ScanOp::verifyRegions() {
  return verifyCombining(*this, getAxis(), /*dropsAxis=*/false);
}

LogicalResult DotOp::verify() { return expectProduct(*this, getA(), getB(), getResult()); }

LogicalResult ScaledDotOp::verify() {
  Sizes result = sizesOf(getResult());
  size_t rank = result.size();
  if (rank < 2 || shapeOf(getA()).size() != rank)
    return emitOpError("expected operands and a result of one rank, two or more");
  auto isPacked = [](Value operand) { return elementTypeOf(operand).isInteger(8); };
  int64_t k = shapeOf(getA()).back() * (isPacked(getA()) && !getPacksAAcross() ? 2 : 1);
  auto verifySide = [&](Value operand, Value scale, size_t axisOfK, bool packsAcross) {
    size_t across = 2 * rank - 3 - axisOfK;
    Sizes elements = result;
    elements[axisOfK] = k;
    if (isPacked(operand))
      elements[packsAcross ? across : axisOfK] /= 2;
    Sizes scales = result;
    scales[rank - 2] = result[across];
    scales.back() = scale ? k / (elementTypeOf(scale).isInteger() ? 32 : 16) : 0;
    return succeeded(expectShape(*this, "an operand", operand, elements)) &&
           (!scale || succeeded(expectShape(*this, "a scale", scale, scales)));
  };
  return success(verifySide(getA(), getAScale(), rank - 1, getPacksAAcross()) &&
                 verifySide(getB(), getBScale(), rank - 2, getPacksBAcross()));
}

} // namespace tilewright::tile
