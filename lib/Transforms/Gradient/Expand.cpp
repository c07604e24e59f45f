#include "Expand.h"

#include "Pullbacks.h"
#include "Utils/Copy.h"
#include "Utils/Counting.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

using Values = SmallVector<Value>;

/// Runs a region's scalar code on whole blocks. Both arms of a branch run, and a select picks.
class Vectorizer {
public:
  Vectorizer(LocatedBuilder &builder, Value shaped) : builder(builder), shaped(shaped) {}

  Values run(Block &block, ValueRange arguments = {}) {
    blocks.map(block.getArguments(), arguments);
    for (Operation &op : block.without_terminator()) {
      if (auto branch = dyn_cast<scf::IfOp>(op); branch && op.getNumResults() > 0) {
        Values taken = run(*branch.thenBlock());
        Values others = run(*branch.elseBlock());
        Value condition = blocksOf(branch.getCondition()).front();
        for (auto [result, a, b] : llvm::zip(branch.getResults(), taken, others))
          blocks.map(result, arith::SelectOp::create(builder, condition, a, b));
      } else if (op.getNumResults() > 0) {
        vectorize(op);
      }
    }
    return blocksOf(block.getTerminator()->getOperands());
  }

private:
  void vectorize(Operation &op) {
    if (op.getNumRegions() > 0 || GlobalAccess::of(&op))
      refuse(&op, "a function of single elements has this loop or access");
    if (op.getNumOperands() == 0 || op.getNumRegions() > 0) {
      for (Value result : op.getResults())
        blocks.map(result, splatLike(builder, standInFor(result), shaped));
      return;
    }
    Values operands = blocksOf(op.getOperands());
    Operation *copy = builder.clone(op);
    copy->setOperands(operands);
    for (Value result : copy->getResults())
      result.setType(tile::withElementType(shaped.getType(), result.getType()));
    blocks.map(op.getResults(), copy->getResults());
  }

  Value standInFor(Value result) {
    Operation *op = result.getDefiningOp();
    if (op->getNumRegions() > 0)
      return UnrealizedConversionCastOp::create(builder, result.getType(), ValueRange())
          .getResult(0);
    return builder.clone(*op)->getResult(cast<OpResult>(result).getResultNumber());
  }

  Values blocksOf(ValueRange scalars) {
    return llvm::map_to_vector(scalars, [&](Value scalar) {
      return blocks.contains(scalar) ? blocks.lookup(scalar) : splatLike(builder, scalar, shaped);
    });
  }

  LocatedBuilder &builder;
  Value shaped;
  IRMapping blocks;
};

Values combined(LocatedBuilder &builder, Operation *op, Values first, const Values &second) {
  first.append(second);
  return Vectorizer(builder, first.front()).run(op->getRegion(0).front(), first);
}

/// A reduction of one element never calls its combiner, so any that suits the type will do.
Value onlyElementOf(LocatedBuilder &builder, Value block) {
  Type element = tile::elementTypeOf(block);
  Value flat = reshaped(builder, block, 1);
  StringRef combiner = isa<FloatType>(element) ? arith::AddFOp::getOperationName()
                                               : arith::OrIOp::getOperationName();
  return reduced(builder, flat, 0, combiner);
}

Values expandReduce(LocatedBuilder &builder, tile::ReduceOp op) {
  Shape shape = tile::shapeOf(op.getOperand(0));
  int64_t size = shape[op.getAxis()];
  int64_t inner = axisStride(shape, op.getAxis());
  Values blocks = llvm::map_to_vector(op.getSources(), [&](Value block) {
    return reshaped(builder, block, {tile::elementsOf(block) / size / inner, size, inner});
  });
  for (; size > 1; size /= 2) {
    Values uppers;
    for (Value &block : blocks)
      std::tie(block, uppers.emplace_back()) = halvesAlong(builder, block, 1);
    blocks = combined(builder, op, blocks, uppers);
  }
  for (auto [block, result] : llvm::zip(blocks, op.getResults()))
    block = tile::isBlock(result)
                ? reshaped(builder, block, cast<ShapedType>(result.getType()).getShape())
                : onlyElementOf(builder, block);
  return blocks;
}

/// Hillis and Steele's scan: each element takes in the one 1, 2, 4, ... places before it.
Values expandScan(LocatedBuilder &builder, tile::ScanOp op) {
  Values blocks = op.getSources();
  Value positions = positionsIn(builder, blocks.front(), op.getAxis());
  int64_t size = tile::shapeOf(positions)[op.getAxis()];
  for (int64_t distance = 1; distance < size; distance *= 2) {
    Value from = arith::AddIOp::create(
        builder, positions,
        integerLike(builder, positions, op.getReverse() ? distance : -distance));
    Value exists = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, from,
                                         integerLike(builder, from, size));
    Values earlier = llvm::map_to_vector(blocks, [&](Value block) -> Value {
      return tile::GatherOp::create(builder, block.getType(), block, from, op.getAxis());
    });
    Values longer = combined(builder, op, earlier, blocks);
    for (auto [block, next] : llvm::zip(blocks, longer))
      block = arith::SelectOp::create(builder, exists, next, block);
  }
  return blocks;
}

/// A dry run counts the iterations, and a `for` then makes that many.
Values expandWhile(LocatedBuilder &builder, scf::WhileOp loop) {
  Value zero = integer(builder, builder.getI32Type(), 0);
  Value one = integer(builder, builder.getI32Type(), 1);
  IRMapping copies;
  replay(builder, *loop, copies);
  auto dry = cast<scf::WhileOp>(copies.lookup(loop.getOperation()));
  dry.getBeforeBody()->addArgument(zero.getType(), loop.getLoc());
  Value count = dry.getAfterBody()->addArgument(zero.getType(), loop.getLoc());
  LocatedBuilder atEnd(loop.getLoc(), dry.getYieldOp());
  Value next = arith::AddIOp::create(atEnd, count, one);
  Value trips = carryMore(dry, zero, next)->getResults().back();

  auto test = [&](OpBuilder &at, ValueRange carried) {
    Values passed = copyBlock(at, *loop.getBeforeBody(), carried);
    passed.erase(passed.begin());
    return passed;
  };
  auto counted = scf::ForOp::create(
      builder, zero, trips, one, loop.getInits(),
      [&](OpBuilder &at, Location location, Value, ValueRange carried) {
        scf::YieldOp::create(at, location, copyBlock(at, *loop.getAfterBody(), test(at, carried)));
      });
  return test(builder, counted.getResults());
}

bool needsExpanding(Operation *op) {
  return isa<scf::WhileOp, tile::MapOp>(op) || (isa<tile::CombiningOp>(op) && !hasPullback(op));
}

Values expansionOf(Operation *op) {
  LocatedBuilder builder(op->getLoc(), op);
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return expandWhile(builder, loop);
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return expandReduce(builder, reduce);
  if (auto scan = dyn_cast<tile::ScanOp>(op))
    return expandScan(builder, scan);
  return Vectorizer(builder, op->getOperand(0)).run(op->getRegion(0).front(), op->getOperands());
}

} // namespace

void expand(Kernel kernel, const GradientRequest &request) {
  Activity activity(kernel, request);
  SmallVector<Operation *> found;
  SmallVector<scf::ForOp> longLoops;
  std::optional<StrideAnalysis> strides;
  kernel.walk([&](Operation *op) {
    auto loop = dyn_cast<scf::ForOp>(op);
    if (!(needsExpanding(op) || loop) || !activity.matters(op))
      return;
    found.push_back(op);
    if (loop && !hasSmallCount(loop, strides))
      longLoops.push_back(loop);
  });
  llvm::for_each(longLoops, widenBounds);
  // Inner ones come first, so what is copied has been expanded.
  for (Operation *op : found) {
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      countFromZero(loop);
    } else {
      op->replaceAllUsesWith(expansionOf(op));
      op->erase();
    }
  }
}

} // namespace tilewright::gradient
