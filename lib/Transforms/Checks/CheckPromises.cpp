// In a checked build, tests `assume` and `multiple_of`. Any other build drops the assumptions.
//
//     assume(n > 0)             ->    assert n > 0
//     i = multiple_of(j, 16)          assert j % 16 == 0
//                                     i = multiple_of(j, 16)
//
// It runs first, while each promise still stands where the user made it.

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

Value constantLike(LocatedBuilder &builder, Value shaped, int64_t number) {
  return splatLike(builder, integer(builder, tile::elementTypeOf(shaped), number), shaped);
}

Value isZero(LocatedBuilder &builder, Value value) {
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, value,
                               constantLike(builder, value, 0));
}

Value isPastTheFirst(LocatedBuilder &builder, Value block, unsigned axis) {
  Shape shape = tile::shapeOf(block);
  Value positions =
      tile::RangeOp::create(builder, RankedTensorType::get(shape[axis], builder.getI32Type()));
  Value past = arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, positions,
                                     constantLike(builder, positions, 0));
  SmallVector<int64_t> line(shape.size(), 1);
  line[axis] = shape[axis];
  Type mask = tile::withElementType(block.getType(), builder.getI1Type());
  past =
      builder.createOrFold<tile::ReshapeOp>(RankedTensorType::get(line, builder.getI1Type()), past);
  return builder.createOrFold<tile::BroadcastOp>(mask, past);
}

/// The host's allocators align to less than a GPU's, so the simulator is asked what an address
/// would be there. On a GPU this is a copy.
Value asOnGpu(LocatedBuilder &builder, Value address) {
  return tile::InlineAsmOp::create(builder, address.getType(), address,
                                   "mov.b64 $0, $1;\n\t// tilewright.rebase $0", "=l,l",
                                   /*pack=*/1, /*pure=*/true)
      .getResult(0);
}

/// The promise is about the start of each run, and only the first element is sure to be one.
void checkMultiple(tile::PromiseOp promise) {
  int64_t amount = *llvm::max_element(promise.getAmounts());
  if (amount <= 1)
    return;
  LocatedBuilder builder(promise.getLoc(), promise);
  Value value = promise.getSource();
  bool isPointer = tile::holdsPointers(value);
  if (isPointer)
    value = tile::CastPointerOp::create(
        builder, tile::withElementType(value.getType(), builder.getI64Type()), value);
  if (isPointer && amount > kVectorBytes)
    value = asOnGpu(builder, value);
  unsigned width = tile::elementTypeOf(value).getIntOrFloatBitWidth();
  int64_t lowBits = llvm::SignExtend64(amount - 1, width);
  Value holds =
      isZero(builder, arith::AndIOp::create(builder, value, constantLike(builder, value, lowBits)));
  for (auto [axis, promised] : llvm::enumerate(promise.getAmounts()))
    if (tile::isBlock(value) && promised > 1)
      holds = arith::OrIOp::create(builder, holds, isPastTheFirst(builder, value, axis));
  tile::AssertOp::create(builder, holds,
                         llvm::formatv("tl.multiple_of is false: the {0} is no multiple of {1}",
                                       isPointer ? "address" : "value", amount)
                             .str());
}

} // namespace

void checkPromises(Kernel kernel, const Planning &planning) {
  bool checked = planning.options.checked;
  kernel.walk([&](tile::AssumeOp assume) {
    LocatedBuilder builder(assume.getLoc(), assume);
    if (checked)
      tile::AssertOp::create(builder, assume.getCondition(), "tl.assume is false");
    assume.erase();
  });
  kernel.walk([&](tile::PromiseOp promise) {
    if (checked && promise.getKind() == tile::Promise::Multiple)
      checkMultiple(promise);
  });
}

} // namespace tilewright
