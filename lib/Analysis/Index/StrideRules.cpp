#include "StrideRules.h"

#include "Magnitudes.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

using Step = std::optional<int64_t>;
constexpr uint64_t kMaxDivisor = StrideInfo::kMaxDivisor;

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

std::optional<Provisos> bothNonNegative(const StrideInfo &a, const StrideInfo &b) {
  if (!a.nonNegative || !b.nonNegative)
    return std::nullopt;
  return unite(*a.nonNegative, *b.nonNegative);
}

/// Combines two operands' steps. The divisor is one that both operands share.
StrideInfo zipSteps(const StrideInfo &a, const StrideInfo &b,
                    function_ref<Step(int64_t, int64_t)> combine) {
  StrideInfo result;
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
StrideInfo constantWhereBoth(const StrideInfo &a, const StrideInfo &b) {
  StrideInfo result = zipSteps(a, b, [](int64_t x, int64_t y) { return x || y ? Step() : 0; });
  result.divisor = 1;
  return result;
}

StrideInfo forgetSteps(StrideInfo info, uint32_t keptBits) {
  info.divisor = info.divisorWithout(keptBits);
  for (auto [bit, step] : llvm::enumerate(info.steps))
    if (!(keptBits >> bit & 1))
      step.reset();
  info.presumed &= keptBits;
  return info;
}

/// Takes the steps modulo 2^width. One that is presumed to be zero is not known to be.
StrideInfo wrapAt(StrideInfo info, unsigned width) {
  for (Step &step : info.steps)
    if (step)
      step = llvm::SignExtend64(*step, width);
  uint32_t doubtful = info.presumed & info.constantBits();
  return doubtful ? forgetSteps(std::move(info), ~doubtful) : info;
}

StrideInfo add(const StrideInfo &a, const StrideInfo &b) {
  StrideInfo result =
      zipSteps(a, b, [](uint64_t x, uint64_t y) { return static_cast<int64_t>(x + y); });
  result.nonNegative = bothNonNegative(a, b);
  return result;
}

StrideInfo scale(StrideInfo info, int64_t factor) {
  for (Step &step : info.steps)
    if (step)
      step = static_cast<int64_t>(static_cast<uint64_t>(*step) * factor);
  info.divisor = std::min(info.divisor * divisorOf(factor), kMaxDivisor);
  if (factor < 0)
    info.nonNegative.reset();
  return info;
}

StrideInfo multiply(const StrideInfo &a, const StrideInfo &b) {
  StrideInfo result = constantWhereBoth(a, b);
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
Group groupOf(const StrideInfo &info, unsigned width, uint64_t limit = kMaxDivisor,
              uint32_t allowedBits = ~0U) {
  for (uint64_t size = std::min({info.divisor, limit, uint64_t{1} << (width - 1)}); size > 1;
       size /= 2) {
    Group group{size};
    uint64_t span = 0;
    for (auto [bit, step] : llvm::enumerate(info.steps)) {
      if (!step || divisorOf(*step) >= size)
        continue;
      group.bits |= 1U << bit;
      span += *step > 0 ? std::min<uint64_t>(*step, size) : size;
    }
    if (span < size && !(group.bits & (~allowedBits | info.presumed)))
      return group;
  }
  return {};
}

uint32_t exactBits(const StrideInfo &info, unsigned width) {
  if (info.isNonNegative())
    return info.knownBits() & ~info.presumed;
  return groupOf(info, width).bits | info.constantBits();
}

/// What is known of the same numbers in more bits.
StrideInfo extendSign(StrideInfo info, Value narrow) {
  uint32_t exact = exactBits(info, widthOf(narrow));
  if (!mayBeIndex(narrow))
    return forgetSteps(std::move(info), exact);
  if (widthOf(narrow) < 64)
    info.presumed |= info.knownBits() & ~exact;
  return info;
}

/// `a < b`, or with `negated` its opposite.
StrideInfo lessThan(const StrideInfo &a, const StrideInfo &b, unsigned width, bool negated) {
  StrideInfo result = constantWhereBoth(a, b);
  uint32_t grouped = groupOf(a, width, b.divisorWithout(0), b.constantBits()).bits;
  // A rotated row has a way round its seam anyway, so a proviso costs it next to nothing.
  auto exactIn = [&](const StrideInfo &side) {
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

StrideInfo compare(arith::CmpIOp op, const StrideInfo &a, const StrideInfo &b) {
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
StrideInfo combineMasks(const StrideInfo &a, const StrideInfo &b) {
  return zipSteps(a, b, [](int64_t x, int64_t y) { return x * y < 0 ? Step() : x ? x : y; });
}

struct Division {
  const StrideInfo &dividend;
  const StrideInfo &divisor;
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
  void refine(StrideInfo &result, function_ref<int64_t(int64_t)> inGroup, uint32_t bits,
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

  StrideInfo quotient() const {
    StrideInfo result = constantWhereBoth(dividend, divisor);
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

  StrideInfo remainder() const {
    StrideInfo result = constantWhereBoth(dividend, divisor);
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

/// Reads strides through a map from the new index to the old one.
StrideInfo rearrange(const StrideInfo &source, const LinearMap &sourceIndex) {
  StrideInfo result = source;
  result.steps.clear();
  result.pastSeam = result.presumed = 0;
  for (auto [bit, image] : llvm::enumerate(sourceIndex)) {
    result.pastSeam |= image & source.pastSeam ? 1U << bit : 0;
    result.presumed |= image & source.presumed ? 1U << bit : 0;
    result.steps.push_back(image ? source.steps[bitsOf(image)] : 0);
  }
  return result;
}

StrideInfo cycle(tile::CycleOp op, StrideInfo info) {
  info.divisor = 1;
  info.nonNegative.emplace();
  info.pastSeam = op.getPeriod() - op.getSeam();
  // Only steps within a vector are kept, so that nothing is concluded across the seam.
  return forgetSteps(info, (op.getSeam() - 1) | info.constantBits());
}

/// Where runs of consecutive values start at multiples of `amount`, so does every element that is
/// known to start one. Any other may go on with the run before it.
void promiseMultiple(StrideInfo &info, Shape shape, unsigned axis, int64_t unit, uint64_t amount) {
  int64_t size = shape.empty() ? 1 : shape[axis];
  auto stepAt = [&](int64_t position) { return info.steps[bitsOf(along(shape, axis, position))]; };
  int64_t length = 1;
  while (length < size && stepAt(length) == length * unit)
    length *= 2;
  bool mayGoOn = length < size && !stepAt(length);
  info.isDivisorGuessed |= mayGoOn && amount > info.divisor && std::cmp_less(length * unit, amount);
  info.divisor = std::max(info.divisor, amount);
}

/// A promise adds to what is known, and never overrules it.
StrideInfo applyPromise(tile::PromiseOp op, StrideInfo info) {
  Shape shape = tile::shapeOf(op.getResult());
  int64_t unit = tile::holdsPointers(op.getResult()) ? tile::pointeeBytesOf(op.getResult()) : 1;
  for (auto [axis, amount] : llvm::enumerate(op.getAmounts())) {
    if (amount <= 1)
      continue;
    if (op.getKind() == tile::Promise::Multiple) {
      promiseMultiple(info, shape, axis, unit, divisorOf(amount));
      continue;
    }
    int64_t length = shape.empty() ? 1 : std::min<int64_t>(divisorOf(amount), shape[axis]);
    for (int64_t position = 1; position < length; position *= 2)
      if (Step &step = info.steps[bitsOf(along(shape, axis, position))]; !step)
        step = op.getKind() == tile::Promise::Contiguous ? position * unit : 0;
    // The runs that the two promises speak of together are these.
    if (op.getKind() == tile::Promise::Contiguous && length > 1)
      info.isDivisorGuessed = false;
  }
  return info;
}

class Rules {
public:
  Rules(Operation *op, const StrideAnalysis &known)
      : op(op), result(op->getResult(0)), known(known) {
    for (Value operand : op->getOperands())
      in.push_back(known.of(operand));
  }

  StrideInfo infer() const {
    if (std::optional<int64_t> number = tile::integerOf(result))
      return constant(*number);
    if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
      return rearrange(in[0], *sourceIndex);
    if (isa<arith::ConstantOp>(op) && tile::constantOf(result))
      return uniform(1, std::nullopt);
    Type element = tile::elementTypeOf(result);
    if (element.isInteger(1))
      return inferMask();
    StrideInfo info = wrapAt(inferNumber(), widthOf(result));
    return element.isInteger() ? withMagnitude(std::move(info), op, known)
                               : withSign(std::move(info), std::nullopt);
  }

private:
  StrideInfo inferMask() const {
    return TypeSwitch<Operation *, StrideInfo>(op)
        .Case([&](arith::CmpIOp cmp) { return compare(cmp, in[0], in[1]); })
        .Case<arith::AndIOp, arith::OrIOp>([&](auto) { return combineMasks(in[0], in[1]); })
        .Case([&](tile::SplatOp) { return uniform(1, std::nullopt); })
        .Case([&](tile::ConvertOp) { return in[0]; })
        .Default([&](Operation *) { return constantWhereAll(); });
  }

  StrideInfo inferNumber() const {
    return TypeSwitch<Operation *, StrideInfo>(op)
        .Case<tile::ProgramIdOp, tile::NumProgramsOp>([&](auto) { return uniform(1, Provisos()); })
        .Case([&](tile::RangeOp) { return range(); })
        .Case([&](tile::SplatOp splat) {
          StrideInfo info = uniform(
              in[0].divisor, in[0].nonNegative ? in[0].nonNegative : provisoOn(splat.getSource()));
          info.provisos = in[0].provisos;
          return info;
        })
        .Case([&](tile::GuessOp guess) { return guessed(guess); })
        .Case([&](tile::CycleOp rotated) { return cycle(rotated, in[0]); })
        .Case([&](tile::WrapNegativeOp wrap) { return unwrapped(wrap.getFirst()); })
        .Case([&](tile::PromiseOp promise) {
          // A batch of programs also computes it for those that never reach the assumption.
          if (!tile::isBlock(result) && (promise.getKind() == tile::Promise::NonNegative ||
                                         promise.getKind() == tile::Promise::Bounded))
            return withSign(in[0], Provisos());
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

  StrideInfo uniform(uint64_t divisor, std::optional<Provisos> nonNegative) const {
    return {SmallVector<Step>(tile::indexBitsOf(result), 0), divisor, {}, std::move(nonNegative)};
  }

  std::optional<Provisos> provisoOn(Value scalar) const {
    if (known.trust() == Trust::Proofs || !scalar.getType().isInteger())
      return std::nullopt;
    return Provisos{scalar};
  }

  StrideInfo guessed(tile::GuessOp guess) const {
    StrideInfo info = in[0];
    if (std::optional<Provisos> proviso = provisoOn(guess.getTest())) {
      info.divisor = std::max<uint64_t>(info.divisor, guess.getMultiple());
      info.provisos = unite(info.provisos, *proviso);
    }
    return info;
  }

  StrideInfo unwrapped(Value first) const {
    std::optional<Provisos> proviso = provisoOn(first);
    if (!proviso)
      return constantWhereBoth(in[0], in[1]);
    StrideInfo info = withSign(in[0], proviso);
    info.provisos = unite(info.provisos, *proviso);
    return info;
  }

  StrideInfo constant(int64_t number) const {
    StrideInfo info =
        uniform(divisorOf(number), number >= 0 ? std::optional(Provisos()) : std::nullopt);
    info.largest = number;
    return info;
  }

  StrideInfo range() const {
    StrideInfo info = uniform(kMaxDivisor, Provisos());
    for (auto [bit, step] : llvm::enumerate(info.steps))
      step = int64_t{1} << bit;
    return info;
  }

  StrideInfo constantWhereAll() const {
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!op->hasTrait<OpTrait::Elementwise>() || !(isPure(op) || (load && !load.getIsVolatile())))
      return StrideInfo::unknown(result);
    StrideInfo info = uniform(1, std::nullopt);
    for (const StrideInfo &operand : in)
      if (!operand.steps.empty())
        info = constantWhereBoth(info, operand);
    return info;
  }

  StrideInfo resize() const {
    Value source = op->getOperand(0);
    unsigned width = widthOf(source);
    if (isa<arith::ExtUIOp>(op))
      return withSign(width > 1 ? forgetSteps(in[0], exactBits(in[0], width)) : constantWhereAll(),
                      Provisos());
    if (width == 1)
      return constantWhereAll();
    return isa<arith::ExtSIOp>(op) ? extendSign(in[0], source) : in[0];
  }

  static StrideInfo withSign(StrideInfo info, std::optional<Provisos> nonNegative) {
    info.nonNegative = std::move(nonNegative);
    return info;
  }

  StrideInfo product() const {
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

  StrideInfo shift() const {
    std::optional<int64_t> amount = tile::integerOf(op->getOperand(1));
    if (!amount || *amount < 0 || *amount > std::min(bitsOf(kMaxDivisor), widthOf(result) - 1))
      return constantWhereAll();
    int64_t power = int64_t{1} << *amount;
    if (isa<arith::ShLIOp>(op))
      return scale(in[0], power);
    return Division{in[0], uniform(power, Provisos()), widthOf(result), power, false}.quotient();
  }

  StrideInfo bitwiseAnd() const {
    std::optional<int64_t> mask = tile::integerOf(op->getOperand(1));
    if (mask && *mask >= 0 && *mask < int64_t{kMaxDivisor} && llvm::isMask_64(*mask)) {
      StrideInfo modulus = uniform(*mask + 1, Provisos());
      return withSign(Division{in[0], modulus, widthOf(result), *mask + 1, false}.remainder(),
                      Provisos());
    }
    StrideInfo info = constantWhereBoth(in[0], in[1]);
    info.divisor = std::max(in[0].divisorWithout(0), in[1].divisorWithout(0));
    return withSign(info, in[1].isNonNegative() ? in[1].nonNegative : in[0].nonNegative);
  }

  StrideInfo oneOrMixOfBoth() const {
    StrideInfo info = constantWhereBoth(in[0], in[1]);
    info.divisor = std::min(in[0].divisorWithout(0), in[1].divisorWithout(0));
    if (isa<arith::MaxSIOp>(op) && (in[0].isNonNegative() || in[1].isNonNegative()))
      return withSign(info, Provisos());
    return withSign(info, bothNonNegative(in[0], in[1]));
  }

  StrideInfo select() const {
    StrideInfo info = eitherOf(in[1], in[2]);
    if (in[0].steps.empty())
      return info;
    info.provisos = unite(info.provisos, in[0].provisos);
    return forgetSteps(info, info.knownBits() & in[0].constantBits());
  }

  Operation *op;
  Value result;
  const StrideAnalysis &known;
  SmallVector<StrideInfo, 3> in;
};

} // namespace

StrideInfo eitherOf(const StrideInfo &a, const StrideInfo &b) {
  StrideInfo result = zipSteps(a, b, [](int64_t x, int64_t y) { return x == y ? x : Step(); });
  result.nonNegative = bothNonNegative(a, b);
  result.largest = std::max(a.largest, b.largest);
  return result;
}

StrideInfo inferStrides(Operation *op, const StrideAnalysis &known) {
  return Rules(op, known).infer();
}

} // namespace tilewright
