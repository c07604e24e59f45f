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
constexpr uint32_t kTuring = kVolta | setOf(LoadMatrix);
constexpr uint32_t kAmpere = kTuring | setOf(AsyncCopy, Mma, WarpReductions);
constexpr uint32_t kAda = kAmpere | setOf(Fp8Conversions);
constexpr uint32_t kSinceHopper =
    kAda | setOf(AsyncStores, BfloatAtomics, DependentLaunch, StoreMatrix, VectorAtomics);
constexpr uint32_t kHopper = kSinceHopper | setOf(TensorMaps, WarpgroupMma);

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

constexpr std::array<Architecture, 10> kArchitectures = {{
    {70, 60, 96, 1, kVolta, &kSmallCache},
    {72, 61, 96, 1, kVolta, &kSmallCache},
    {75, 63, 64, 1, kTuring, &kSmallCache},
    {80, 70, 163, 1, kAmpere, &kSmallCache},
    {86, 71, 99, 1, kAmpere, &kSmallCache},
    {87, 74, 163, 1, kAmpere, &kSmallCache},
    {89, 78, 99, 1, kAda, &kSmallCache},
    {90, 80, 227, 16, kHopper, &kLargeCache},
    {100, 86, 227, 8, kSinceHopper, &kLargeCache},
    {120, 87, 99, 8, kSinceHopper, &kLargeCache},
}};

/// Zero for a feature that came with its architecture.
unsigned firstPtxVersionOf(Feature feature) {
  switch (feature) {
  case LoadMatrix:
    return 65;
  case EvictionPolicies:
    return 74;
  case AsyncStores:
  case Fp8Conversions:
  case VectorAtomics:
    return 81;
  default:
    return 0;
  }
}

/// No instruction that the compiler writes is newer than this.
constexpr unsigned kSufficientPtxVersion = 83;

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
  return {best.capability,
          std::max(best.firstPtxVersion, std::min(accepted, kSufficientPtxVersion))};
}

std::string Gpu::name() const {
  return "sm_" + std::to_string(capability) + (has(WarpgroupMma) ? "a" : "");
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
