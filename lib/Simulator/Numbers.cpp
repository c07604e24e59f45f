#include "Numbers.h"

#include <algorithm>
#include <unordered_map>

namespace tilewright::sim {

std::optional<Type> Type::named(std::string_view name) {
  static const std::unordered_map<std::string_view, Type> types = {
      {"pred", kPredicate},
      {"b8", {Bits, 8}},
      {"b16", {Bits, 16}},
      {"b32", kB32},
      {"b64", kB64},
      {"b128", {Bits, 128}},
      {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},
      {"u16x2", {Unsigned, 32, Format::None, true}},
      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},
      {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},
      {"s16x2", {Signed, 32, Format::None, true}},
      {"e4m3", {Float, 8, Format::E4M3}},
      {"e4m3x2", {Float, 16, Format::E4M3, true}},
      {"e5m2", {Float, 8, Format::E5M2}},
      {"e5m2x2", {Float, 16, Format::E5M2, true}},
      {"f16", {Float, 16, Format::F16}},
      {"f16x2", {Float, 32, Format::F16, true}},
      {"bf16", {Float, 16, Format::BF16}},
      {"bf16x2", {Float, 32, Format::BF16, true}},
      {"tf32", {Float, 32, Format::TF32}},
      {"f32", kF32},
      {"f32x2", {Float, 64, Format::F32, true}},
      {"f64", kF64},
  };
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

namespace {

struct Fields {
  int exponentBits;
  int mantissaBits;
  /// Zero bits below the mantissa.
  int padding = 0;
};

Fields fieldsOf(Format format) {
  switch (format) {
  case Format::E4M3:
    return {4, 3};
  case Format::E5M2:
    return {5, 2};
  case Format::F16:
    return {5, 10};
  case Format::BF16:
    return {8, 7};
  case Format::TF32:
    return {8, 10, 13};
  default:
    return {8, 23};
  }
}

double decodeE4M3(uint64_t bits) {
  // The same fields inside an f16 stand for a value 2^8 times too small.
  auto half = static_cast<uint32_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7);
  return (bits & 0x7F) == 0x7F ? std::numeric_limits<double>::quiet_NaN()
                               : halfToFloat(half) * 256.0;
}

} // namespace

double decodeFloat(Format format, uint64_t bits) {
  auto word = static_cast<uint32_t>(bits);
  switch (format) {
  case Format::E4M3:
    return decodeE4M3(bits);
  case Format::E5M2:
    return halfToFloat(word << 8);
  case Format::F16:
    return halfToFloat(word);
  case Format::BF16:
    return bfloatToFloat(word);
  case Format::TF32:
    return std::bit_cast<float>(word & kTf32Bits);
  case Format::F64:
    return std::bit_cast<double>(bits);
  default:
    return std::bit_cast<float>(word);
  }
}

uint32_t encodeFloat(Format format, double value, Rounding rounding, bool staysFinite) {
  auto [exponentBits, mantissaBits, padding] = fieldsOf(format);
  uint32_t signBit = 1U << (exponentBits + mantissaBits);
  if (std::isnan(value))
    return (signBit - 1) << padding;

  // E4M3 has no infinity, and spends only its last code on NaN.
  uint32_t infinity = format == Format::E4M3 ? signBit - 1 : signBit - (1U << mantissaBits);
  bool isNegative = std::signbit(value);
  auto withSign = [&, padding = padding](uint64_t magnitude) {
    return (static_cast<uint32_t>(magnitude) | (isNegative ? signBit : 0)) << padding;
  };
  if (std::isinf(value))
    return withSign(staysFinite ? infinity - 1 : infinity);
  if (value == 0)
    return withSign(0);

  auto bits = std::bit_cast<uint64_t>(std::abs(value));
  int exponent = static_cast<int>(bits >> 52) - 1023;
  uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
  int leastExponent = 2 - (1 << (exponentBits - 1));
  int kept = std::max(exponent, leastExponent);
  int dropped = std::min(52 - mantissaBits + kept - exponent, 60);
  uint64_t units = significand >> dropped;
  uint64_t rest = significand - (units << dropped);
  uint64_t half = uint64_t{1} << (dropped - 1);

  bool truncates =
      rounding == Rounding::Zero || rounding == (isNegative ? Rounding::Up : Rounding::Down);
  if (rounding == Rounding::Nearest)
    units += rest > half || (rest == half && units % 2 == 1) ? 1 : 0;
  else if (rounding == Rounding::NearestAway)
    units += rest >= half ? 1 : 0;
  else if (!truncates)
    units += rest != 0 ? 1 : 0;

  uint64_t magnitude = (static_cast<uint64_t>(kept - leastExponent) << mantissaBits) + units;
  if (magnitude >= infinity)
    magnitude = staysFinite || truncates ? infinity - 1 : infinity;
  return withSign(magnitude);
}

uint32_t narrowNan(Format format, uint64_t bits) {
  auto [exponentBits, mantissaBits, padding] = fieldsOf(format);
  uint32_t signBit = 1U << (exponentBits + mantissaBits);
  uint32_t quietNan = signBit - (1U << (mantissaBits - 1));
  auto payload = static_cast<uint32_t>(bits << 12 >> (64 - mantissaBits));
  return ((bits >> 63 != 0 ? signBit : 0) | quietNan | payload) << padding;
}

double flushLimit(Format format) {
  Fields fields = fieldsOf(format);
  return std::ldexp(1 - std::ldexp(0.25, -fields.mantissaBits),
                    2 - (1 << (fields.exponentBits - 1)));
}

uint64_t addBesideL2(Format format, uint64_t old, uint64_t addend) {
  double a = decodeFloat(format, old);
  double b = decodeFloat(format, addend);
  if (format != Format::F32)
    return encodeFloat(format, addToOdd(a, b));
  float sum = flushSubnormal(static_cast<float>(a)) + flushSubnormal(static_cast<float>(b));
  return canonical(flushSubnormal(sum));
}

double addToOdd(double a, double b) {
  double sum = a + b;
  double ofB = sum - a;
  double error = (a - (sum - ofB)) + (b - ofB);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1)
    return sum;
  return std::nextafter(sum, std::copysign(std::numeric_limits<double>::infinity(), error));
}

} // namespace tilewright::sim
