// Writes block pointers and tensor descriptors as the arithmetic that a kernel without them would
// have. So all three spellings reach TMA by one way, through `findBox`, and all work without it.
//
//     p, m = window(base, extents, strides, starts)
//  -> i = starts[0] + range[:, None], j = starts[1] + range[None, :]
//     p = base + (i * strides[0] + j * strides[1])
//     m = 0 <= i < extents[0] and 0 <= j < extents[1]

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Adds a term to a sum or a conjunction, which is null while it has none.
template <typename Op>
void accumulate(LocatedBuilder &builder, Value &total, Value term) {
  if (total) {
    auto [a, b] = broadcastTogether(builder, total, term);
    term = Op::create(builder, a, b);
  }
  total = term;
}

/// A block and a scalar as two blocks, with the wider of their types.
std::pair<Value, Value> promoted(LocatedBuilder &builder, Value block, Value scalar) {
  if (tile::elementTypeOf(block) != scalar.getType()) {
    block = widen(builder, block);
    scalar = widen(builder, scalar);
  }
  return {block, splatLike(builder, scalar, block)};
}

Value indicesOf(LocatedBuilder &builder, tile::WindowOp window, unsigned axis) {
  ArrayRef<int64_t> shape = window.getPointers().getType().getShape();
  Value start = window.getStarts()[axis];
  if (tile::isBlock(start))
    return alongAxis(builder, start, axis, shape.size());
  auto [positions, first] = promoted(builder, positionsAlong(builder, shape, axis), start);
  return arith::AddIOp::create(builder, first, positions);
}

Value promiseMultiple(LocatedBuilder &builder, Value scalar, std::optional<int64_t> amount) {
  if (!amount || tile::constantOf(scalar))
    return scalar;
  return tile::PromiseOp::create(builder, scalar, tile::Promise::Multiple, ArrayRef(*amount));
}

void expand(tile::WindowOp window) {
  using enum arith::CmpIPredicate;
  LocatedBuilder builder(window.getLoc(), window);
  ArrayRef<int64_t> shape = window.getPointers().getType().getShape();
  auto indices = llvm::map_to_vector(llvm::seq<unsigned>(shape.size()), [&](unsigned axis) {
    return indicesOf(builder, window, axis);
  });

  Value base = promiseMultiple(builder, window.getBase(), window.getAlignment());
  auto strides = llvm::to_vector(ValueRange(window.getStrides()));
  if (std::optional<unsigned> bytes = window.getAlignment())
    for (Value &stride : llvm::drop_end(strides))
      stride = promiseMultiple(builder, stride, *bytes / tile::pointeeBytesOf(base));

  Value distance;
  for (auto [index, stride] : llvm::zip_equal(indices, strides)) {
    Value term = widen(builder, index);
    if (tile::integerOf(stride) != 1)
      term = arith::MulIOp::create(builder, term, splatLike(builder, stride, term));
    accumulate<arith::AddIOp>(builder, distance, term);
  }
  Value mask;
  for (int32_t axis : window.getChecked()) {
    Value index = indices[axis];
    Value hasStarted = arith::CmpIOp::create(builder, sge, index, integerLike(builder, index, 0));
    auto [compared, extent] = promoted(builder, index, window.getExtents()[axis]);
    Value isBeforeEnd = arith::CmpIOp::create(builder, slt, compared, extent);
    accumulate<arith::AndIOp>(builder, mask,
                              arith::AndIOp::create(builder, hasStarted, isBeforeEnd));
  }
  Value pointers = tile::AddPointerOp::create(builder, broadcast(builder, base, shape), distance);
  window->replaceAllUsesWith(
      ValueRange{pointers, broadcast(builder, mask ? mask : boolean(builder, true), shape)});
  window.erase();
}

} // namespace

void expandWindows(Kernel kernel, const Planning &) { kernel.walk(expand); }

} // namespace tilewright
