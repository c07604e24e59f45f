// What the compiler and the launcher know of NVIDIA GPUs. The figures are those of the CUDA C++
// Programming Guide ("Compute Capabilities") and of the PTX ISA's release notes.

#pragma once

#include "tilewright/Support/Tuning.h"

#include <span>
#include <string>

namespace tilewright {

constexpr unsigned kLaneBits = 5;
constexpr unsigned kWarpSize = 1U << kLaneBits;
constexpr unsigned kWarpsPerGroup = 4;
constexpr unsigned kMaxWarpsPerBlock = 32;
constexpr unsigned kRegistersPerMultiprocessor = 65536;
constexpr unsigned kMaxRegistersPerThread = 255;
/// Registers are given out in multiples of this.
constexpr unsigned kRegisterStep = 8;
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

enum class Feature : uint8_t {
  AsyncCopy,   ///< `cp.async`
  AsyncStores, ///< `st.async`, with which the thread blocks of a cluster send each other words
  BfloatAtomics,
  DependentLaunch, ///< `griddepcontrol`
  EvictionPolicies,
  Fp8Conversions,
  Fp8Mma,           ///< `mma.sync` on 8-bit floats, at twice the rate of halves
  LoadMatrix,       ///< `ldmatrix`
  MapUpdates,       ///< `tensormap.replace`. Blackwell has it only in code that is tied to one GPU.
  Mma,              ///< `mma.sync`, in the shapes that Ampere brought
  MovableRegisters, ///< `setmaxnreg`. Blackwell has it only in code that is tied to one GPU.
  Multicast,        ///< TMA into two thread blocks at once, at full speed
  ShallowMma,       ///< `mma.sync` on halves and bytes, in Turing's shapes
  SkippedCopies,    ///< `cp.async` with a predicate that makes it write zeros
  StoreMatrix,
  TensorMaps, ///< TMA
  VectorAtomics,
  WarpReductions, ///< `redux.sync`
  WarpgroupMma,   ///< `wgmma`
};

/// Each row that some GPU has, for questions that are asked before the target is known.
std::span<const Tuning *const> allTunings();

/// The GPU that a kernel is compiled for.
struct Gpu {
  /// Major * 10 + minor: 90 for an H100.
  unsigned capability = 90;
  /// The PTX ISA version to write, major * 10 + minor.
  unsigned ptxVersion = 83;
  /// Whether the code may use what only this very GPU has, and so runs on no later one.
  bool isSpecific = false;

  static constexpr unsigned kOldestCapability = 70;

  /// The best target for a device under a driver (`cuDriverGetVersion`: 12040 is CUDA 12.4).
  /// A device newer than the table gets the newest target whose PTX it can run.
  static Gpu forDevice(unsigned capability, unsigned driverVersion);

  /// The same GPU for a kernel with the user's assembly, which may use all that the device has and
  /// that its driver reads. The driver's version is zero if the code is for no driver in
  /// particular.
  Gpu forAssembly(unsigned deviceCapability, unsigned driverVersion) const;

  /// As PTX's `.target` spells it: "sm_80", "sm_90a".
  std::string name() const;
  /// The most shared memory that a thread block can have, if this many share a multiprocessor.
  unsigned maxSharedBytes(unsigned occupancy = 1) const;
  /// The most thread blocks in a cluster.
  unsigned largestCluster() const;
  /// Whether the GPU has it, and the PTX version can say it.
  bool has(Feature feature) const;
  const Tuning &tuning() const;
};

} // namespace tilewright
