#include "PatternRules.h"

#include "Magnitudes.h"
#include "tilewright/Analysis/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

using Step = std::optional<int64_t>;
constexpr uint64_t kMaxDivisor = Pattern::kMaxDivisor;

uint64_t divisorOf(int64_t number) { return llvm::MinAlign(number, kMaxDivisor); }

unsigned widthOf(Value value) {
  Type element = tile::elementTypeOf(value);
  return element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 64;
}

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
  result.presumed = (a.presumed | b.presumed) & known;
  result.isDivisorGuessed = a.isDivisorGuessed || b.isDivisorGuessed;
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
  pattern.presumed &= keptBits;
  return pattern;
}

/// Takes the steps modulo 2^width. One that is presumed to be zero is not known to be.
Pattern wrapAt(Pattern pattern, unsigned width) {
  for (Step &step : pattern.steps)
    if (step)
      step = llvm::SignExtend64(*step, width);
  uint32_t doubtful = pattern.presumed & pattern.constantBits();
  return doubtful ? forgetSteps(std::move(pattern), ~doubtful) : pattern;
}

Pattern add(const Pattern &a, const Pattern &b) {
  Pattern result =
      zipSteps(a, b, [](uint64_t x, uint64_t y) { return static_cast<int64_t>(x + y); });
  result.nonNegative = bothNonNegative(a, b);
  return result;
}

Pattern scale(Pattern pattern, int64_t factor) {
  for (Step &step : pattern.steps)
    if (step)
      step = static_cast<int64_t>(static_cast<uint64_t>(*step) * factor);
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

/// The largest groups whose size divides `limit`, within `allowedBits`. Integers of `width` bits
/// wrap only between groups, whether they are read as signed or not.
Group groupOf(const Pattern &pattern, unsigned width, uint64_t limit = kMaxDivisor,
              uint32_t allowedBits = ~0U) {
  for (uint64_t size = std::min({pattern.divisor, limit, uint64_t{1} << (width - 1)}); size > 1;
       size /= 2) {
    Group group{size};
    uint64_t span = 0;
    for (auto [bit, step] : llvm::enumerate(pattern.steps)) {
      if (!step || divisorOf(*step) >= size)
        continue;
      group.bits |= 1U << bit;
      span += *step > 0 ? std::min<uint64_t>(*step, size) : size;
    }
    if (span < size && !(group.bits & (~allowedBits | pattern.presumed)))
      return group;
  }
  return {};
}

uint32_t exactBits(const Pattern &pattern, unsigned width) {
  if (pattern.isNonNegative())
    return pattern.knownBits() & ~pattern.presumed;
  return groupOf(pattern, width).bits | pattern.constantBits();
}

/// The pattern of the same numbers in more bits.
Pattern extendSign(Pattern pattern, Value narrow) {
  uint32_t exact = exactBits(pattern, widthOf(narrow));
  if (!mayBeIndex(narrow))
    return forgetSteps(std::move(pattern), exact);
  if (widthOf(narrow) < 64)
    pattern.presumed |= pattern.knownBits() & ~exact;
  return pattern;
}

/// `a < b`, or with `negated` its opposite.
Pattern lessThan(const Pattern &a, const Pattern &b, unsigned width, bool negated) {
  Pattern result = constantWhereBoth(a, b);
  uint32_t grouped = groupOf(a, width, b.divisorWithout(0), b.constantBits()).bits;
  // A rotated row has a way round its seam anyway, so a proviso costs it next to nothing.
  auto exactIn = [&](const Pattern &side) {
    if (!side.pastSeam || !side.nonNegative)
      return exactBits(side, width);
    result.provisos = unite(result.provisos, *side.nonNegative);
    return side.knownBits() & ~side.presumed;
  };
  uint32_t exact = exactIn(a);
  exact &= exactIn(b);
  for (auto [bit, step] : llvm::enumerate(result.steps)) {
    if (grouped >> bit & 1)
      step = 0;
    else if (exact >> bit & 1 && a.steps[bit] != b.steps[bit])
      step = (a.steps[bit] > b.steps[bit]) != negated ? -1 : 1;
  }
  return result;
}

Pattern compare(arith::CmpIOp op, const Pattern &a, const Pattern &b) {
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = op.getPredicate();
  unsigned width = widthOf(op.getLhs());
  if (predicate == eq || predicate == ne || width == 1)
    return constantWhereBoth(a, b);
  bool negated = llvm::is_contained({sge, sle, uge, ule}, predicate);
  bool swapped = llvm::is_contained({sgt, sle, ugt, ule}, predicate);
  return swapped ? lessThan(b, a, width, negated) : lessThan(a, b, width, negated);
}

/// `and` and `or` of masks move in a direction that both operands agree on.
Pattern combineMasks(const Pattern &a, const Pattern &b) {
  return zipSteps(a, b, [](int64_t x, int64_t y) { return x * y < 0 ? Step() : x ? x : y; });
}

struct Division {
  const Pattern &dividend;
  const Pattern &divisor;
  unsigned width;
  /// The divisor, if it is a positive constant.
  std::optional<int64_t> constant;
  /// Whether the quotient rounds toward zero, which is down only if the dividend is not negative.
  bool truncates;

  bool roundsDown() const { return !truncates || dividend.nonNegative; }

  uint32_t exact() const {
    return truncates && dividend.nonNegative ? ~dividend.presumed : exactBits(dividend, width);
  }

  /// Sets the steps within a group, and those among `bits` that are multiples of the constant.
  void refine(Pattern &result, function_ref<int64_t(int64_t)> inGroup, uint32_t bits,
              function_ref<int64_t(int64_t)> ofMultiple) const {
    uint32_t grouped =
        groupOf(dividend, width, divisor.divisorWithout(0), divisor.constantBits()).bits;
    uint32_t before = result.knownBits();
    for (auto [bit, step] : llvm::enumerate(dividend.steps)) {
      if (step && grouped >> bit & 1)
        result.steps[bit] = inGroup(*step);
      else if (step && bits >> bit & 1 && constant && *step % *constant == 0)
        result.steps[bit] = ofMultiple(*step);
    }
    if (truncates && dividend.nonNegative && result.knownBits() != before)
      result.provisos = unite(result.provisos, *dividend.nonNegative);
  }

  Pattern quotient() const {
    Pattern result = constantWhereBoth(dividend, divisor);
    result.nonNegative = bothNonNegative(dividend, divisor);
    if (roundsDown() || (constant && dividend.divisorWithout(0) % *constant == 0))
      refine(
          result, [](int64_t) { return 0; }, exact(),
          [&](int64_t step) { return step / *constant; });
    if (uint64_t first = dividend.divisorWithout(result.knownBits());
        constant && first % *constant == 0)
      result.divisor = first / *constant;
    return result;
  }

  Pattern remainder() const {
    Pattern result = constantWhereBoth(dividend, divisor);
    result.nonNegative = dividend.nonNegative;
    // A wrap changes no low bit.
    bool takesLowBits = !truncates && constant && kMaxDivisor % *constant == 0;
    if (roundsDown())
      refine(result, std::identity(), takesLowBits ? ~0U : exact(), [](int64_t) { return 0; });
    result.divisor =
        std::min(dividend.divisorWithout(result.knownBits()), divisor.divisorWithout(0));
    return result;
  }
};

/// Reads a pattern through a map from the new index to the old one.
Pattern rearrange(const Pattern &source, const LinearMap &sourceIndex) {
  Pattern result = source;
  result.steps.clear();
  result.pastSeam = result.presumed = 0;
  for (auto [bit, image] : llvm::enumerate(sourceIndex)) {
    result.pastSeam |= image & source.pastSeam ? 1U << bit : 0;
    result.presumed |= image & source.presumed ? 1U << bit : 0;
    result.steps.push_back(image ? source.steps[bitsOf(image)] : 0);
  }
  return result;
}

Pattern cycle(tile::CycleOp op, Pattern pattern) {
  pattern.divisor = 1;
  pattern.nonNegative.emplace();
  pattern.pastSeam = op.getPeriod() - op.getSeam();
  // Only steps within a vector are kept, so that nothing is concluded across the seam.
  return forgetSteps(pattern, (op.getSeam() - 1) | pattern.constantBits());
}

/// Where runs of consecutive values start at multiples of `amount`, so does every element that is
/// known to start one. Any other may go on with the run before it.
void promiseMultiple(Pattern &pattern, Shape shape, unsigned axis, int64_t unit, uint64_t amount) {
  int64_t size = shape.empty() ? 1 : shape[axis];
  auto stepAt = [&](int64_t position) {
    return pattern.steps[bitsOf(along(shape, axis, position))];
  };
  int64_t length = 1;
  while (length < size && stepAt(length) == length * unit)
    length *= 2;
  bool mayGoOn = length < size && !stepAt(length);
  pattern.isDivisorGuessed |=
      mayGoOn && amount > pattern.divisor && std::cmp_less(length * unit, amount);
  pattern.divisor = std::max(pattern.divisor, amount);
}

/// A promise adds to what is known, and never overrules it.
Pattern applyPromise(tile::PromiseOp op, Pattern pattern) {
  Shape shape = tile::shapeOf(op.getResult());
  int64_t unit = tile::holdsPointers(op.getResult()) ? tile::pointeeBytesOf(op.getResult()) : 1;
  for (auto [axis, amount] : llvm::enumerate(op.getAmounts())) {
    if (amount <= 1)
      continue;
    if (op.getKind() == tile::Promise::Multiple) {
      promiseMultiple(pattern, shape, axis, unit, divisorOf(amount));
      continue;
    }
    int64_t length = shape.empty() ? 1 : std::min<int64_t>(divisorOf(amount), shape[axis]);
    for (int64_t position = 1; position < length; position *= 2)
      if (Step &step = pattern.steps[bitsOf(along(shape, axis, position))]; !step)
        step = op.getKind() == tile::Promise::Contiguous ? position * unit : 0;
    // The runs that the two promises speak of together are these.
    if (op.getKind() == tile::Promise::Contiguous && length > 1)
      pattern.isDivisorGuessed = false;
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
    Pattern pattern = wrapAt(inferNumber(), widthOf(result));
    return element.isInteger() ? withMagnitude(std::move(pattern), op, known)
                               : withSign(std::move(pattern), std::nullopt);
  }

private:
  Pattern inferMask() const {
    return TypeSwitch<Operation *, Pattern>(op)
        .Case([&](arith::CmpIOp cmp) { return compare(cmp, in[0], in[1]); })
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
          return uniform(in[0].divisor,
                         in[0].nonNegative ? in[0].nonNegative : provisoOn(splat.getSource()));
        })
        .Case([&](tile::CycleOp rotated) { return cycle(rotated, in[0]); })
        .Case([&](tile::WrapNegativeOp wrap) { return unwrapped(wrap.getFirst()); })
        .Case([&](tile::PromiseOp promise) {
          return known.trust() == Trust::Promises ? applyPromise(promise, in[0]) : in[0];
        })
        .Case<tile::ConvertOp, tile::CastPointerOp>([&](auto) { return in[0]; })
        .Case([&](tile::AddPointerOp) {
          return add(in[0],
                     scale(extendSign(in[1], op->getOperand(1)), tile::pointeeBytesOf(result)));
        })
        .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>([&](auto) { return resize(); })
        .Case([&](arith::AddIOp) { return add(in[0], in[1]); })
        .Case([&](arith::SubIOp) { return add(in[0], scale(in[1], -1)); })
        .Case([&](arith::MulIOp) { return product(); })
        .Case<arith::DivSIOp, arith::DivUIOp>([&](auto) { return division().quotient(); })
        .Case<arith::RemSIOp, arith::RemUIOp>([&](auto) { return division().remainder(); })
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

  std::optional<Provisos> provisoOn(Value scalar) const {
    if (known.trust() == Trust::Proofs || !scalar.getType().isInteger())
      return std::nullopt;
    return Provisos{scalar};
  }

  Pattern unwrapped(Value first) const {
    std::optional<Provisos> proviso = provisoOn(first);
    if (!proviso)
      return constantWhereBoth(in[0], in[1]);
    Pattern pattern = withSign(in[0], proviso);
    pattern.provisos = unite(pattern.provisos, *proviso);
    return pattern;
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
    Value source = op->getOperand(0);
    unsigned width = widthOf(source);
    if (isa<arith::ExtUIOp>(op))
      return withSign(width > 1 ? forgetSteps(in[0], exactBits(in[0], width)) : constantWhereAll(),
                      Provisos());
    if (width == 1)
      return constantWhereAll();
    return isa<arith::ExtSIOp>(op) ? extendSign(in[0], source) : in[0];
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

  Division division() const {
    std::optional<int64_t> constant = tile::integerOf(op->getOperand(1));
    return {in[0], in[1], widthOf(result), constant > 0 ? constant : std::nullopt,
            isa<arith::DivSIOp, arith::RemSIOp>(op)};
  }

  Pattern shift() const {
    std::optional<int64_t> amount = tile::integerOf(op->getOperand(1));
    if (!amount || *amount < 0 || *amount > std::min(bitsOf(kMaxDivisor), widthOf(result) - 1))
      return constantWhereAll();
    int64_t power = int64_t{1} << *amount;
    if (isa<arith::ShLIOp>(op))
      return scale(in[0], power);
    return Division{in[0], uniform(power, Provisos()), widthOf(result), power, false}.quotient();
  }

  Pattern bitwiseAnd() const {
    std::optional<int64_t> mask = tile::integerOf(op->getOperand(1));
    if (mask && *mask >= 0 && *mask < int64_t{kMaxDivisor} && llvm::isMask_64(*mask)) {
      Pattern modulus = uniform(*mask + 1, Provisos());
      return withSign(Division{in[0], modulus, widthOf(result), *mask + 1, false}.remainder(),
                      Provisos());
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
