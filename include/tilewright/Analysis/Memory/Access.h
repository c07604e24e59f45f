// How the elements of one load or store lie in memory, and what that allows.
//
// Real kernels overstate their promises, and are tested on Triton, which relies on them only to
// move a vector at once. So a promise is taken on trust only within such a vector: at most 16
// bytes, under one bit of the mask, and no more than `num_warps` gives a thread. Any other vector
// whose alignment is promised is tested first.

#pragma once

#include "tilewright/Analysis/Index/Strides.h"

namespace tilewright {

/// Elements that follow each other in memory.
struct Run {
  /// The index bits that make the run, from the one that steps by one element.
  llvm::SmallVector<uint32_t> bits;

  unsigned length() const { return 1U << bits.size(); }
  uint32_t mask() const;
  /// The index of the element at `position` in the run that starts at index 0.
  uint32_t indexAt(unsigned position) const;
};

class Access {
public:
  Access(mlir::Value pointer, mlir::Value mask, const StrideAnalysis &strideInfo);

  /// These two rely on no promise.
  const StrideInfo &addresses() const { return addressInfo; }
  const StrideInfo &mask() const { return maskInfo; }
  unsigned elementBytes() const { return bytes; }
  /// What the rest of this class relies on.
  const Provisos &provisos() const { return allProvisos; }

  /// The longest run, which may be only promised.
  const Run &run() const { return longestRun; }
  bool isRunPromised() const { return longestRun.mask() & ~addressInfo.knownBits(); }
  /// The longest run of at most 16 bytes that is likely to be aligned, among the index bits in
  /// `available`.
  Run vector(uint32_t available = ~0U) const;
  /// Whether such a vector needs no test of its address.
  bool isAligned(const Run &vector) const { return vector.length() <= alignedLength; }
  /// The index bits along which the mask stays the same within a vector.
  uint32_t evenlyMaskedBits() const { return maskInfo.constantBits() | trustedBits; }
  /// Every index bit, from the one that moves least in memory.
  std::vector<uint32_t> order() const;

  /// The layout that makes this access with the fewest and widest requests. Beyond a cache line,
  /// threads take other index bits than `reducedBits` first, as those need no trade later.
  Layout bestLayout(Team team, const Tuning &tuning, uint32_t reducedBits = 0) const;
  /// The layout in which each thread has the fewest addresses to work out. Past a cache line,
  /// threads take `lookedUpBits`, which leaves each the rows of one page, and then the unknown
  /// steps.
  Layout layoutForGathering(Team team, uint32_t lookedUpBits) const;
  /// The best layout in which each warp keeps the elements that it has in `held`, if those fill
  /// sectors. Converting to it needs no barrier and little shared memory.
  std::optional<Layout> bestWithinWarps(const Layout &held) const;
  /// If lanes hold copies in `held`, and each needs many addresses that are not neighbours: the
  /// layout in which those lanes share the work instead.
  std::optional<Layout> sharedAmongLanes(const Layout &held) const;
  /// The sectors that a warp's requests touch in this layout, over the sectors it would need.
  unsigned waste(const Layout &layout) const;

private:
  Access(const StrideInfo &addresses, const StrideInfo &mask, unsigned bytes);

  void addPromises(const Access &promised, unsigned perThread);

  StrideInfo addressInfo;
  StrideInfo maskInfo;
  Provisos allProvisos;
  unsigned bytes;
  Run longestRun;
  unsigned vectorLength = 1;
  unsigned alignedLength = 1;
  /// The bits of the vector that is taken on trust.
  uint32_t trustedBits = 0;
  /// Where no run is known: the bits that the form of the address suggests to be one.
  uint32_t likelyRun = 0;
};

} // namespace tilewright
