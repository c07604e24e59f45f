// What the compiler and the launcher know of NVIDIA GPUs. The figures are those of the CUDA C++
// Programming Guide ("Compute Capabilities") and of the PTX ISA's release notes.

#pragma once

#include <string>

namespace tilewright {

constexpr unsigned kLaneBits = 5;
constexpr unsigned kWarpSize = 1U << kLaneBits;
constexpr unsigned kWarpsPerGroup = 4;
constexpr unsigned kMaxWarpsPerBlock = 32;
constexpr unsigned kRegistersPerMultiprocessor = 65536;
constexpr unsigned kMaxRegistersPerThread = 255;
/// The widest load or store of one thread.
constexpr unsigned kVectorBytes = 16;
/// The unit in which global memory is read and written.
constexpr unsigned kSectorBytes = 32;
/// The sectors that share a tag in the caches.
constexpr unsigned kCacheLineBytes = 128;
/// One row of shared memory's 32 banks.
constexpr unsigned kBankRowBytes = 128;
/// Shared memory that the system takes for each resident thread block.
constexpr unsigned kReservedSharedBytes = 1024;

/// The GPU that a kernel is compiled for.
struct Gpu {
  /// Major * 10 + minor: 90 for an H100.
  unsigned capability = 90;
  /// The PTX ISA version to write, major * 10 + minor.
  unsigned ptxVersion = 83;

  static constexpr unsigned kOldestCapability = 70;

  /// The best target for a device under a driver (`cuDriverGetVersion`: 12040 is CUDA 12.4).
  /// A device newer than the table gets the newest target whose PTX it can run.
  static Gpu forDevice(unsigned capability, unsigned driverVersion);

  /// As PTX's `.target` spells it: "sm_80", "sm_90a".
  std::string name() const;
  /// The most shared memory that a thread block can have, if this many share a multiprocessor.
  unsigned maxSharedBytes(unsigned residentBlocks = 1) const;

  bool hasAsyncCopy() const { return capability >= 80; }
  bool hasMma() const { return capability >= 80; }
  bool hasWarpReductions() const { return capability >= 80; }
  bool hasWarpgroupMma() const { return capability == 90; }
  bool hasTensorMaps() const { return capability == 90; }
  bool hasClusters() const { return capability >= 90; }
  /// `st.async`, with which thread blocks of a cluster send each other words.
  bool hasAsyncStores() const { return capability >= 90 && ptxVersion >= 81; }
  bool hasEvictionPolicies() const { return ptxVersion >= 74; }
  bool hasLoadMatrix() const { return capability >= 75 && ptxVersion >= 65; }
  bool hasStoreMatrix() const { return capability >= 90; }
  bool hasFp8Conversions() const { return capability >= 89 && ptxVersion >= 81; }
  bool hasBfloatAtomics() const { return capability >= 90; }
  bool hasVectorAtomics() const { return capability >= 90 && ptxVersion >= 81; }
};

} // namespace tilewright
