#include "Instructions/Lanewise.h"

#include <cfenv>

namespace tilewright::sim {

void blendRow(Row &to, const Row &from, Mask mask) {
  Row result;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    uint32_t chosen = (mask & kLaneMasks[lane]) != 0 ? ~0U : 0U;
    result[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
  to = result;
}

Slot extendedSource(Decoder &decoder, size_t index, Type type) {
  Slot from = decoder.source(index, type);
  if (type.bits >= 32)
    return from;
  Slot to = decoder.scratch();
  unsigned spare = 32 - type.bits;
  if (type.isSigned())
    emitLanewise(decoder, to, {from}, [spare](int32_t a) { return a << spare >> spare; });
  else
    emitLanewise(decoder, to, {from}, [spare](uint32_t a) { return a << spare >> spare; });
  return to;
}

Slot flushedSource(Decoder &decoder, Slot from, Type type, bool flushes) {
  if (!flushes)
    return from;
  Slot to = decoder.scratch();
  if (type.isHalf()) {
    uint32_t exponent = type.format == Format::F16 ? 0x7C00 : 0x7F80;
    emitLanewise(decoder, to, {from}, [exponent](uint32_t pair) {
      uint32_t low = (pair & exponent) != 0 ? 0xFFFF : 0x8000;
      uint32_t high = (pair >> 16 & exponent) != 0 ? 0xFFFF : 0x8000;
      return pair & (high << 16 | low);
    });
  } else {
    withFloat(decoder, type, [&]<class T>(T) {
      emitLanewise(decoder, to, {from}, [](T a) { return flushSubnormal(a); });
    });
  }
  return to;
}

Slot halfAsFloat(Decoder &decoder, Slot from, Format format, unsigned shift) {
  Slot to = decoder.scratch();
  if (format == Format::F16)
    emitLanewise(decoder, to, {from}, [shift](uint32_t a) { return halfToFloat(a >> shift); });
  else
    emitLanewise(decoder, to, {from}, [shift](uint32_t a) { return bfloatToFloat(a >> shift); });
  return to;
}

Rounding takeRounding(Decoder &decoder) {
  return static_cast<Rounding>(decoder.takeOneOf({"rn", "rz", "rm", "rp"}).value_or(0));
}

void applyRounding(Decoder &decoder, Rounding rounding) {
  if (rounding == Rounding::Nearest)
    return;
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  // The inner operation is an indirect call, so no compiler moves arithmetic across the switch.
  decoder.emit([inner = decoder.retract(),
                mode = kModes.at(static_cast<size_t>(rounding))](Warp &warp, Mask mask) {
    std::fesetround(mode);
    inner(warp, mask);
    std::fesetround(FE_TONEAREST);
  });
}

} // namespace tilewright::sim
