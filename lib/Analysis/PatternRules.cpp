#include "PatternRules.h"

#include "Magnitudes.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace tilewright {
namespace {

using Step = std::optional<int64_t>;
constexpr uint64_t kMaxDivisor = Pattern::kMaxDivisor;

uint64_t divisorOf(int64_t number) { return llvm::MinAlign(number, kMaxDivisor); }

Provisos unite(Provisos a, const Provisos &b) {
  for (Value value : b)
    if (!llvm::is_contained(a, value))
      a.push_back(value);
  return a;
}

std::optional<Provisos> bothNonNegative(const Pattern &a, const Pattern &b) {
  if (!a.nonNegative || !b.nonNegative)
    return std::nullopt;
  return unite(*a.nonNegative, *b.nonNegative);
}

/// Combines two patterns' steps. The divisor is one that both operands share.
Pattern zipSteps(const Pattern &a, const Pattern &b, function_ref<Step(int64_t, int64_t)> combine) {
  Pattern result;
  for (auto [x, y] : llvm::zip_equal(a.steps, b.steps))
    result.steps.push_back(x && y ? combine(*x, *y) : std::nullopt);
  uint32_t known = result.knownBits();
  result.divisor = std::min(a.divisorWithout(known), b.divisorWithout(known));
  result.provisos = unite(a.provisos, b.provisos);
  result.pastSeam = a.pastSeam | b.pastSeam;
  return result;
}

/// What any function of two elements keeps: it is constant where both are.
Pattern constantWhereBoth(const Pattern &a, const Pattern &b) {
  Pattern result = zipSteps(a, b, [](int64_t x, int64_t y) { return x || y ? Step() : 0; });
  result.divisor = 1;
  return result;
}

Pattern forgetSteps(Pattern pattern, uint32_t keptBits) {
  pattern.divisor = pattern.divisorWithout(keptBits);
  for (auto [bit, step] : llvm::enumerate(pattern.steps))
    if (!(keptBits >> bit & 1))
      step.reset();
  return pattern;
}

Pattern add(const Pattern &a, const Pattern &b) {
  Pattern result = zipSteps(a, b, [](int64_t x, int64_t y) { return llvm::checkedAdd(x, y); });
  result.nonNegative = bothNonNegative(a, b);
  return result;
}

Pattern scale(Pattern pattern, int64_t factor) {
  for (Step &step : pattern.steps) {
    Step scaled = step ? llvm::checkedMul(*step, factor) : std::nullopt;
    if (step && !scaled)
      pattern.divisor = std::min(pattern.divisor, divisorOf(*step));
    step = scaled;
  }
  pattern.divisor = std::min(pattern.divisor * divisorOf(factor), kMaxDivisor);
  if (factor < 0)
    pattern.nonNegative.reset();
  return pattern;
}

Pattern multiply(const Pattern &a, const Pattern &b) {
  Pattern result = constantWhereBoth(a, b);
  result.divisor = std::min(a.divisorWithout(0) * b.divisorWithout(0), kMaxDivisor);
  result.nonNegative = bothNonNegative(a, b);
  return result;
}

/// Elements that differ only in `bits` lie between two neighbouring multiples of `size`, and the
/// first of them is such a multiple.
struct Group {
  uint64_t size = 1;
  uint32_t bits = 0;
};

/// The largest groups whose size divides `limit`, within `allowedBits`.
Group groupOf(const Pattern &pattern, uint64_t limit, uint32_t allowedBits) {
  for (uint64_t size = std::min(pattern.divisor, limit); size > 1; size /= 2) {
    Group group{size};
    uint64_t span = 0;
    for (auto [bit, step] : llvm::enumerate(pattern.steps)) {
      if (!step || divisorOf(*step) >= size)
        continue;
      group.bits |= 1U << bit;
      span += *step > 0 ? std::min<uint64_t>(*step, size) : size;
    }
    if (span < size && !(group.bits & ~allowedBits))
      return group;
  }
  return {};
}

/// Keeps only what holds even if the values wrap around at `width` bits.
Pattern allowWrapping(const Pattern &pattern, unsigned width) {
  uint64_t limit = uint64_t{1} << std::min(width - 1, bitsOf(kMaxDivisor));
  Pattern result = forgetSteps(pattern, groupOf(pattern, limit, ~0U).bits | pattern.constantBits());
  result.nonNegative.reset();
  return result;
}

/// Larger steps are those of a hash rather than an index, and may well wrap within a vector.
bool isSmall(Step step) {
  constexpr int64_t kLimit = 256;
  return step && -kLimit <= *step && *step <= kLimit;
}

/// `a < b`, or with `negated` its opposite.
Pattern lessThan(const Pattern &a, const Pattern &b, bool isSigned, bool negated) {
  Pattern result = constantWhereBoth(a, b);
  uint32_t grouped = groupOf(a, b.divisorWithout(0), b.constantBits()).bits;
  for (auto [bit, step] : llvm::enumerate(result.steps)) {
    Step x = a.steps[bit];
    Step y = b.steps[bit];
    if (grouped >> bit & 1)
      step = 0;
    else if (isSigned && isSmall(x) && isSmall(y) && *x != *y)
      step = (*x > *y) != negated ? -1 : 1;
  }
  return result;
}

Pattern compare(arith::CmpIPredicate predicate, const Pattern &a, const Pattern &b) {
  using enum arith::CmpIPredicate;
  if (predicate == eq || predicate == ne)
    return constantWhereBoth(a, b);
  bool isSigned = llvm::is_contained({slt, sle, sgt, sge}, predicate);
  bool negated = llvm::is_contained({sge, sle, uge, ule}, predicate);
  bool swapped = llvm::is_contained({sgt, sle, ugt, ule}, predicate);
  return swapped ? lessThan(b, a, isSigned, negated) : lessThan(a, b, isSigned, negated);
}

/// `and` and `or` of masks move in a direction that both operands agree on.
Pattern combineMasks(const Pattern &a, const Pattern &b) {
  return zipSteps(a, b, [](int64_t x, int64_t y) { return x * y < 0 ? Step() : x ? x : y; });
}

struct Division {
  const Pattern &dividend;
  const Pattern &divisor;
  /// The divisor, if it is a positive constant.
  std::optional<int64_t> constant;
  /// What it takes for the quotient to round down, if anything is enough.
  std::optional<Provisos> roundsDown;

  Group group() const {
    return groupOf(dividend, divisor.divisorWithout(0), divisor.constantBits());
  }

  /// Sets the steps within a group, and those that are multiples of a constant divisor.
  void refine(Pattern &result, function_ref<int64_t(int64_t)> inGroup,
              function_ref<int64_t(int64_t)> ofMultiple) const {
    uint32_t grouped = group().bits;
    uint32_t before = result.knownBits();
    for (auto [bit, step] : llvm::enumerate(dividend.steps)) {
      if (step && grouped >> bit & 1)
        result.steps[bit] = inGroup(*step);
      else if (step && constant && *step % *constant == 0)
        result.steps[bit] = ofMultiple(*step);
    }
    if (roundsDown && result.knownBits() != before)
      result.provisos = unite(result.provisos, *roundsDown);
  }

  Pattern quotient() const {
    Pattern result = constantWhereBoth(dividend, divisor);
    result.nonNegative = bothNonNegative(dividend, divisor);
    bool isExact = constant && dividend.divisorWithout(0) % *constant == 0;
    if (roundsDown || isExact)
      refine(result, [](int64_t) { return 0; }, [&](int64_t step) { return step / *constant; });
    if (uint64_t first = dividend.divisorWithout(result.knownBits());
        constant && first % *constant == 0)
      result.divisor = first / *constant;
    return result;
  }

  Pattern remainder() const {
    Pattern result = constantWhereBoth(dividend, divisor);
    result.nonNegative = dividend.nonNegative;
    if (roundsDown)
      refine(result, [](int64_t step) { return step; }, [](int64_t) { return 0; });
    result.divisor =
        std::min(dividend.divisorWithout(result.knownBits()), divisor.divisorWithout(0));
    return result;
  }
};

/// Reads a pattern through a map from the new index to the old one.
Pattern rearrange(const Pattern &source, const LinearMap &sourceIndex) {
  Pattern result = source;
  result.steps.clear();
  result.pastSeam = 0;
  for (uint32_t image : sourceIndex) {
    if (image & source.pastSeam)
      result.pastSeam |= 1U << result.steps.size();
    result.steps.push_back(image ? source.steps[bitsOf(image)] : 0);
  }
  return result;
}

Pattern cycle(tile::CycleOp op, Pattern pattern) {
  pattern.divisor = 1;
  pattern.nonNegative.emplace();
  pattern.pastSeam = tile::shapeOf(op).back() - op.getSeam();
  // Only steps within a vector are kept, so that nothing is concluded across the seam.
  return forgetSteps(pattern, (op.getSeam() - 1) | pattern.constantBits());
}

Pattern applyPromise(tile::PromiseOp op, Pattern pattern) {
  Shape shape = tile::shapeOf(op.getResult());
  bool isPointer = tile::holdsPointers(op.getResult());
  for (auto [axis, amount] : llvm::enumerate(op.getAmounts())) {
    if (amount <= 0)
      continue;
    if (op.getKind() == tile::Promise::Multiple) {
      pattern.divisor = std::max(pattern.divisor, divisorOf(amount));
      continue;
    }
    int64_t unit = isPointer ? tile::pointeeBytesOf(op.getResult()) : 1;
    int64_t length = shape.empty() ? 1 : std::min<int64_t>(divisorOf(amount), shape[axis]);
    for (int64_t position = 1; position < length; position *= 2)
      pattern.steps[bitsOf(along(shape, axis, position))] =
          op.getKind() == tile::Promise::Contiguous ? position * unit : 0;
  }
  return pattern;
}

class Rules {
public:
  Rules(Operation *op, const PatternAnalysis &known)
      : op(op), result(op->getResult(0)), known(known) {
    for (Value operand : op->getOperands())
      in.push_back(known.of(operand));
  }

  Pattern infer() const {
    if (std::optional<int64_t> number = tile::integerOf(result))
      return constant(*number);
    if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
      return rearrange(in[0], *sourceIndex);
    if (isa<arith::ConstantOp>(op) && tile::constantOf(result))
      return uniform(1, std::nullopt);
    Type element = tile::elementTypeOf(result);
    if (element.isInteger(1))
      return inferMask();
    Pattern pattern = inferNumber();
    if (!element.isInteger())
      return pattern;
    if (element.getIntOrFloatBitWidth() < 32)
      return allowWrapping(pattern, element.getIntOrFloatBitWidth());
    return withMagnitude(std::move(pattern), op, known);
  }

private:
  Pattern inferMask() const {
    return TypeSwitch<Operation *, Pattern>(op)
        .Case([&](arith::CmpIOp cmp) { return compare(cmp.getPredicate(), in[0], in[1]); })
        .Case<arith::AndIOp, arith::OrIOp>([&](auto) { return combineMasks(in[0], in[1]); })
        .Case([&](tile::SplatOp) { return uniform(1, std::nullopt); })
        .Case([&](tile::ConvertOp) { return in[0]; })
        .Default([&](Operation *) { return constantWhereAll(); });
  }

  Pattern inferNumber() const {
    return TypeSwitch<Operation *, Pattern>(op)
        .Case<tile::ProgramIdOp, tile::NumProgramsOp>([&](auto) { return uniform(1, Provisos()); })
        .Case([&](tile::RangeOp) { return range(); })
        .Case([&](tile::SplatOp splat) {
          if (in[0].nonNegative || !splat.getSource().getType().isInteger())
            return uniform(in[0].divisor, in[0].nonNegative);
          return uniform(in[0].divisor, Provisos{splat.getSource()});
        })
        .Case([&](tile::CycleOp rotated) { return cycle(rotated, in[0]); })
        .Case([&](tile::PromiseOp promise) { return applyPromise(promise, in[0]); })
        .Case<tile::ConvertOp, tile::CastPointerOp>([&](auto) { return in[0]; })
        .Case([&](tile::AddPointerOp) {
          return add(in[0], scale(in[1], tile::pointeeBytesOf(result)));
        })
        .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>([&](auto) { return resize(); })
        .Case([&](arith::AddIOp) { return add(in[0], in[1]); })
        .Case([&](arith::SubIOp) { return add(in[0], scale(in[1], -1)); })
        .Case([&](arith::MulIOp) { return product(); })
        .Case([&](arith::DivSIOp) { return division(in[0].nonNegative).quotient(); })
        .Case([&](arith::RemSIOp) { return division(in[0].nonNegative).remainder(); })
        .Case([&](arith::DivUIOp) { return division(in[0].nonNegative).quotient(); })
        .Case([&](arith::RemUIOp) { return division(in[0].nonNegative).remainder(); })
        .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>([&](auto) { return shift(); })
        .Case([&](arith::AndIOp) { return bitwiseAnd(); })
        .Case<arith::OrIOp, arith::XOrIOp, arith::MinSIOp, arith::MaxSIOp>(
            [&](auto) { return oneOrMixOfBoth(); })
        .Case([&](arith::SelectOp) { return select(); })
        .Default([&](Operation *) { return constantWhereAll(); });
  }

  Pattern uniform(uint64_t divisor, std::optional<Provisos> nonNegative) const {
    return {SmallVector<Step>(tile::indexBitsOf(result), 0), divisor, {}, std::move(nonNegative)};
  }

  Pattern constant(int64_t number) const {
    Pattern pattern =
        uniform(divisorOf(number), number >= 0 ? std::optional(Provisos()) : std::nullopt);
    pattern.largest = number;
    return pattern;
  }

  Pattern range() const {
    Pattern pattern = uniform(kMaxDivisor, Provisos());
    for (auto [bit, step] : llvm::enumerate(pattern.steps))
      step = int64_t{1} << bit;
    return pattern;
  }

  Pattern constantWhereAll() const {
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!op->hasTrait<OpTrait::Elementwise>() || !(isPure(op) || (load && !load.getIsVolatile())))
      return Pattern::unknown(result);
    Pattern pattern = uniform(1, std::nullopt);
    for (const Pattern &operand : in)
      if (!operand.steps.empty())
        pattern = constantWhereBoth(pattern, operand);
    return pattern;
  }

  Pattern resize() const {
    unsigned width = tile::elementTypeOf(op->getOperand(0)).getIntOrFloatBitWidth();
    if (!isa<arith::ExtUIOp>(op) && width > 1)
      return in[0];
    Pattern pattern = width > 1 ? allowWrapping(in[0], width) : constantWhereAll();
    if (isa<arith::ExtUIOp>(op))
      pattern = in[0].isNonNegative() && width > 1 ? in[0] : withSign(pattern, Provisos());
    return pattern;
  }

  static Pattern withSign(Pattern pattern, std::optional<Provisos> nonNegative) {
    pattern.nonNegative = std::move(nonNegative);
    return pattern;
  }

  Pattern product() const {
    for (unsigned side : {0, 1})
      if (std::optional<int64_t> factor = tile::integerOf(op->getOperand(side)))
        return scale(in[1 - side], *factor);
    return multiply(in[0], in[1]);
  }

  Division division(std::optional<Provisos> roundsDown) const {
    std::optional<int64_t> constant = tile::integerOf(op->getOperand(1));
    return {in[0], in[1], constant > 0 ? constant : std::nullopt, std::move(roundsDown)};
  }

  Pattern shift() const {
    std::optional<int64_t> amount = tile::integerOf(op->getOperand(1));
    if (!amount || *amount < 0 || *amount > bitsOf(kMaxDivisor))
      return constantWhereAll();
    int64_t power = int64_t{1} << *amount;
    if (isa<arith::ShLIOp>(op))
      return scale(in[0], power);
    // Only an arithmetic shift rounds down whatever the sign.
    return Division{in[0], uniform(power, Provisos()), power,
                    isa<arith::ShRSIOp>(op) ? Provisos() : in[0].nonNegative}
        .quotient();
  }

  Pattern bitwiseAnd() const {
    std::optional<int64_t> mask = tile::integerOf(op->getOperand(1));
    if (mask && *mask >= 0 && *mask < int64_t{kMaxDivisor} && llvm::isMask_64(*mask)) {
      Pattern modulus = uniform(*mask + 1, Provisos());
      return withSign(Division{in[0], modulus, *mask + 1, Provisos()}.remainder(), Provisos());
    }
    Pattern pattern = constantWhereBoth(in[0], in[1]);
    pattern.divisor = std::max(in[0].divisorWithout(0), in[1].divisorWithout(0));
    return withSign(pattern, in[1].isNonNegative() ? in[1].nonNegative : in[0].nonNegative);
  }

  Pattern oneOrMixOfBoth() const {
    Pattern pattern = constantWhereBoth(in[0], in[1]);
    pattern.divisor = std::min(in[0].divisorWithout(0), in[1].divisorWithout(0));
    if (isa<arith::MaxSIOp>(op) && (in[0].isNonNegative() || in[1].isNonNegative()))
      return withSign(pattern, Provisos());
    return withSign(pattern, bothNonNegative(in[0], in[1]));
  }

  Pattern select() const {
    Pattern pattern = eitherOf(in[1], in[2]);
    if (in[0].steps.empty())
      return pattern;
    pattern.provisos = unite(pattern.provisos, in[0].provisos);
    return forgetSteps(pattern, pattern.knownBits() & in[0].constantBits());
  }

  Operation *op;
  Value result;
  const PatternAnalysis &known;
  SmallVector<Pattern, 3> in;
};

} // namespace

Pattern eitherOf(const Pattern &a, const Pattern &b) {
  Pattern result = zipSteps(a, b, [](int64_t x, int64_t y) { return x == y ? x : Step(); });
  result.nonNegative = bothNonNegative(a, b);
  result.largest = std::max(a.largest, b.largest);
  return result;
}

Pattern inferPattern(Operation *op, const PatternAnalysis &known) {
  return Rules(op, known).infer();
}

} // namespace tilewright
