// In a checked build, tests `assume` and `multiple_of`. Every build turns an assumption about a
// scalar's sign or divisor into a promise, which the analyses read.
//
//     assume(n > 0)             ->    assert n > 0; n = promise(n, nonnegative)
//     i = multiple_of(j, 16)          assert j % 16 == 0
//                                     i = multiple_of(j, 16)
//
// It runs first, while each promise still stands where the user made it.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

Value isZero(LocatedBuilder &builder, Value value) {
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, value,
                               integerLike(builder, value, 0));
}

Value isPastTheFirst(LocatedBuilder &builder, Value block, unsigned axis) {
  Shape shape = tile::shapeOf(block);
  Value positions =
      tile::RangeOp::create(builder, RankedTensorType::get(shape[axis], builder.getI32Type()));
  Value past = arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, positions,
                                     integerLike(builder, positions, 0));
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
      isZero(builder, arith::AndIOp::create(builder, value, integerLike(builder, value, lowBits)));
  for (auto [axis, promised] : llvm::enumerate(promise.getAmounts()))
    if (tile::isBlock(value) && promised > 1)
      holds = arith::OrIOp::create(builder, holds, isPastTheFirst(builder, value, axis));
  tile::AssertOp::create(builder, holds,
                         llvm::formatv("tl.multiple_of is false: the {0} is no multiple of {1}",
                                       isPointer ? "address" : "value", amount)
                             .str());
}

void promiseAfter(tile::AssumeOp assume, Value scalar, tile::Promise kind,
                  ArrayRef<int64_t> amounts) {
  if (!mayBeIndex(scalar) || tile::constantOf(scalar) || scalar.getDefiningOp<tile::ProgramIdOp>())
    return;
  LocatedBuilder builder(assume.getLoc(), assume);
  auto promised = tile::PromiseOp::create(builder, scalar, kind, amounts);
  scalar.replaceUsesWithIf(promised, [&](OpOperand &use) {
    Operation *user = assume->getBlock()->findAncestorOpInBlock(*use.getOwner());
    return user && assume->isBeforeInBlock(user);
  });
}

void learnFrom(Value condition, tile::AssumeOp assume) {
  using enum arith::CmpIPredicate;
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    for (Value term : llvm::to_vector(both->getOperands()))
      learnFrom(term, assume);
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || tile::isBlock(condition))
    return;
  Value left = test.getLhs();
  Value right = test.getRhs();
  bool isLess = llvm::is_contained({slt, sle}, test.getPredicate());
  if (isLess)
    std::swap(left, right);
  if ((isLess || llvm::is_contained({sgt, sge}, test.getPredicate())) &&
      tile::integerOf(right) >= 0)
    promiseAfter(assume, left, tile::Promise::NonNegative, {1});
  auto remainder = left.getDefiningOp<arith::RemSIOp>();
  if (test.getPredicate() != eq || !tile::isAllZero(right) || !remainder)
    return;
  if (int64_t divisor = tile::integerOf(remainder.getRhs()).value_or(0); divisor > 0)
    promiseAfter(assume, remainder.getLhs(), tile::Promise::Multiple, {divisor & -divisor});
}

} // namespace

void checkPromises(Kernel kernel, const Planning &planning) {
  bool checked = planning.options.checked;
  kernel.walk([&](tile::PromiseOp promise) {
    if (checked && promise.getKind() == tile::Promise::Multiple)
      checkMultiple(promise);
  });
  kernel.walk([&](tile::AssumeOp assume) {
    LocatedBuilder builder(assume.getLoc(), assume);
    if (checked)
      tile::AssertOp::create(builder, assume.getCondition(), "tl.assume is false");
    learnFrom(assume.getCondition(), assume);
    assume.erase();
  });
}

} // namespace tilewright
