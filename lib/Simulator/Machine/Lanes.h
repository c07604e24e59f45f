// Registers of a whole warp.
//
// A row holds one 32-bit word for each lane. A 64-bit register is two rows, low words first, so
// that reading it as a narrower type needs no conversion. A predicate is a row of 0 or ~0. Bits
// above a value's own width are unspecified.

#pragma once

#include "tilewright/Support/Gpu.h"

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace tilewright::sim {

/// One bit for each lane.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

template <class T>
using PerLane = std::array<T, kWarpSize>;

struct alignas(32) Row : PerLane<uint32_t> {};

/// The index of a row in a warp's register file.
using Slot = uint32_t;
constexpr Slot kNoSlot = ~Slot{0};

constexpr PerLane<Mask> kLaneMasks = [] {
  PerLane<Mask> masks = {};
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    masks[lane] = Mask{1} << lane;
  return masks;
}();

inline unsigned firstLane(Mask mask) { return std::countr_zero(mask); }

/// For `for (unsigned lane : Lanes{mask})`.
struct Lanes {
  Mask rest;

  Lanes begin() const { return *this; }
  static Lanes end() { return {0}; }
  unsigned operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes &) const = default;
};

inline Mask trueLanes(const Row &predicate) {
  Mask mask = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    mask |= predicate[lane] & kLaneMasks[lane];
  return mask;
}

template <class T>
[[gnu::always_inline]] inline T readLane(const Row *rows, unsigned lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(uint64_t{rows[1][lane]} << 32 | rows[0][lane]);
  else if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(rows[0][lane]);
  else
    return static_cast<T>(rows[0][lane]);
}

template <class T>
[[gnu::always_inline]] inline void writeLane(Row *rows, unsigned lane, T value) {
  if constexpr (sizeof(T) == 8) {
    rows[0][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
    rows[1][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
  } else if constexpr (std::is_same_v<T, float>) {
    rows[0][lane] = std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    rows[0][lane] = value ? ~0U : 0U;
  } else {
    rows[0][lane] = static_cast<uint32_t>(value);
  }
}

void blendRow(Row &to, const Row &from, Mask mask);

[[gnu::always_inline]] inline void writeRow(Row &to, const Row &from, Mask mask) {
  if (mask == kAllLanes)
    to = from;
  else
    blendRow(to, from, mask);
}

} // namespace tilewright::sim
