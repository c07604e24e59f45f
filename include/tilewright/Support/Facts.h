// Facts about a launch's arguments, which choose among the variants of one kernel.
//
// The compiler first says which facts would change the code (`KernelInterface`). The launcher
// answers only those, so a kernel has few variants. Which axis is contiguous shows only once it is
// known which strides are one, so before a variant is compiled the compiler is asked again, and the
// answers that it no longer wants are dropped.

#pragma once

#include <string>
#include <vector>

namespace tilewright {

/// What holds for one run-time argument. The defaults claim nothing.
struct ArgumentFacts {
  /// A power of two that divides the integer, or the address in bytes.
  unsigned divisor = 1;
  bool isOne = false;
  /// Read as a signed integer of its own width.
  bool isNonNegative = false;
  /// Where `Facts::disjoint` fails: this tensor has no part in that.
  bool isApart = false;
  /// Unless `least` is zero, the integer is from `least` to `most`.
  unsigned least = 0;
  unsigned most = 0;

  bool operator==(const ArgumentFacts &) const = default;
};

/// As `ArgumentFacts::most`: the integer may be larger than this too.
constexpr unsigned kUnbounded = ~0U;
/// The most thresholds that one argument is compared with.
constexpr unsigned kMaxThresholds = 14;

/// From here on, starting a thread block for each program takes longer than a launch does.
constexpr unsigned kManyPrograms = 4096;
/// With this many programs for each multiprocessor, one warp each is enough to keep it busy.
constexpr unsigned kCrowdingProgramsOfDots = 16;
/// With this many, a loop over rows has others to fill its waits.
constexpr unsigned kCrowdingProgramsOfRows = 4;
/// No GPU runs a cluster of more thread blocks.
constexpr unsigned kLargestCluster = 16;

struct Facts {
  /// One for each run-time argument, or empty when nothing is known.
  std::vector<ArgumentFacts> arguments;
  /// No tensor that the kernel writes overlaps another tensor argument.
  bool disjoint = false;
  /// The grid has no more programs than the device has multiprocessors.
  bool fitsOneWave = false;
  /// Some tensor argument spans 2^31 elements or more.
  bool hasHugeTensor = false;
  /// The grid has `kManyPrograms` or more along its first axis.
  bool hasManyPrograms = false;
  /// The grid has the interface's `crowdingPrograms` or more for each multiprocessor.
  bool isCrowded = false;
  /// Cleared after a variant's `LaunchPlan::conditions` failed: they must not stand in for
  /// provisos.
  bool allowsSettledProvisos = true;
  /// Cleared after they failed again: the code must need none.
  bool allowsConditions = true;
  /// The most thread blocks in a cluster, a power of two. Lowered after the driver refused a
  /// variant's clusters, as it does in a small partition of a GPU.
  unsigned clusterLimit = kLargestCluster;

  bool operator==(const Facts &) const = default;
};

struct ArgumentUse {
  std::string name;
  bool isRead = false;
  bool isWritten = false;
  /// The facts worth knowing. Here `divisor` has a bit for each power of two up to 128 that
  /// matters, and the answer is the largest of them that divides the argument.
  ArgumentFacts wanted;
  /// In rising order. A positive integer is told by the two that it lies between, or is the upper
  /// of.
  std::vector<unsigned> thresholds;
};

/// What a kernel does with its run-time arguments.
struct KernelInterface {
  std::vector<ArgumentUse> arguments;
  /// Whether it also reads or writes memory that no argument names: through a pointer that it
  /// loads or makes from an integer, or by inline assembly that may access memory.
  bool readsElsewhere = false;
  bool writesElsewhere = false;
  bool wantsDisjoint = false;
  bool wantsManyPrograms = false;
  bool wantsOneWave = false;
  /// Zero for a kernel that does not ask.
  unsigned crowdingPrograms = 0;
};

} // namespace tilewright
