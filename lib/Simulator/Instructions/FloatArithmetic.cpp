// Floating-point arithmetic. An approximate instruction gives the host library's result, which is
// closer to the true value than the GPU's.

#include "Instructions/Lanewise.h"

#include <functional>

namespace tilewright::sim {

namespace {

/// Those before `Fma` take two operands, and those after it one.
enum class Op : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  Minimum,
  Maximum,
  CopySign,
  Fma,
  Negate,
  Absolute,
  Reciprocal,
  SquareRoot,
  ReciprocalRoot,
  Exp2,
  Log2,
  Sin,
  Cos,
  Tanh,
};

Op findOp(Decoder &d) {
  static const std::unordered_map<std::string_view, Op> ops = {
      {"add", Op::Add},           {"sub", Op::Subtract},
      {"mul", Op::Multiply},      {"div", Op::Divide},
      {"min", Op::Minimum},       {"max", Op::Maximum},
      {"copysign", Op::CopySign}, {"fma", Op::Fma},
      {"mad", Op::Fma},           {"neg", Op::Negate},
      {"abs", Op::Absolute},      {"rcp", Op::Reciprocal},
      {"sqrt", Op::SquareRoot},   {"rsqrt", Op::ReciprocalRoot},
      {"ex2", Op::Exp2},          {"lg2", Op::Log2},
      {"sin", Op::Sin},           {"cos", Op::Cos},
      {"tanh", Op::Tanh}};
  auto found = ops.find(d.name());
  d.require(found != ops.end());
  return found->second;
}

Unit unitOf(Op op, Type type) {
  if (type.format == Format::F64)
    return Unit::Double;
  if (op == Op::Divide || op >= Op::Reciprocal)
    return Unit::Special;
  return type.isHalf() ? Unit::Half : Unit::Single;
}

/// The assembler folds a change of sign into the instruction that reads it.
unsigned operationsOf(Op op) {
  return op == Op::Fma ? 2 : (op == Op::Negate || op == Op::Absolute || op == Op::CopySign ? 0 : 1);
}

struct Arithmetic {
  Op op;
  Rounding rounding;
  bool isApproximate;
  bool flushes;
  bool saturates;
  bool clampsAtZero;
  /// `.NaN` on min and max.
  bool keepsNan;

  /// Sums that are this small are exact, so only products need `flushLimit`.
  bool flushesProduct() const { return flushes && (op == Op::Multiply || op == Op::Fma); }
};

using Sources = std::array<Slot, 3>;

/// 2^x to within one unit in the last place, in a form that a compiler can vectorise.
[[gnu::always_inline]] inline float exp2Of(float x) {
  constexpr double kRounder = 0x1.8p52;
  constexpr std::array kTaylor = {
      1.3215486790144305e-06, 1.5252733804059838e-05, 0.00015403530393381606,
      0.0013333558146428441,  0.009618129107628477,   0.055504108664821576,
      0.2402265069591007,     0.6931471805599453,     1.0};
  float low = x < -160 ? -160 : x;
  double clamped = low > 160 ? 160 : low;
  double shifted = clamped + kRounder;
  double fraction = clamped - (shifted - kRounder);
  double sum = 0;
#pragma GCC unroll 9
  for (double coefficient : kTaylor)
    sum = sum * fraction + coefficient;
  double scale = std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52);
  return static_cast<float>(sum * scale);
}

/// The operations that are too rare to have a vectorised loop of their own, and all on halves.
double evaluate(const Arithmetic &what, double a, double b, double c) {
  if (what.keepsNan && (std::isnan(a) || std::isnan(b)))
    return std::numeric_limits<double>::quiet_NaN();
  switch (what.op) {
  case Op::Add:
    return addToOdd(a, b);
  case Op::Subtract:
    return addToOdd(a, -b);
  case Op::Multiply:
    return a * b;
  case Op::Fma:
    return addToOdd(a * b, c);
  case Op::Divide:
    return a / b;
  case Op::Minimum:
    return minimum(a, b);
  case Op::Maximum:
    return maximum(a, b);
  case Op::CopySign:
    return std::copysign(b, a);
  case Op::Negate:
    return -a;
  case Op::Absolute:
    return std::abs(a);
  case Op::Reciprocal:
    return 1 / a;
  case Op::SquareRoot:
    return std::sqrt(a);
  case Op::ReciprocalRoot:
    return 1 / std::sqrt(a);
  case Op::Exp2:
    return std::exp2(a);
  case Op::Log2:
    return std::log2(a);
  case Op::Sin:
    return std::sin(a);
  case Op::Cos:
    return std::cos(a);
  case Op::Tanh:
    return std::tanh(a);
  }
  return 0;
}

template <class T>
void emitNative(Decoder &d, const Arithmetic &what, Slot to, Sources from) {
  auto unary = [&](auto f) {
    emitLanewise(d, to, {from[0]}, [f](T a) { return canonical(static_cast<T>(f(a)), {a}); });
  };
  auto binary = [&](auto f) {
    emitLanewise(d, to, {from[0], from[1]}, [f](T a, T b) { return canonical(f(a, b), {b, a}); });
  };
  switch (what.op) {
  case Op::Add:
    return binary(std::plus<T>());
  case Op::Subtract:
    return binary(std::minus<T>());
  case Op::Multiply:
    return binary(std::multiplies<T>());
  case Op::Fma:
    return emitLanewise(d, to, from,
                        [](T a, T b, T c) { return canonical(std::fma(a, b, c), {b, c, a}); });
  case Op::Divide:
    // div.approx multiplies by a reciprocal, which is zero for the largest divisors.
    if (what.isApproximate)
      return binary([](T a, T b) { return std::abs(b) > T{0x1p126} ? a * (0 / b) : a / b; });
    return emitLanewise(d, to, {from[0], from[1]}, [](T a, T b) { return canonical(a / b); });
  case Op::Minimum:
  case Op::Maximum:
    if (what.keepsNan)
      break;
    if (what.op == Op::Minimum)
      return binary([](T a, T b) { return minimum(a, b); });
    return binary([](T a, T b) { return maximum(a, b); });
  case Op::CopySign:
    return emitLanewise(d, to, {from[0], from[1]}, [](T a, T b) { return std::copysign(b, a); });
  case Op::Negate:
    return unary(std::negate<T>());
  case Op::Absolute:
    return unary([](T a) { return std::abs(a); });
  case Op::Reciprocal:
    return unary([](T a) { return 1 / a; });
  case Op::SquareRoot:
    return unary([](T a) { return std::sqrt(a); });
  case Op::Exp2:
    d.require(sizeof(T) == 4);
    return emitLanewise(d, to, {from[0]}, [](float a) { return canonical(exp2Of(a)); });
  default:
    break;
  }
  binary([what](T a, T b) { return static_cast<T>(evaluate(what, a, b, 0)); });
}

/// A float has enough bits that rounding to it first does not change the nearest f16.
template <class F>
void emitQuickHalves(Decoder &d, Slot to, Sources from, F f) {
  emitLanewise(d, to, {from[0], from[1]}, [f](uint32_t a, uint32_t b) {
    return floatToHalf(f(halfToFloat(a), halfToFloat(b))) |
           floatToHalf(f(halfToFloat(a >> 16), halfToFloat(b >> 16))) << 16;
  });
}

void emitHalves(Decoder &d, const Arithmetic &what, Type type, Slot to, Sources from) {
  d.require(what.rounding == Rounding::Nearest);
  if (type.format == Format::F16 && !what.saturates && !what.clampsAtZero &&
      !what.flushesProduct()) {
    if (what.op == Op::Add)
      return emitQuickHalves(d, to, from, std::plus<float>());
    if (what.op == Op::Subtract)
      return emitQuickHalves(d, to, from, std::minus<float>());
    if (what.op == Op::Multiply)
      return emitQuickHalves(d, to, from, std::multiplies<float>());
  }
  emitLanewise(d, to, from, [what, type](uint32_t a, uint32_t b, uint32_t c) {
    auto half = [&](unsigned shift) {
      auto decode = [&](uint32_t pair) { return decodeFloat(type.format, pair >> shift); };
      double value = evaluate(what, decode(a), decode(b), decode(c));
      if (what.flushesProduct() && std::abs(value) < flushLimit(type.format))
        value *= 0;
      if (what.saturates)
        value = saturate(value);
      return encodeFloat(type.format, what.clampsAtZero && value <= 0 ? 0 : value) << shift;
    };
    return half(0) | (type.isPair ? half(16) : 0);
  });
}

void emitFlushedProduct(Decoder &d, const Arithmetic &what, Slot to, Sources from) {
  Slot rounded = d.scratch();
  emitNative<float>(d, what, rounded, from);
  applyRounding(d, what.rounding);
  emitLanewise(d, to, {rounded, from[0], from[1], from[2]},
               [limit = flushLimit(Format::F32)](uint32_t result, float a, float b, float c) {
                 return std::abs(double{a} * b + c) < limit ? result & 0x80000000 : result;
               });
}

void emitScalar(Decoder &d, const Arithmetic &what, Type type, Slot to, Sources from) {
  for (Slot &slot : from)
    slot = slot == kNoSlot ? d.constant(0, 2) : flushedSource(d, slot, type, what.flushes);
  if (type.isHalf()) {
    emitHalves(d, what, type, to, from);
  } else {
    d.require(!what.clampsAtZero);
    withFloat(d, type, [&]<class T>(T) {
      if (what.flushesProduct() && type.format == Format::F32) {
        emitFlushedProduct(d, what, to, from);
      } else {
        emitNative<T>(d, what, to, from);
        applyRounding(d, what.rounding);
      }
      if (what.saturates)
        emitLanewise(d, to, {to}, [](T a) { return saturate(a); });
    });
  }
  if (what.flushes)
    d.emitCopy(to, flushedSource(d, to, type, true), type.rows());
}

/// `.abs` compares magnitudes, and `.xorsign` gives a number the product of the operands' signs.
void emitExtremeMagnitude(Decoder &d, const Arithmetic &what, Type type, Slot to, Sources from,
                          bool multipliesSigns) {
  d.require(type.format != Format::F64);
  uint32_t signs = type.isHalf() ? 0x80008000 : 0x80000000;
  Sources magnitudes = {d.scratch(), d.scratch(), kNoSlot};
  for (size_t i = 0; i < 2; ++i)
    emitLanewise(d, magnitudes[i], {from[i]}, [signs](uint32_t bits) { return bits & ~signs; });
  Slot extreme = multipliesSigns ? d.scratch() : to;
  emitScalar(d, what, type, extreme, magnitudes);
  if (!multipliesSigns)
    return;
  emitLanewise(d, to, {extreme, from[0], from[1]}, [type](uint32_t bits, uint32_t a, uint32_t b) {
    unsigned width = type.isHalf() ? 16 : 32;
    for (unsigned shift = 0; shift < width * (type.isPair ? 2 : 1); shift += width)
      if (!std::isnan(decodeFloat(type.format, bits >> shift)))
        bits |= (a ^ b) & 1U << (shift + width - 1);
    return bits;
  });
}

} // namespace

void decodeFloatArithmetic(Decoder &d, Type type) {
  d.require(type.format >= Format::F16 && type.format != Format::TF32);
  Arithmetic what = {findOp(d),     takeRounding(d), d.take("approx"), d.take("ftz"),
                     d.take("sat"), d.take("relu"),  d.take("NaN")};
  d.ignore({"full"});
  bool isExtreme = what.op == Op::Minimum || what.op == Op::Maximum;
  bool multipliesSigns = isExtreme && d.take("xorsign");
  bool takesMagnitudes = isExtreme && d.take("abs");
  size_t count = what.op == Op::Fma ? 3 : (what.op < Op::Fma ? 2 : 1);
  Sources from = {kNoSlot, kNoSlot, kNoSlot};
  // A second type is that of all operands but the last.
  Type narrow = d.peekType() ? d.takeType() : type;
  bool isMixed = narrow.format != type.format;
  d.require(!isMixed || (narrow.isHalf() && type.format == Format::F32 && !type.isPair));
  std::vector<Type> types(isExtreme && d.operandCount() == 4 ? 3 : count, narrow);
  types.back() = type;
  FloatStatement &noted = d.noteFloats(type, types);
  noted.unit = unitOf(what.op, type);
  noted.operations = operationsOf(what.op) * (type.isPair ? 2 : 1);

  for (size_t i = 0; i < count; ++i)
    from[i] = isMixed && i + 1 < count ? halfAsFloat(d, d.source(i + 1, narrow), narrow.format, 0)
                                       : d.source(i + 1, type);
  Slot to = d.dest(0, type);

  if (isExtreme && d.operandCount() == 4) {
    Slot first = d.scratch();
    if (takesMagnitudes)
      emitExtremeMagnitude(d, what, type, first, from, /*multipliesSigns=*/false);
    else
      emitScalar(d, what, type, first, from);
    from = {first, d.source(3, type), kNoSlot};
  }
  if (takesMagnitudes)
    return emitExtremeMagnitude(d, what, type, to, from, multipliesSigns);
  if (type.format == Format::F32 && type.isPair) {
    emitScalar(d, what, kF32, to, from);
    for (size_t i = 0; i < count; ++i)
      ++from[i];
    return emitScalar(d, what, kF32, to + 1, from);
  }
  emitScalar(d, what, type, to, from);

  // These two compute only the upper word of the result.
  if (type.format == Format::F64 && what.isApproximate && what.flushes)
    d.emitCopy(to, d.constant(0));
}

} // namespace tilewright::sim
