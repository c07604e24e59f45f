// Converting a block between layouts through shared memory, and choosing that or shuffles.

#pragma once

#include "tilewright/Layout/Shuffles.h"

#include <variant>

namespace tilewright {

/// Threads store in the source's layout and load in the target's. Each thread block of a cluster
/// does so on its own.
struct Exchange {
  /// Takes more than `wantedBytes` only if rounds cannot divide the block well.
  static Exchange between(const Layout &source, const Layout &target, unsigned elementBytes,
                          unsigned wantedBytes = UINT32_MAX);

  /// Index bits that are register bits on both sides. There is one round for each subset.
  uint32_t rounds = 0;
  unsigned bytes = 0;
  /// Whether each warp reads only what it wrote itself.
  bool isWarpLocal = false;
};

/// From an index to its offset in elements, for one round: the swizzle with the widest accesses and
/// the fewest bank conflicts.
LinearMap swizzleBetween(const Layout &source, const Layout &target, unsigned elementBytes,
                         const Gpu &gpu);

using Conversion = std::variant<ShufflePlan, Exchange>;

Conversion planConversion(const Layout &source, const Layout &target, unsigned elementBytes);

/// The partial results that warps trade in a reduction or scan along the index bits `axis`.
struct Partials {
  /// Each warp has combined everything along the axis that it holds. With `fromTheTop`, only the
  /// bits above the last that belongs to warps.
  static Partials ofReduction(const Layout &source, uint32_t axis, bool fromTheTop);
  /// Each warp has combined the axis's bits below the first that belongs to warps.
  static Partials ofScan(const Layout &source, uint32_t axis);

  /// The shared memory for one source's partial results. Those of all sources follow each other.
  unsigned bytes(unsigned elementBytes) const;

  /// The bits of the axis that are not combined yet. None if no other warp is needed.
  uint32_t open = 0;
  /// The source's layout without the combined bits.
  Layout scattered;
  /// The same with every open bit within each warp.
  Layout gathered;
};

/// The layout in which threads that differed only in `indexBits` hold copies, and registers that
/// did are one. The other bits keep their places in the index.
Layout withoutBits(const Layout &layout, uint32_t indexBits);

} // namespace tilewright
