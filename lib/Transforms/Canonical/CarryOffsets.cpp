// Takes pointers and offsets that a loop only advances out of the values that it carries, so that
// they stay formulas of the loop's index.
//
//     for k in range(0, K, 64):              for n in range(trips):
//         x = load(p)                  ->        k = 64 * n
//         p += 64 * stride                       x = load(p + n * (64 * stride))
//
// A block that advances by varying scalars carries their sum instead. Offsets of pointers have 64
// bits, since the steps together may reach further than any one of them.

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// What an iteration adds to a carried value, or subtracts.
struct Advance {
  Value amount;
  bool isSubtracted;
};

std::optional<SmallVector<Advance>> advancesOf(scf::ForOp loop, BlockArgument carried) {
  SmallVector<Advance> advances;
  for (Value value = loop.getTiedLoopYieldedValue(carried)->get(); value != carried;) {
    Operation *op = value.getDefiningOp();
    // `multiple_of` in the loop's body changes no value.
    if (auto promise = dyn_cast_or_null<tile::PromiseOp>(op)) {
      value = promise.getSource();
      continue;
    }
    if (!isa_and_nonnull<tile::AddPointerOp, arith::AddIOp, arith::SubIOp>(op) ||
        op->getParentOp() != loop)
      return std::nullopt;
    unsigned side = isa<arith::AddIOp>(op) && op->getOperand(1) == carried ? 1 : 0;
    advances.push_back({op->getOperand(1 - side), isa<arith::SubIOp>(op)});
    value = op->getOperand(side);
  }
  return advances;
}

Type offsetTypeOf(Value carried) {
  return tile::holdsPointers(carried) ? IntegerType::get(carried.getContext(), 64)
                                      : tile::elementTypeOf(carried);
}

/// The sum of the advances: a scalar if they are all uniform.
Value totalOf(LocatedBuilder &builder, ArrayRef<Advance> advances, Value carried) {
  Value total = integer(builder, offsetTypeOf(carried), 0);
  for (auto [amount, isSubtracted] : advances) {
    if (Value scalar = scalarOf(builder, amount); scalar && !tile::isBlock(total))
      amount = scalar;
    if (tile::holdsPointers(carried))
      amount = widen(builder, amount);
    if (!tile::isBlock(total))
      total = splatLike(builder, total, amount);
    total = isSubtracted ? builder.createOrFold<arith::SubIOp>(total, amount)
                         : builder.createOrFold<arith::AddIOp>(total, amount);
  }
  return total;
}

Value advance(LocatedBuilder &builder, Value start, Value offset) {
  if (!tile::isBlock(offset))
    offset = splatLike(builder, offset, start);
  if (tile::holdsPointers(start))
    return tile::AddPointerOp::create(builder, start, offset);
  return arith::AddIOp::create(builder, start, offset);
}

/// Leaves `carried` unused and unchanged by the loop, for `simplify` to remove.
void replaceCarried(scf::ForOp loop, BlockArgument carried, Value inside, Value after) {
  carried.replaceAllUsesWith(inside);
  loop.getTiedLoopResult(carried).replaceAllUsesWith(after);
  loop.getTiedLoopYieldedValue(carried)->set(carried);
}

void computeFromIndex(scf::ForOp loop, BlockArgument carried, ArrayRef<Advance> advances) {
  Value trips = countFromZero(loop);
  LocatedBuilder builder(carried.getLoc(), loop);
  Value step = totalOf(builder, advances, carried);
  Value start = loop.getTiedLoopInit(carried)->get();
  auto valueAfter = [&](Value count) {
    Type type = offsetTypeOf(carried);
    if (count.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
      count = arith::TruncIOp::create(builder, type, count);
    else if (count.getType() != type)
      count = arith::ExtSIOp::create(builder, type, count);
    return advance(builder, start,
                   arith::MulIOp::create(builder, splatLike(builder, count, step), step));
  };
  Value after = valueAfter(trips);
  builder.setInsertionPointToStart(loop.getBody());
  replaceCarried(loop, carried, valueAfter(loop.getInductionVar()), after);
}

scf::ForOp carrySum(scf::ForOp loop, BlockArgument carried, ArrayRef<Advance> advances) {
  LocatedBuilder builder(carried.getLoc(), loop);
  Value zero = integer(builder, offsetTypeOf(carried), 0);
  builder.setInsertionPoint(loop.getBody()->getTerminator());
  Value step = totalOf(builder, advances, carried);
  unsigned number = carried.getArgNumber();

  IRRewriter rewriter(builder);
  auto addStep = [&](OpBuilder &inner, Location location, ArrayRef<BlockArgument> sums) {
    return SmallVector<Value>{arith::AddIOp::create(inner, location, sums.front(), step)};
  };
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(rewriter, zero, false, addStep));
  carried = loop.getBody()->getArgument(number);
  Value start = loop.getTiedLoopInit(carried)->get();
  builder.setInsertionPointAfter(loop);
  Value after = advance(builder, start, loop.getResults().back());
  builder.setInsertionPointToStart(loop.getBody());
  replaceCarried(loop, carried, advance(builder, start, loop.getRegionIterArgs().back()), after);
  return loop;
}

} // namespace

void carryOffsets(Kernel kernel, const Planning &) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (scf::ForOp loop : loops) {
    for (unsigned number : llvm::seq(loop.getNumRegionIterArgs())) {
      BlockArgument carried = loop.getRegionIterArg(number);
      std::optional<SmallVector<Advance>> advances = advancesOf(loop, carried);
      if (!advances || advances->empty())
        continue;
      auto isInvariant = [&](Advance a) { return loop.isDefinedOutsideOfLoop(a.amount); };
      auto isUniform = [](Advance a) {
        return a.amount.getDefiningOp<tile::SplatOp>() || tile::constantOf(a.amount);
      };
      if (llvm::all_of(*advances, isInvariant))
        computeFromIndex(loop, carried, *advances);
      else if (tile::isBlock(carried) && llvm::all_of(*advances, isUniform))
        loop = carrySum(loop, carried, *advances);
    }
  }
}

} // namespace tilewright
