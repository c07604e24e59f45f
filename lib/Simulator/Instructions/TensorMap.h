// The simulator's own form of a tensor map, and the copies that one describes.

#pragma once

#include "Machine/Warp.h"

#include <span>

namespace tilewright::sim {

constexpr unsigned kMaxTensorRank = 5;

struct TensorMap {
  /// Tells a map from other bytes, and this format from a later one.
  static constexpr uint64_t kMagic = 0x0150414D54574954;

  uint64_t magic = kMagic;
  /// Zero. A stand-in for Blackwell's driver sets a bit here, which the runtime must clear.
  uint32_t mode = 0;
  uint8_t rank = 0;
  /// From when a kernel writes the map to global memory until its fence.
  bool needsAcquire = false;
  ElementKind kind = ElementKind::Unsigned;
  uint64_t base = 0;
  std::array<uint64_t, kMaxTensorRank> extents = {};
  /// In bytes. The first is the size of an element.
  std::array<uint64_t, kMaxTensorRank> strides = {};
  std::array<uint32_t, kMaxTensorRank> box = {};
  uint32_t swizzleBytes = 0;

  /// The map at a generic address of one lane. It is a fault if there is none.
  static TensorMap read(Warp &warp, unsigned lane, uint64_t address);
  /// The driver's objection to this map, or nothing.
  std::string objection() const;
  uint64_t boxBytes() const;
};

/// Moves 16-byte chunks within a row of 128 bytes by the number of that row.
inline uint32_t swizzle(uint32_t address, unsigned swizzleBytes) {
  return swizzleBytes == 0 ? address : address ^ (address >> 3 & (swizzleBytes - kVectorBytes));
}

} // namespace tilewright::sim
