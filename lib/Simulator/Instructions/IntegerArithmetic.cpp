// Integer arithmetic, and the choice between it and the floating-point kind.

#include "Instructions/Lanewise.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
using Twice =
    std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, Int128, Uint128>,
                       std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

void emitAdd(Decoder &d, Type type, Slot to, Slot a, Slot b) {
  withWidth(d, type,
            [&]<class T>(T) { emitLanewise(d, to, {a, b}, [](T x, T y) { return x + y; }); });
}

/// The row of the carry flag. It is a constant that nothing else can name, since it has no width.
Slot carryFlag(Decoder &d) {
  auto [entry, isNew] = d.builder.constants.try_emplace({0, 0}, kNoSlot);
  if (isNew)
    entry->second = d.builder.addRows(1);
  return entry->second;
}

/// `a + b` or `a - b`, with the carry flag that the opcode and `.cc` ask for.
void emitWithCarry(Decoder &d, Type type, Slot a, Slot b, bool subtracts, bool setsCarry) {
  Slot carryIn = d.name().ends_with('c') ? carryFlag(d) : d.constant(0);
  Slot result = d.scratch();
  withWidth(d, type, [&]<class T>(T) {
    auto exact = [subtracts](T x, T y, uint32_t carry) {
      return subtracts ? Twice<T>{x} - y - (carry & 1) : Twice<T>{x} + y + (carry & 1);
    };
    emitLanewise(d, result, {a, b, carryIn},
                 [exact](T x, T y, uint32_t c) { return static_cast<T>(exact(x, y, c)); });
    if (setsCarry)
      emitLanewise(d, carryFlag(d), {a, b, carryIn},
                   [exact](T x, T y, uint32_t c) { return exact(x, y, c) >> 8 * sizeof(T) != 0; });
  });
  d.emitCopy(d.dest(0, type), result, type.rows());
}

void decodeAddOrSubtract(Decoder &d, Type type) {
  bool subtracts = d.name().starts_with("sub");
  Slot a = d.source(1, type);
  Slot b = d.source(2, type);
  d.flow.kind = subtracts ? Flow::Difference : Flow::Plain;
  if (bool setsCarry = d.take("cc"); setsCarry || d.name().ends_with('c'))
    return emitWithCarry(d, type, a, b, subtracts, setsCarry);
  if (type.bits == 32 && d.take("sat"))
    return emitLanewise(d, [sign = subtracts ? -1 : 1](int32_t x, int32_t y) {
      return static_cast<int32_t>(std::clamp<int64_t>(x + int64_t{y} * sign, INT32_MIN, INT32_MAX));
    });
  if (!subtracts)
    return emitAdd(d, type, d.dest(0, type), a, b);
  withWidth(d, type, [&]<class T>(T) {
    emitLanewise(d, d.dest(0, type), {a, b}, [](T x, T y) { return x - y; });
  });
}

void emitProduct(Decoder &d, Type type, unsigned part, Slot to) {
  enum : uint8_t { Low, High, Wide };
  Slot a = part == Low ? d.source(1, type) : extendedSource(d, 1, type);
  Slot b = part == Low ? d.source(2, type) : extendedSource(d, 2, type);
  if (part == Low || (part == Wide && type.bits == 16))
    return withWidth(
        d, type, [&]<class T>(T) { emitLanewise(d, to, {a, b}, [](T x, T y) { return x * y; }); });
  withInteger(d, type, [&]<class T>(T) {
    if (part == High)
      emitLanewise(d, to, {a, b}, [bits = type.bits](T x, T y) {
        return static_cast<T>(Twice<T>{x} * y >> bits);
      });
    else if constexpr (sizeof(T) == 4)
      emitLanewise(d, to, {a, b}, [](T x, T y) { return Twice<T>{x} * y; });
  });
}

void decodeMultiply(Decoder &d, Type type) {
  unsigned part = d.expectOneOf({"lo", "hi", "wide"});
  Type result = {type.kind, part == 2 ? type.bits * 2 : type.bits};
  d.require(result.bits <= 64);
  d.flow.kind = Flow::Scale;
  if (d.name() == "mul")
    return emitProduct(d, type, part, d.dest(0, result));
  Slot product = d.scratch();
  emitProduct(d, type, part, product);
  d.flow.addend = d.source(3, result);
  if (bool setsCarry = d.take("cc"); setsCarry || d.name() == "madc")
    emitWithCarry(d, result, product, d.flow.addend, false, setsCarry);
  else
    emitAdd(d, result, d.dest(0, result), product, d.flow.addend);
}

/// Division by zero gives all ones, as on the GPU.
template <class T>
T divide(T a, T b, bool wantsRemainder) {
  using U = std::make_unsigned_t<T>;
  if (b == 0)
    return static_cast<T>(~U{0});
  if (std::is_signed_v<T> && b == static_cast<T>(-1))
    return wantsRemainder ? 0 : static_cast<T>(U{0} - static_cast<U>(a));
  return wantsRemainder ? a % b : a / b;
}

void decodeBinary(Decoder &d, Type type) {
  Slot a = extendedSource(d, 1, type);
  Slot b = extendedSource(d, 2, type);
  Slot to = d.dest(0, type);
  withInteger(d, type, [&]<class T>(T) {
    if (d.name() == "min")
      emitLanewise(d, to, {a, b}, [](T x, T y) { return x < y ? x : y; });
    else if (d.name() == "max")
      emitLanewise(d, to, {a, b}, [](T x, T y) { return x > y ? x : y; });
    else
      emitLanewise(d, to, {a, b}, [isRemainder = d.name() == "rem"](T x, T y) {
        return divide(x, y, isRemainder);
      });
  });
  if (type.bits == 32 && d.take("relu"))
    emitLanewise(d, to, {to}, [](int32_t x) { return x > 0 ? x : 0; });
}

void decodeSign(Decoder &d, Type type) {
  d.flow.kind = Flow::Difference;
  Slot a = extendedSource(d, 1, type);
  withWidth(d, type, [&]<class T>(T) {
    emitLanewise(d, d.dest(0, type), {a}, [isNegation = d.name() == "neg"](T x) {
      return isNegation || static_cast<std::make_signed_t<T>>(x) < 0 ? T{0} - x : x;
    });
  });
}

void decodePair(Decoder &d, Type type) {
  bool adds = d.name() == "add";
  bool isMinimum = d.name() == "min";
  d.require(adds || isMinimum || d.name() == "max");
  int32_t floor = d.take("relu") ? 0 : INT32_MIN;
  emitLanewise(d, [=](uint32_t a, uint32_t b) {
    auto half = [&](uint16_t lhs, uint16_t rhs) {
      int32_t x = type.isSigned() ? static_cast<int16_t>(lhs) : lhs;
      int32_t y = type.isSigned() ? static_cast<int16_t>(rhs) : rhs;
      int32_t chosen = isMinimum ? std::min(x, y) : std::max(x, y);
      return static_cast<uint32_t>(adds ? x + y : std::max(chosen, floor)) & 0xFFFF;
    };
    return half(a, b) | half(a >> 16, b >> 16) << 16;
  });
}

int64_t fieldOf(uint32_t word, unsigned index, unsigned bits, bool isSigned) {
  uint32_t top = word << (32 - bits * (index + 1));
  return isSigned ? int64_t{static_cast<int32_t>(top) >> (32 - bits)} : top >> (32 - bits);
}

void decodeDotProduct(Decoder &d) {
  unsigned terms = d.name() == "dp4a" ? 4 : 2;
  unsigned first = terms == 2 ? 2 * d.expectOneOf({"lo", "hi"}) : 0;
  bool isSignedA = d.takeType().isSigned();
  bool isSignedB = d.takeType().isSigned();
  emitLanewise(d, [=](uint32_t a, uint32_t b, uint32_t sum) {
    for (unsigned i = 0; i < terms; ++i)
      sum += fieldOf(a, i, 32 / terms, isSignedA) * fieldOf(b, first + i, 8, isSignedB);
    return sum;
  });
}

void decodeMultiply24(Decoder &d) {
  unsigned shift = 16 * d.expectOneOf({"lo", "hi"});
  bool isSigned = d.takeType().isSigned();
  Slot addend = d.name() == "mad24" ? d.source(3, kB32) : d.constant(0);
  emitLanewise(d, d.dest(0, kB32), {d.source(1, kB32), d.source(2, kB32), addend},
               [=](uint32_t a, uint32_t b, uint32_t c) {
                 int64_t product = fieldOf(a, 0, 24, isSigned) * fieldOf(b, 0, 24, isSigned);
                 return static_cast<uint32_t>(product >> shift) + c;
               });
}

void decodeAbsoluteDifference(Decoder &d) {
  Type type = d.takeType();
  withInteger(d, type, [&]<class T>(T) {
    using U = std::make_unsigned_t<T>;
    emitLanewise(d, d.dest(0, type),
                 {extendedSource(d, 1, type), extendedSource(d, 2, type), d.source(3, type)},
                 [](T a, T b, U c) {
                   return c + static_cast<U>(std::max(a, b)) - static_cast<U>(std::min(a, b));
                 });
  });
}

void decodeArithmetic(Decoder &d) {
  Type type = d.takeType();
  if (type.isFloat())
    return decodeFloatArithmetic(d, type);
  d.require(type.isInteger() && type.bits >= 16);
  std::string_view name = d.name();
  if (type.isPair)
    decodePair(d, type);
  else if (name.starts_with("add") || name.starts_with("sub"))
    decodeAddOrSubtract(d, type);
  else if (name == "mul" || name.starts_with("mad"))
    decodeMultiply(d, type);
  else if (name == "div" || name == "rem" || name == "min" || name == "max")
    decodeBinary(d, type);
  else if (name == "neg" || name == "abs")
    decodeSign(d, type);
  else
    d.unsupported();
}

} // namespace

void addArithmetic(DecoderTable &table) {
  for (const char *name :
       {"add", "addc", "sub", "subc", "mul", "mad", "madc", "div",   "rem", "min", "max",     "neg",
        "abs", "fma",  "rcp", "sqrt", "sin", "cos", "tanh", "rsqrt", "ex2", "lg2", "copysign"})
    table[name] = decodeArithmetic;
  table["dp4a"] = table["dp2a"] = decodeDotProduct;
  table["mul24"] = table["mad24"] = decodeMultiply24;
  table["sad"] = decodeAbsoluteDifference;
}

} // namespace tilewright::sim
