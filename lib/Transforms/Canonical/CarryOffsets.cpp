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
#include "Utils/Counting.h"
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

/// For a loop with a step of 1.
void computeFromIndex(scf::ForOp loop, BlockArgument carried, ArrayRef<Advance> advances) {
  LocatedBuilder builder(carried.getLoc(), loop);
  Value step = totalOf(builder, advances, carried);
  Value start = loop.getTiedLoopInit(carried)->get();
  auto asOffset = [&](Value index) -> Value {
    Type type = offsetTypeOf(carried);
    if (index.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
      return builder.createOrFold<arith::TruncIOp>(type, index);
    return index.getType() == type ? index : builder.createOrFold<arith::ExtSIOp>(type, index);
  };
  Value first = asOffset(loop.getLowerBound());
  auto valueAt = [&](Value index) {
    Value count = builder.createOrFold<arith::SubIOp>(asOffset(index), first);
    return advance(builder, start,
                   arith::MulIOp::create(builder, splatLike(builder, count, step), step));
  };
  Value after =
      valueAt(arith::MaxSIOp::create(builder, loop.getUpperBound(), loop.getLowerBound()));
  builder.setInsertionPointToStart(loop.getBody());
  replaceCarried(loop, carried, valueAt(loop.getInductionVar()), after);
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
  SmallVector<std::pair<scf::ForOp, bool>> loops;
  std::optional<StrideAnalysis> strides;
  kernel.walk([&](scf::ForOp loop) {
    if (llvm::any_of(loop.getRegionIterArgs(),
                     [&](BlockArgument x) { return advancesOf(loop, x); }))
      loops.emplace_back(loop, hasSmallCount(loop, strides));
  });
  for (auto [loop, mayRenumber] : loops) {
    for (unsigned number : llvm::seq(loop.getNumRegionIterArgs())) {
      BlockArgument carried = loop.getRegionIterArg(number);
      std::optional<SmallVector<Advance>> advances = advancesOf(loop, carried);
      if (!advances || advances->empty())
        continue;
      auto isInvariant = [&](Advance a) { return loop.isDefinedOutsideOfLoop(a.amount); };
      auto isUniform = [](Advance a) {
        return a.amount.getDefiningOp<tile::SplatOp>() || tile::constantOf(a.amount);
      };
      bool isLinear = llvm::all_of(*advances, isInvariant);
      if (isLinear && mayRenumber)
        countFromZero(loop);
      if (isLinear && tile::integerOf(loop.getStep()) == 1)
        computeFromIndex(loop, carried, *advances);
      else if (tile::isBlock(carried) && llvm::all_of(*advances, isUniform))
        loop = carrySum(loop, carried, *advances);
    }
  }
}

} // namespace tilewright
