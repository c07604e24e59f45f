#include "Pullbacks.h"

#include "Activity.h"
#include "Partials.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

using enum arith::CmpFPredicate;

/// `where(positions == i, bits, 0)`, whose bitwise or is how the language takes one element.
bool picksOne(Value bits) {
  auto select = bits.getDefiningOp<arith::SelectOp>();
  if (!select || !tile::isAllZero(select.getFalseValue()))
    return tile::elementsOf(bits) == 1;
  Operation *test = select.getCondition().getDefiningOp();
  while (isa_and_nonnull<tile::RearrangingOp>(test))
    test = test->getOperand(0).getDefiningOp();
  auto compare = dyn_cast_or_null<arith::CmpIOp>(test);
  return (compare && compare.getPredicate() == arith::CmpIPredicate::eq) ||
         picksOne(select.getTrueValue());
}

/// Elements that tie for an extreme have equal shares.
Value ofReduce(LocatedBuilder &builder, tile::ReduceOp op, Value gradient) {
  Value source = op.getOperand(0);
  auto spread = [&](Value result) {
    return Term(builder, repeated(builder, result, source, op.getAxis()));
  };
  if (!isExtreme(op.getSymmetricOperation()))
    return spread(gradient);
  Term x(builder, source);
  Value wins = x.equals(spread(op.getResult(0)));
  Term winners(builder, reduced(builder, x.like(1).where(wins), op.getAxis()));
  return spread(Term(builder, gradient) / winners).where(wins);
}

Value ofRunningSum(LocatedBuilder &builder, tile::ScanOp op, Value gradient) {
  auto scan = cast<tile::ScanOp>(builder.clone(*op));
  scan->setOperand(0, gradient);
  scan.setReverse(!op.getReverse());
  scan.getResult(0).setType(gradient.getType());
  Block &combiner = scan.getCombiner().front();
  for (Value scalar : llvm::concat<Value>(ValueRange(combiner.getArguments()),
                                          ValueRange(combiner.front().getResults())))
    scalar.setType(tile::elementTypeOf(gradient));
  return scan.getResult(0);
}

/// The largest magnitude along an axis, which is NaN if any is.
Value magnitudesAlong(LocatedBuilder &builder, Value block, unsigned axis) {
  return reduced(builder, Term(builder, block).apply<math::AbsFOp>(), axis,
                 arith::MaximumFOp::getOperationName());
}

/// The power of two that brings a block's largest element near the top of `f16`'s range. Infinities
/// and NaNs do not count, as they may be in rows that a mask drops later.
Term scaleForHalves(LocatedBuilder &builder, Value block) {
  constexpr int64_t kExponentBits = 0x7f800000;
  constexpr double kTop = 0x1p14;
  constexpr double kLeast = 0x1p-100;
  Term sizes =
      Term(builder, reshaped(builder, block, tile::elementsOf(block))).apply<math::AbsFOp>();
  Value finite = sizes.where(sizes.compare(OLT, std::numeric_limits<double>::infinity()));
  Value largest = Term(builder, reduced(builder, finite, 0, arith::MaxNumFOp::getOperationName()))
                      .apply<arith::MaxNumFOp>(kLeast);
  Value bits = arith::BitcastOp::create(builder, builder.getI32Type(), largest);
  bits = arith::AndIOp::create(builder, bits, integerLike(builder, bits, kExponentBits));
  return Term(builder, arith::BitcastOp::create(builder, largest.getType(), bits)) * (1 / kTop);
}

/// `gradient @ b.T` for `a`, and `a.T @ gradient` for `b`.
Value ofDot(LocatedBuilder &builder, tile::DotOp op, bool isOfA, Value gradient) {
  Value other = isOfA ? op.getB() : op.getA();
  // A masked row or column is all zeros on one side, and may hold anything on the other.
  unsigned across = tile::shapeOf(gradient).size() - (isOfA ? 2 : 1);
  auto silenced = [&](Value block, Value partner) {
    Term largest(builder, magnitudesAlong(builder, partner, across));
    Value counts = repeated(builder, largest.compare(UNE, 0.0), block, across);
    return Term(builder, block).where(counts);
  };
  Value factor = silenced(other, gradient);
  Term terms = silenced(gradient, other);

  Type element = tile::elementTypeOf(other);
  if (element.isFloat(8))
    element = builder.getBF16Type();
  // Gradients are often too small for `f16`.
  std::optional<Term> scale;
  if (element.isF16()) {
    scale = scaleForHalves(builder, terms);
    terms = terms * Term(builder, splatLike(builder, scale->inverse(), terms));
  }
  Value first = converted(builder, terms, element);
  Value second = transposed(builder, converted(builder, factor, element));
  Value zeros = zerosOf(builder, gradientTypeOf(op->getOperand(!isOfA).getType()));
  Term product(builder, tile::DotOp::create(builder, isOfA ? first : second, isOfA ? second : first,
                                            zeros, op.getPrecision(), IntegerAttr()));
  return scale ? product * Term(builder, splatLike(builder, *scale, product)) : product;
}

Value ofTranspose(LocatedBuilder &builder, tile::TransposeOp op, Value gradient, Type type) {
  SmallVector<int32_t> inverse(op.getOrder().size());
  for (auto [axis, source] : llvm::enumerate(op.getOrder()))
    inverse[source] = static_cast<int32_t>(axis);
  return tile::TransposeOp::create(builder, type, gradient, inverse);
}

Value ofJoin(LocatedBuilder &builder, unsigned operand, Value gradient, Type type) {
  return tile::SplitOp::create(builder, type, type, gradient)->getResult(operand);
}

/// `-gradient * (a / b) / b`, from the left. The last two factors alone may be too small for a
/// float, as in the logarithm of a sigmoid.
Value ofDivisor(LocatedBuilder &builder, Operation *op, Value gradient) {
  Term scaled = Term(builder, gradient).absorbing(Term(builder, op->getResult(0)));
  return -scaled.absorbing(Term(builder, op->getOperand(1)).inverse());
}

/// Whether the result has the operand's value, but for rounding, or else its bits.
bool onlyConverts(Operation *op) {
  if (isa<arith::BitcastOp>(op))
    return tile::elementTypeOf(op->getOperand(0)).isInteger() ||
           tile::elementTypeOf(op->getResult(0)).isInteger();
  auto call = dyn_cast<tile::LibdeviceOp>(op);
  return isa<tile::CastFloatOp, tile::PromiseOp>(op) ||
         (call && call.getSymbol().starts_with("__nv_double2float"));
}

StringRef whyNoDerivative(Operation *op) {
  if (isa<tile::InlineAsmOp>(op))
    return "inline assembly has no derivative. Use the language's functions for this value";
  if (isa<tile::ScaledDotOp>(op))
    return "a scaled dot has no derivative. Scale the operands, and use tl.dot";
  if (isa<arith::BitcastOp>(op) || !isa<FloatType>(tile::elementTypeOf(op->getResult(0))))
    return "arithmetic on a float's bits has no derivative. Compute this value with floats";
  return "this function's derivative is not known. Compute this value with others";
}

} // namespace

bool isExtreme(Operation *op) {
  return isa_and_nonnull<arith::MaxNumFOp, arith::MinNumFOp, arith::MaximumFOp, arith::MinimumFOp>(
      op);
}

bool reducesToExtreme(Operation *op) {
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  return reduce && isExtreme(reduce.getSymmetricOperation());
}

bool hasPullback(Operation *op) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
    Operation *combiner = reduce.getSymmetricOperation();
    return isExtreme(combiner) || isa_and_nonnull<arith::AddFOp>(combiner) ||
           (isa_and_nonnull<arith::OrIOp>(combiner) && picksOne(op->getOperand(0)));
  }
  Block &combiner = op->getRegion(0).front();
  return op->getNumResults() == 1 && combiner.getOperations().size() == 2 &&
         isa<arith::AddFOp>(combiner.front()) &&
         llvm::equal(combiner.front().getOperands(), combiner.getArguments()) &&
         combiner.back().getOperand(0) == combiner.front().getResult(0);
}

Value pullBack(LocatedBuilder &builder, Operation *op, unsigned operand, ValueRange gradients,
               Tape &tape) {
  Value gradient = gradients.front();
  Value source = op->getOperand(operand);
  Type type = gradientTypeOf(source.getType());
  if (onlyConverts(op))
    return converted(builder, gradient, tile::elementTypeOf(type));
  if (isa<tile::ProductOp>(op) && operand == 2)
    return gradient;
  if (isa<arith::DivFOp>(op) && operand == 1)
    return ofDivisor(builder, op, gradient);
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::SelectOp select) {
        Term all(builder, gradient);
        return operand == 1 ? all.where(select.getCondition())
                            : all.like(0).where(select.getCondition(), all);
      })
      .Case<tile::SplatOp, tile::BroadcastOp>(
          [&](auto) { return summedTo(builder, gradient, source); })
      .Case([&](tile::ReshapeOp) { return tile::ReshapeOp::create(builder, type, gradient); })
      .Case([&](tile::TransposeOp typed) { return ofTranspose(builder, typed, gradient, type); })
      .Case([&](tile::JoinOp) { return ofJoin(builder, operand, gradient, type); })
      .Case([&](tile::SplitOp) {
        return tile::JoinOp::create(builder, type, gradient, gradients[1]);
      })
      .Case([&](tile::GatherOp gather) {
        return tape.scatterSum(builder, type, gradient, gather.getIndices(), gather.getAxis());
      })
      .Case([&](tile::ReduceOp reduce) { return ofReduce(builder, reduce, gradient); })
      .Case([&](tile::ScanOp scan) { return ofRunningSum(builder, scan, gradient); })
      .Default([&](Operation *) -> Value {
        auto dot = dyn_cast<tile::DotOp>(op);
        if (dot && isa<FloatType>(tile::elementTypeOf(source)))
          return ofDot(builder, dot, operand == 0, gradient);
        if (std::optional<Term> partial = partialOf(builder, op, operand))
          return Term(builder, gradient).absorbing(*partial);
        refuse(op, whyNoDerivative(op));
        return {};
      });
}

} // namespace tilewright::gradient
