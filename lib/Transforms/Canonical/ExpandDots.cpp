// Writes the dots that no tensor core runs as they stand in terms of those that one does.
//
//     scaled_dot(a by s, b)    ->    dot(bf16(decode(a) * s), bf16(b))
//     dot(a, b) {tf32x3}       ->    high(a) low(b) + low(a) high(b) + high(a) high(b)
//
// It also merges a dot's batch axes into one.

#include "Utils/Build.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

class Expander {
public:
  explicit Expander(Operation *op) : builder(op->getLoc(), op), original(op) {}

  Value expand(tile::DotOp dot) {
    bool isTf32 = dot.getPrecision() == tile::Precision::Tf32x3;
    SmallVector<Value> left = partsOf(dot.getA(), dot.getPrecision());
    SmallVector<Value> right = partsOf(dot.getB(), dot.getPrecision());
    auto precision = isTf32 ? tile::Precision::Tf32 : tile::Precision::Ieee;
    Value zero = floatLike(builder, dot, 0);
    Value total = zero;
    for (size_t smallness = left.size() - 1; smallness > 0; --smallness)
      for (size_t at = 0; at <= smallness; ++at)
        total = product(left[at], right[smallness - at], total, precision);
    // The small parts of an infinity are NaN, and must not spoil an infinite result.
    Value isNumber = arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ, total, total);
    total = arith::SelectOp::create(builder, isNumber, total, zero);
    return arith::AddFOp::create(builder, dot.getAccumulator(),
                                 product(left[0], right[0], total, precision));
  }

  Value expand(tile::ScaledDotOp dot) {
    if (tile::elementBytesOf(dot.getA()) == 1 && tile::elementBytesOf(dot.getB()) == 1)
      remark(dot, "no-scaled-dot")
          << "decoded to 16-bit floats, at half the rate of 8-bit ones. Where "
             "a scale covers a whole block, scale the result of tl.dot";
    bool hasHalves =
        tile::elementTypeOf(dot.getA()).isF16() || tile::elementTypeOf(dot.getB()).isF16();
    Type element = hasHalves ? Type(builder.getF16Type()) : builder.getBF16Type();
    Value a = scaled(unpacked(dot.getA(), dot.getPacksAAcross()), dot.getAScale(), element,
                     dot.getFastMath());
    Value b = scaled(unpacked(transposed(builder, dot.getB()), dot.getPacksBAcross()),
                     dot.getBScale(), element, dot.getFastMath());
    return product(a, transposed(builder, b), dot.getAccumulator(), tile::Precision::Ieee);
  }

private:
  template <typename Op>
  Value with(Value left, int64_t right) {
    return Op::create(builder, left, integerLike(builder, left, right));
  }

  template <typename Op>
  Value convert(Type element, Value value) {
    return Op::create(builder, tile::withElementType(value.getType(), element), value);
  }

  Value castTo(Type element, Value value) {
    return tile::elementTypeOf(value) == element ? value
                                                 : convert<tile::CastFloatOp>(element, value);
  }

  Value product(Value a, Value b, Value accumulator, tile::Precision precision) {
    auto dot = tile::DotOp::create(builder, a, b, accumulator, precision, nullptr);
    dot->setDiscardableAttrs(original->getDiscardableAttrDictionary());
    return dot;
  }

  /// Narrow values whose sum is close to `x`, the largest first.
  SmallVector<Value> partsOf(Value x, tile::Precision precision) {
    Type f32 = builder.getF32Type();
    if (precision == tile::Precision::Tf32x3) {
      constexpr int64_t kStep = 1 << 13;
      constexpr double kLargestSafeToRound = 3.38e38;
      Value bits = convert<arith::BitcastOp>(builder.getI32Type(), x);
      bits = with<arith::AndIOp>(with<arith::AddIOp>(bits, kStep / 2), -kStep);
      Value isSafe = arith::CmpFOp::create(builder, arith::CmpFPredicate::OLT,
                                           math::AbsFOp::create(builder, x),
                                           floatLike(builder, x, kLargestSafeToRound));
      Value high =
          arith::SelectOp::create(builder, isSafe, convert<arith::BitcastOp>(f32, bits), x);
      return {high, arith::SubFOp::create(builder, x, high)};
    }
    SmallVector<Value> parts = {castTo(builder.getBF16Type(), x)};
    while (parts.size() < (precision == tile::Precision::Bf16x3 ? 2U : 3U)) {
      x = arith::SubFOp::create(builder, x, castTo(f32, parts.back()));
      parts.push_back(castTo(builder.getBF16Type(), x));
    }
    return parts;
  }

  /// Both e2m1 of each byte, along a new last axis. With its magnitude at the bottom of a `bf16`'s
  /// exponent, a code is its value times 2^-126. The two are made together, in one register.
  Value decodeE2m1(Value bytes) {
    constexpr int64_t kSpread = 1 | 1 << 12;
    constexpr int64_t kCodes = 0x000F000F;
    constexpr int64_t kToMagnitudeAndSign = 1 << 6 | 1 << 12;
    constexpr auto kMagnitudesAndSigns = static_cast<int32_t>(0x81C081C0);
    Value word = convert<arith::ExtUIOp>(builder.getI32Type(), bytes);
    word = with<arith::AndIOp>(with<arith::MulIOp>(word, kSpread), kCodes);
    word = with<arith::AndIOp>(with<arith::MulIOp>(word, kToMagnitudeAndSign), kMagnitudesAndSigns);
    auto lowHalfOf = [&](Value bits) {
      return convert<arith::BitcastOp>(builder.getBF16Type(),
                                       convert<arith::TruncIOp>(builder.getI16Type(), bits));
    };
    auto shape = llvm::to_vector(tile::shapeOf(bytes));
    shape.push_back(2);
    Value low = lowHalfOf(word);
    Value small = tile::JoinOp::create(builder, RankedTensorType::get(shape, builder.getBF16Type()),
                                       low, lowHalfOf(with<arith::ShRUIOp>(word, 16)));
    return arith::MulFOp::create(builder, small, floatLike(builder, small, 0x1p126));
  }

  /// The elements of an operand whose last axis is K.
  Value unpacked(Value rows, bool packsAcross) {
    if (!tile::elementTypeOf(rows).isInteger())
      return rows;
    if (packsAcross)
      return transposed(builder, unpacked(transposed(builder, rows), false));
    auto shape = llvm::to_vector(tile::shapeOf(rows));
    shape.back() *= 2;
    return reshaped(builder, decodeE2m1(rows), shape);
  }

  Value factorsOf(Value scale, bool fastMath) {
    Type f32 = builder.getF32Type();
    if (!tile::elementTypeOf(scale).isInteger())
      return castTo(f32, scale);
    Value exponent = convert<arith::ExtUIOp>(builder.getI32Type(), scale);
    // The smallest scale, 2^-127, is subnormal.
    Value factor = convert<arith::BitcastOp>(
        f32, with<arith::MaxSIOp>(with<arith::ShLIOp>(exponent, 23), 1 << 22));
    if (fastMath)
      return factor;
    Value isNan = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, exponent,
                                        integerLike(builder, exponent, UINT8_MAX));
    return arith::SelectOp::create(
        builder, isNan, floatLike(builder, factor, std::numeric_limits<double>::quiet_NaN()),
        factor);
  }

  Value scaled(Value rows, Value scale, Type element, bool fastMath) {
    if (!scale)
      return castTo(element, rows);
    // Where `bf16` holds both factors, one instruction rounds two products as `f32` would.
    bool isNarrow = element.isBF16() && tile::elementBytesOf(scale) == 1;
    Type working = isNarrow ? element : Type(builder.getF32Type());
    auto shape = llvm::to_vector(tile::shapeOf(scale));
    shape.push_back(1);
    Value factors = reshaped(builder, castTo(working, factorsOf(scale, fastMath)), shape);
    shape.back() = tile::elementsOf(rows) / tile::elementsOf(scale);
    Value groups = reshaped(builder, castTo(working, rows), shape);
    factors = tile::BroadcastOp::create(builder, groups.getType(), factors);
    return castTo(element, reshaped(builder, arith::MulFOp::create(builder, groups, factors),
                                    llvm::to_vector(tile::shapeOf(rows))));
  }

  LocatedBuilder builder;
  Operation *original;
};

template <typename Op>
void expand(Op dot) {
  dot.replaceAllUsesWith(Expander(dot).expand(dot));
  dot.erase();
}

void mergeBatchAxes(tile::DotOp dot) {
  LocatedBuilder builder(dot.getLoc(), dot);
  auto shape = llvm::to_vector(dot.getType().getShape());
  for (OpOperand &use : dot->getOpOperands()) {
    auto matrix = tile::shapeOf(use.get()).last(2);
    int64_t batches = tile::elementsOf(use.get()) / matrix[0] / matrix[1];
    use.set(reshaped(builder, use.get(), {batches, matrix[0], matrix[1]}));
  }
  dot.getResult().setType(dot.getAccumulator().getType());
  builder.setInsertionPointAfter(dot);
  Value result = reshaped(builder, dot, shape);
  dot.getResult().replaceAllUsesExcept(result, result.getDefiningOp());
}

} // namespace

void expandDots(Kernel kernel, const Planning &) {
  kernel.walk([](tile::ScaledDotOp dot) { expand(dot); });
  kernel.walk([](tile::DotOp dot) {
    if (dot.getPrecision() != tile::Precision::Ieee && dot.getPrecision() != tile::Precision::Tf32)
      expand(dot);
  });
  kernel.walk([](tile::DotOp dot) {
    if (dot.getType().getRank() > 3)
      mergeBatchAxes(dot);
  });
}

} // namespace tilewright
