// Which thread holds which element of a block, in which register.
//
// A layout is a linear map from the bits of (register, lane, warp, thread block in the cluster)
// to the bits of an index. Each hardware bit leads to one index bit of its own, or to zero when
// the threads that differ in it hold copies. The index bits that no thread bit takes are the
// registers', in rising order, so two layouts are equal exactly when they spread a block alike.

#pragma once

#include "tilewright/Layout/Shape.h"
#include "tilewright/Support/Gpu.h"

#include <array>

namespace tilewright {

/// The threads that compute one program.
struct Team {
  /// In each thread block.
  unsigned warps = 4;
  unsigned blocks = 1;

  unsigned threads() const { return kWarpSize * warps * blocks; }
  bool operator==(const Team &) const = default;
};

struct Layout {
  /// The index bits that vary within a thread.
  uint32_t registerMask = 0;
  LinearMap lanes;
  LinearMap warps;
  LinearMap blocks;

  /// The layout of an index of `bits` bits in which registers take what the threads leave.
  static Layout fromThreads(unsigned bits, LinearMap lanes, LinearMap warps, LinearMap blocks = {});

  /// Neighbouring elements go to one thread, `vector` at a time, then to neighbouring threads.
  /// `order` lists every index bit, from the one that moves least in memory. Thread blocks take
  /// the highest bits whatever the order, so converting between such layouts never crosses them.
  static Layout coalesced(std::vector<uint32_t> order, unsigned vector, Team team);

  unsigned numRegisters() const { return 1U << std::popcount(registerMask); }
  /// From a register number to its part of the index.
  LinearMap registers() const { return LinearMap(splitBits(registerMask)); }
  /// From a thread's number in the team (lane, then warp, then block) to its part of the index.
  LinearMap threads() const { return lanes.concat(warps).concat(blocks); }
  /// The register in which the holder of `index` has it.
  unsigned registerOf(uint32_t index) const;

  /// The layout in which each thread holds the images of its elements. `map` leads each index bit
  /// to a bit of its own or to zero.
  Layout then(const LinearMap &map) const;
  /// The layout in which `bits` have changed hands: the lowest go to those that had any of
  /// `holders[0]`, the next to those that had any of `holders[1]`, and so on.
  Layout dealt(uint32_t bits, std::array<uint32_t, 3> holders) const;

  auto operator<=>(const Layout &) const = default;
};

} // namespace tilewright
