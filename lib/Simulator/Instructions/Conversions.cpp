// cvt.

#include "Instructions/Lanewise.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

struct Conversion {
  Type to;
  Type from;
  Rounding rounding = Rounding::Nearest;
  /// `.rni` and its kin.
  bool roundsToInteger = false;
  bool saturates = false;
  bool staysFinite = false;
  bool clampsAtZero = false;

  bool isPlain() const {
    return rounding == Rounding::Nearest && !roundsToInteger && !saturates && !staysFinite &&
           !clampsAtZero;
  }
};

double roundToInteger(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::rint(value);
  }
}

uint64_t greatestOf(Type type) { return ~uint64_t{0} >> (64 - type.bits + type.isSigned()); }
uint64_t leastOf(Type type) { return type.isSigned() ? ~greatestOf(type) : 0; }

uint64_t finishFloat(const Conversion &c, double value) {
  if (c.roundsToInteger)
    value = roundToInteger(value, c.rounding);
  if (c.saturates)
    value = saturate(value);
  if (c.clampsAtZero && value <= 0)
    value = 0;
  return c.to.format == Format::F64 ? std::bit_cast<uint64_t>(value)
                                    : encodeFloat(c.to.format, value, c.rounding, c.staysFinite);
}

uint64_t finishInteger(const Conversion &c, double value) {
  if (std::isnan(value))
    return c.from.bits == 64 || c.to.bits == 64 ? ~uint64_t{0} << (c.to.bits - 1) : 0;
  value = roundToInteger(value, c.rounding);
  if (value >= static_cast<double>(greatestOf(c.to)))
    return greatestOf(c.to);
  if (value <= static_cast<double>(static_cast<int64_t>(leastOf(c.to))))
    return leastOf(c.to);
  return c.to.isSigned() ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t convertFloat(const Conversion &c, uint64_t bits) {
  double value = decodeFloat(c.from.format, bits);
  if (std::isnan(value) && !c.saturates) {
    if (c.from.format == Format::F64 && c.to.format != Format::F64)
      return narrowNan(c.to.format, bits);
    if (c.rounding == Rounding::NearestAway)
      return bits & kTf32Bits;
  }
  return finishFloat(c, value);
}

/// A value of any type in two rows, extended as an integer.
Slot widen(Decoder &d, Slot from, Type type) {
  if (type.bits == 64)
    return from;
  Slot wide = d.scratch();
  withInteger(d, {type.kind, 32}, [&]<class T>(T) {
    emitLanewise(d, wide, {from}, [](T a) { return static_cast<int64_t>(a); });
  });
  return wide;
}

/// Runs a function of 64 bits, and keeps as much of its result as the destination holds.
template <class F>
void emitGeneral(Decoder &d, const Conversion &c, Slot to, Slot from, F f) {
  Slot result = d.scratch();
  emitLanewise(d, result, {widen(d, from, c.from)}, f);
  d.emitCopy(to, result, c.to.rows());
}

void emitIntegerToInteger(Decoder &d, const Conversion &c, Slot to, Slot from) {
  if (c.saturates) {
    emitGeneral(d, c, to, from, [c](int64_t a) {
      if (c.from.isSigned() && a < 0)
        return static_cast<uint64_t>(std::max(a, static_cast<int64_t>(leastOf(c.to))));
      return std::min(static_cast<uint64_t>(a), greatestOf(c.to));
    });
  } else if (c.to.bits < 32) {
    // The register may be wider than the type.
    withInteger(d, c.to, [&]<class T>(T) {
      emitLanewise(d, to, {from}, [spare = 32 - c.to.bits](T a) { return a << spare >> spare; });
    });
  } else {
    d.emitCopy(to, c.to.bits == 64 ? widen(d, from, c.from) : from, c.to.rows());
  }
}

void emitIntegerToFloat(Decoder &d, const Conversion &c, Slot to, Slot from) {
  if (c.isPlain() && c.to.format == Format::F32 && c.from.bits <= 32)
    return withInteger(d, c.from, [&]<class T>(T) {
      emitLanewise(d, to, {from}, [](T a) { return static_cast<float>(a); });
    });
  auto halves = [isSigned = c.from.isSigned()](int64_t a) {
    int64_t high = isSigned ? a >> 32 : a >> 32 & 0xFFFFFFFF;
    return std::pair(static_cast<double>(high) * 0x1p32, static_cast<double>(a & 0xFFFFFFFF));
  };
  if (c.to.format != Format::F64)
    return emitGeneral(d, c, to, from, [c, halves](int64_t a) {
      auto [high, low] = halves(a);
      return finishFloat(c, addToOdd(high, low));
    });
  emitLanewise(d, to, {widen(d, from, c.from)}, [halves](int64_t a) {
    auto [high, low] = halves(a);
    // When rounding down, the host's conversions may give -0.
    return a == 0 ? 0 : std::bit_cast<uint64_t>(high + low);
  });
  applyRounding(d, c.rounding);
  if (c.saturates)
    emitLanewise(d, to, {to}, [](double a) { return saturate(a); });
}

void emitFromFloat(Decoder &d, const Conversion &c, Slot to, Slot from) {
  auto is = [&](Format source, Format target) {
    return c.isPlain() && c.from.format == source && c.to.format == target;
  };
  if (!c.to.isFloat())
    emitGeneral(d, c, to, from,
                [c](uint64_t a) { return finishInteger(c, decodeFloat(c.from.format, a)); });
  else if (is(Format::F32, Format::F16))
    emitLanewise(d, to, {from}, [](float a) { return floatToHalf(a); });
  else if (is(Format::F32, Format::BF16))
    emitLanewise(d, to, {from}, [](float a) { return floatToBfloat(a); });
  else if (is(Format::F16, Format::F32))
    emitLanewise(d, to, {from}, [](uint32_t a) { return canonical(halfToFloat(a)); });
  else if (is(Format::BF16, Format::F32))
    emitLanewise(d, to, {from}, [](uint32_t a) { return bfloatToFloat(a); });
  else if (is(Format::F64, Format::F32))
    emitLanewise(d, to, {from}, [](double a) { return static_cast<float>(a); });
  else if (c.saturates && !c.roundsToInteger && c.from.bits == 32 && c.to.format == Format::F32)
    emitLanewise(d, to, {from}, [](float a) { return saturate(a); });
  else
    emitGeneral(d, c, to, from, [c](uint64_t a) { return convertFloat(c, a); });
}

Type elementOf(Type type) { return {type.kind, type.bits / (type.isPair ? 2 : 1), type.format}; }

/// `cvt d, high, low`, or `cvt d, pair`.
void emitPair(Decoder &d, Conversion c, Slot to) {
  d.require(c.to.isFloat() && c.from.isFloat() && c.to.bits <= 32 && c.from.bits <= 32);
  Slot low = d.source(c.from.isPair ? 1 : 2, c.from);
  Slot high = c.from.isPair ? d.scratch() : d.source(1, c.from);
  if (c.from.isPair)
    emitLanewise(d, high, {low}, [bits = c.from.bits / 2](uint32_t a) { return a >> bits; });
  c.to = elementOf(c.to);
  c.from = elementOf(c.from);
  std::array halves = {d.scratch(), d.scratch()};
  emitFromFloat(d, c, halves[0], low);
  emitFromFloat(d, c, halves[1], high);
  emitLanewise(d, to, halves, [bits = c.to.bits](uint32_t a, uint32_t b) { return a | b << bits; });
}

void decodeConvert(Decoder &d) {
  Conversion c = {d.takeType(), d.takeType()};
  d.require(c.to.bits >= 8 && c.to.bits <= 64 && c.from.bits >= 8 && c.from.bits <= 64);
  std::optional<unsigned> integral = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  c.roundsToInteger = integral.has_value();
  c.rounding = integral ? static_cast<Rounding>(*integral)
                        : (d.take("rna") ? Rounding::NearestAway : takeRounding(d));
  d.require(c.rounding != Rounding::NearestAway || c.to.format == Format::TF32);
  c.saturates = d.take("sat");
  c.staysFinite = d.take("satfinite");
  c.clampsAtZero = d.take("relu");
  bool flushes = d.take("ftz");

  Slot to = d.dest(0, c.to);
  if (c.to.isPair)
    return emitPair(d, c, to);
  d.require(!c.from.isPair);
  if (c.from.isFloat())
    emitFromFloat(
        d, c, to,
        flushedSource(d, d.source(1, c.from), c.from, flushes && c.from.format == Format::F32));
  else if (c.to.isFloat())
    emitIntegerToFloat(d, c, to, extendedSource(d, 1, c.from));
  else
    emitIntegerToInteger(d, c, to, extendedSource(d, 1, c.from));
  if (flushes && c.to.format == Format::F32)
    d.emitCopy(to, flushedSource(d, to, c.to, true));
  d.fillUpperRow(d.operand(0), c.to);
}

} // namespace

void addConversions(DecoderTable &table) { table["cvt"] = decodeConvert; }

} // namespace tilewright::sim
