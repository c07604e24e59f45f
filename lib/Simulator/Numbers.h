// PTX's types, and the floating-point formats that the host lacks.

#pragma once

#include "tilewright/Simulator/Simulator.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string_view>

namespace tilewright::sim {

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, Predicate };

  Kind kind = Bits;
  /// Of the whole value: 32 for `f16x2`.
  unsigned bits = 32;
  Format format = Format::None;
  bool isPair = false;

  static std::optional<Type> named(std::string_view name);

  unsigned bytes() const { return bits / 8; }
  unsigned rows() const { return (bits + 31) / 32; }
  bool isFloat() const { return kind == Float; }
  bool isSigned() const { return kind == Signed; }
  bool isInteger() const { return kind == Bits || kind == Unsigned || kind == Signed; }
  bool isHalf() const { return format == Format::F16 || format == Format::BF16; }
};

constexpr Type kPredicate = {Type::Predicate, 1};
constexpr Type kB32 = {Type::Bits, 32};
constexpr Type kB64 = {Type::Bits, 64};
constexpr Type kF32 = {Type::Float, 32, Format::F32};
constexpr Type kF64 = {Type::Float, 64, Format::F64};

enum class Rounding : uint8_t { Nearest, Zero, Down, Up, NearestAway };

/// The value of the low bits of `bits`, exactly.
double decodeFloat(Format format, uint64_t bits);

/// Rounds to a format narrower than f64. NaN becomes the GPU's own: all ones but the sign.
uint32_t encodeFloat(Format format, double value, Rounding rounding = Rounding::Nearest,
                     bool staysFinite = false);

/// An f64 NaN in a narrower format, with its sign and the front of its payload.
uint32_t narrowNan(Format format, uint64_t bits);

/// Results below this flush to zero under `.ftz`. Some would have rounded up to a normal number,
/// but the GPU rounds as though the exponent had no limit.
double flushLimit(Format format);

/// `a + b`, rounded to odd, so that a second rounding to a narrower format is still correct.
double addToOdd(double a, double b);

/// An atomic sum in global memory, of floats of up to 32 bits. The adder flushes F32's subnormals.
uint64_t addBesideL2(Format format, uint64_t old, uint64_t addend);

constexpr uint32_t kCanonicalNan = 0x7FFFFFFF;
constexpr uint32_t kTf32Bits = 0xFFFFE000;

/// The GPU's f32 arithmetic keeps no payload in a NaN. Its f64 arithmetic does.
/// The result is an integer, since a C++ compiler may take one NaN for another.
inline uint32_t canonical(float value) {
  return std::isnan(value) ? kCanonicalNan : std::bit_cast<uint32_t>(value);
}
inline uint64_t canonical(double value) { return std::bit_cast<uint64_t>(value); }

/// The same for an instruction that, in f64, passes on the first NaN among `operands`.
inline uint32_t canonical(float value, std::initializer_list<float>) { return canonical(value); }
inline uint64_t canonical(double value, std::initializer_list<double> operands) {
  constexpr uint64_t kQuietBit = uint64_t{1} << 51;
  for (double operand : operands)
    if (std::isnan(value) && std::isnan(operand))
      return canonical(operand) | kQuietBit;
  return canonical(value);
}

template <class T>
T flushSubnormal(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

/// Clamps to [0, 1]. NaN gives 0.
template <class T>
T saturate(T value) {
  return value > 0 ? (value < 1 ? value : T{1}) : T{0};
}

/// The smaller of two values, where -0 is below +0 and a NaN loses.
template <class T>
T minimum(T a, T b) {
  return std::isnan(a) || b < a || (b == a && std::signbit(b)) ? b : a;
}
template <class T>
T maximum(T a, T b) {
  return std::isnan(a) || b > a || (b == a && std::signbit(a)) ? b : a;
}

// The commonest conversions again, in forms that a compiler can vectorise.

inline float halfToFloat(uint32_t bits) {
  uint32_t magnitude = bits & 0x7FFF;
  float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t rebiased = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  uint32_t result = magnitude < 0x400 ? std::bit_cast<uint32_t>(subnormal) : rebiased;
  return std::bit_cast<float>(result | (bits & 0x8000) << 16);
}

inline uint32_t floatToHalf(float value) {
  uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  // Adding one half leaves the units of 2^-24 in the low bits, rounded by the host.
  uint32_t subnormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5F) & 0x7FF;
  uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  uint32_t result = magnitude < 113U << 23 ? subnormal : (normal < 0x7C00 ? normal : 0x7C00);
  return std::isnan(value) ? 0x7FFF : result | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
}

inline float bfloatToFloat(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline uint32_t floatToBfloat(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

} // namespace tilewright::sim
