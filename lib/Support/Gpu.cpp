#include "tilewright/Support/Gpu.h"

#include <algorithm>
#include <array>
#include <climits>

namespace tilewright {
namespace {

using enum Feature;

constexpr uint32_t setOf(auto... features) {
  return ((1U << static_cast<unsigned>(features)) | ...);
}

constexpr uint32_t kVolta = setOf(EvictionPolicies);
constexpr uint32_t kTuring = kVolta | setOf(LoadMatrix, ShallowMma);
constexpr uint32_t kAmpere = kTuring | setOf(AsyncCopy, Mma, SkippedCopies, WarpReductions);
constexpr uint32_t kAda = kAmpere | setOf(Fp8Conversions, Fp8Mma);
constexpr uint32_t kSinceHopper =
    kAmpere | setOf(AsyncStores, BfloatAtomics, DependentLaunch, Fp8Conversions, StoreMatrix,
                    TensorMaps, VectorAtomics);
constexpr uint32_t kHopper =
    kSinceHopper | setOf(MapUpdates, MovableRegisters, Multicast, WarpgroupMma);
constexpr uint32_t kSmallBlackwell = kSinceHopper | setOf(Fp8Mma);

constexpr Tuning kSmallCache;
constexpr Tuning kLargeCache = {.prefetches = {.bytesAheadOfProgram = 2 << 20}};

struct Architecture {
  unsigned capability;
  unsigned firstPtxVersion;
  unsigned maxSharedKiB;
  /// More than eight is not portable.
  unsigned largestCluster;
  uint32_t features;
  const Tuning *tuning;
};

constexpr std::array<Architecture, 14> kArchitectures = {{
    {70, 60, 96, 1, kVolta, &kSmallCache},
    {72, 61, 96, 1, kVolta, &kSmallCache},
    {75, 63, 64, 1, kTuring, &kSmallCache},
    {80, 70, 163, 1, kAmpere, &kSmallCache},
    {86, 71, 99, 1, kAmpere, &kSmallCache},
    {87, 74, 163, 1, kAmpere, &kSmallCache},
    {88, 90, 99, 1, kAmpere, &kSmallCache},
    {89, 78, 99, 1, kAda, &kSmallCache},
    {90, 80, 227, 16, kHopper, &kLargeCache},
    {100, 86, 227, 8, kSinceHopper, &kLargeCache},
    {103, 88, 227, 8, kSinceHopper, &kLargeCache},
    {110, 90, 227, 8, kSinceHopper, &kLargeCache},
    {120, 87, 99, 8, kSmallBlackwell, &kLargeCache},
    {121, 88, 99, 8, kSmallBlackwell, &kLargeCache},
}};

/// Zero for a feature that came with its architecture.
unsigned firstPtxVersionOf(Feature feature) {
  switch (feature) {
  case LoadMatrix:
  case ShallowMma:
    return 65;
  case EvictionPolicies:
    return 74;
  case SkippedCopies:
    return 75;
  case AsyncStores:
  case Fp8Conversions:
  case VectorAtomics:
    return 81;
  case MapUpdates:
    return 83;
  case Fp8Mma:
    return 84;
  default:
    return 0;
  }
}

/// No instruction that the compiler writes is newer than this, but for `Fp8Mma`.
constexpr unsigned kSufficientPtxVersion = 83;
/// The newest that LLVM writes.
constexpr unsigned kNewestPtxVersion = 90;
constexpr unsigned kFirstSpecificCapability = 90;

/// CUDA 11.x reads PTX 7.x and CUDA 12.x reads PTX 8.x, or slightly less from 12.6 on.
unsigned newestPtxVersion(unsigned driverVersion) {
  unsigned major = driverVersion / 1000;
  unsigned minor = driverVersion % 1000 / 10;
  if (major == 12 && minor >= 6)
    --minor;
  return (major - 4) * 10 + minor;
}

const Architecture &newestArchitecture(unsigned capability, unsigned ptxVersion = UINT_MAX) {
  const Architecture *best = &kArchitectures.front();
  for (const Architecture &candidate : kArchitectures)
    if (candidate.capability <= capability && candidate.firstPtxVersion <= ptxVersion)
      best = &candidate;
  return *best;
}

} // namespace

Gpu Gpu::forDevice(unsigned capability, unsigned driverVersion) {
  unsigned accepted = newestPtxVersion(driverVersion);
  const Architecture &best = newestArchitecture(capability, accepted);
  unsigned sufficient =
      best.features & setOf(Fp8Mma) ? firstPtxVersionOf(Fp8Mma) : kSufficientPtxVersion;
  return {best.capability, std::max(best.firstPtxVersion, std::min(accepted, sufficient))};
}

Gpu Gpu::forAssembly(unsigned deviceCapability, unsigned driverVersion) const {
  unsigned accepted = driverVersion ? newestPtxVersion(driverVersion) : ptxVersion;
  return {capability, std::max(ptxVersion, std::min(accepted, kNewestPtxVersion)),
          capability >= kFirstSpecificCapability && capability == deviceCapability};
}

std::string Gpu::name() const {
  return "sm_" + std::to_string(capability) + (isSpecific || has(WarpgroupMma) ? "a" : "");
}

unsigned Gpu::maxSharedBytes(unsigned occupancy) const {
  unsigned alone = newestArchitecture(capability).maxSharedKiB * 1024;
  return (alone + kReservedSharedBytes) / occupancy - kReservedSharedBytes;
}

unsigned Gpu::largestCluster() const { return newestArchitecture(capability).largestCluster; }

bool Gpu::has(Feature feature) const {
  return (newestArchitecture(capability).features & setOf(feature)) &&
         ptxVersion >= firstPtxVersionOf(feature);
}

const Tuning &Gpu::tuning() const { return *newestArchitecture(capability).tuning; }

std::span<const Tuning *const> allTunings() {
  static constexpr std::array kAll = {&kSmallCache, &kLargeCache};
  return kAll;
}

} // namespace tilewright
