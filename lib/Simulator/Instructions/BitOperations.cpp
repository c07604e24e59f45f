// Logic, shifts and bit fields.

#include "Instructions/Lanewise.h"

#include <algorithm>
#include <functional>

namespace tilewright::sim {

namespace {

template <class Logic>
void decodeLogic(Decoder &d) {
  Type type = d.takeType();
  Slot a = d.source(1, type);
  Slot b = d.name() == "not" ? d.constant(~uint64_t{0}, 2) : d.source(2, type);
  Slot to = d.dest(0, type);
  d.require(type.bits <= 64);
  for (unsigned row = 0; row < type.rows(); ++row)
    emitLanewise(d, to + row, {a + row, b + row},
                 [](uint32_t x, uint32_t y) { return Logic()(x, y); });
}

void decodeLogicalNot(Decoder &d) {
  Type type = d.takeType();
  withWidth(d, type, [&]<class T>(T) {
    emitLanewise(d, d.dest(0, type), {extendedSource(d, 1, type)},
                 [](T a) { return static_cast<T>(a == 0); });
  });
}

void decodeLookupLogic(Decoder &d) {
  d.require(d.take("b32"));
  emitLanewise(d, [table = d.immediate(4)](uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result = 0;
    for (unsigned term = 0; term < 8; ++term)
      if ((table >> term & 1) != 0)
        result |= ((term & 4) != 0 ? a : ~a) & ((term & 2) != 0 ? b : ~b) & (term % 2 ? c : ~c);
    return result;
  });
}

void decodeShift(Decoder &d) {
  Type type = d.takeType();
  bool isLeft = d.name() == "shl";
  Slot value = isLeft ? d.source(1, type) : extendedSource(d, 1, type);
  std::array from = {value, d.source(2, kB32)};
  Slot to = d.dest(0, type);
  d.flow.kind = Flow::Scale;
  withWidth(d, type, [&]<class T>(T) {
    constexpr uint32_t kBits = 8 * sizeof(T);
    if (isLeft)
      emitLanewise(d, to, from, [](T a, uint32_t n) { return n < kBits ? a << n % kBits : T{0}; });
    else if (type.isSigned())
      emitLanewise(d, to, from,
                   [](std::make_signed_t<T> a, uint32_t n) { return a >> std::min(n, kBits - 1); });
    else
      emitLanewise(d, to, from, [](T a, uint32_t n) { return n < kBits ? a >> n % kBits : T{0}; });
  });
}

void decodeFunnelShift(Decoder &d) {
  bool isLeft = d.expectOneOf({"r", "l"}) == 1;
  bool wraps = d.expectOneOf({"clamp", "wrap"}) == 1;
  d.require(d.take("b32"));
  emitLanewise(d, [=](uint32_t low, uint32_t high, uint32_t count) {
    count = wraps ? count % 32 : std::min(count, 32U);
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (isLeft ? 32 - count : count));
  });
}

uint64_t lowBits(unsigned count) { return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0}; }

void decodeExtract(Decoder &d) {
  Type type = d.takeType();
  d.require(type.bits >= 32);
  withWidth(d, type, [&]<class T>(T) {
    emitLanewise(d, [isSigned = type.isSigned()](T a, uint32_t position, uint32_t length) {
      constexpr uint32_t kBits = 8 * sizeof(T);
      position = std::min(position & 0xFF, kBits);
      length &= 0xFF;
      auto kept = static_cast<T>(lowBits(std::min(length, kBits - position)));
      bool isNegative =
          isSigned && length != 0 && (a >> (std::min(position + length, kBits) - 1) & 1);
      return static_cast<T>((a >> position % kBits & kept) | (isNegative ? ~kept : 0));
    });
  });
}

void decodeInsert(Decoder &d) {
  Type type = d.takeType();
  d.require(type.bits >= 32);
  withWidth(d, type, [&]<class T>(T) {
    emitLanewise(d, [](T field, T base, uint32_t position, uint32_t length) {
      position &= 0xFF;
      if (position >= 8 * sizeof(T))
        return base;
      auto mask = static_cast<T>(lowBits(length & 0xFF) << position);
      return static_cast<T>((base & ~mask) | (field << position & mask));
    });
  });
}

void decodeCount(Decoder &d) {
  Type type = d.takeType();
  d.require(type.bits >= 32);
  withWidth(d, type, [&]<class T>(T) {
    if (d.name() == "popc")
      return emitLanewise(d, [](T a) { return std::popcount(a); });
    if (d.name() == "clz")
      return emitLanewise(d, [](T a) { return std::countl_zero(a); });
    emitLanewise(d, [isSigned = type.isSigned(), wantsShift = d.take("shiftamt")](T a) {
      if (isSigned && static_cast<std::make_signed_t<T>>(a) < 0)
        a = ~a;
      return wantsShift && a != 0 ? std::countl_zero(a) : static_cast<int>(std::bit_width(a)) - 1;
    });
  });
}

void decodeReverse(Decoder &d) {
  withWidth(d, d.takeType(), [&]<class T>(T) {
    emitLanewise(d, [](T a) {
      T result = 0;
      for (unsigned bit = 0; bit < 8 * sizeof(T); ++bit, a >>= 1)
        result = result << 1 | (a & 1);
      return result;
    });
  });
}

void decodePermute(Decoder &d) {
  // Each named mode is four fixed selectors, chosen by the low bits of the third operand.
  static constexpr std::array<std::array<uint32_t, 4>, 6> kModes = {{
      {0x3210, 0x4321, 0x5432, 0x6543},
      {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333},
      {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210},
      {0x1010, 0x3232, 0x1010, 0x3232},
  }};
  d.require(d.take("b32"));
  Slot selector = d.source(3, kB32);
  if (std::optional<unsigned> mode = d.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"})) {
    Slot choice = std::exchange(selector, d.scratch());
    emitLanewise(d, selector, {choice}, [mode = *mode](uint32_t c) { return kModes[mode][c % 4]; });
  }
  emitLanewise(d, d.dest(0, kB32), {d.source(1, kB32), d.source(2, kB32), selector},
               [](uint32_t a, uint32_t b, uint32_t c) {
                 auto pick = [&](uint32_t nibble) {
                   uint32_t byte = ((nibble & 4) != 0 ? b : a) >> nibble % 4 * 8 & 0xFF;
                   return (nibble & 8) != 0 ? (byte >> 7) * 0xFF : byte;
                 };
                 return pick(c) | pick(c >> 4) << 8 | pick(c >> 8) << 16 | pick(c >> 12) << 24;
               });
}

void decodeExtend(Decoder &d) {
  bool wraps = d.expectOneOf({"clamp", "wrap"}) == 1;
  emitLanewise(d, [wraps, isSigned = d.takeType().isSigned()](uint32_t a, uint32_t length) {
    length = wraps ? length % 32 : std::min(length, 32U);
    auto kept = static_cast<uint32_t>(lowBits(length));
    return isSigned && length != 0 && (a >> (length - 1) & 1) != 0 ? a | ~kept : a & kept;
  });
}

void decodeMask(Decoder &d) {
  bool wraps = d.expectOneOf({"clamp", "wrap"}) == 1;
  d.require(d.take("b32"));
  emitLanewise(d, [wraps](uint32_t position, uint32_t length) {
    auto limit = [&](uint32_t n) { return wraps ? n % 32 : std::min(n, 32U); };
    return static_cast<uint32_t>(lowBits(limit(length)) << limit(position));
  });
}

} // namespace

void addBitOperations(DecoderTable &table) {
  table["and"] = decodeLogic<std::bit_and<uint32_t>>;
  table["or"] = decodeLogic<std::bit_or<uint32_t>>;
  table["xor"] = table["not"] = decodeLogic<std::bit_xor<uint32_t>>;
  table["cnot"] = decodeLogicalNot;
  table["lop3"] = decodeLookupLogic;
  table["shl"] = table["shr"] = decodeShift;
  table["shf"] = decodeFunnelShift;
  table["bfe"] = decodeExtract;
  table["bfi"] = decodeInsert;
  table["popc"] = table["clz"] = table["bfind"] = decodeCount;
  table["brev"] = decodeReverse;
  table["prmt"] = decodePermute;
  table["szext"] = decodeExtend;
  table["bmsk"] = decodeMask;
}

} // namespace tilewright::sim
