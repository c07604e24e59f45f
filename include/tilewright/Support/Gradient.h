// What is asked of a kernel's backward, and what is known of one launch's addresses.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilewright {

/// What the backward kernel does with a pointer argument's *shadow*: memory that holds a gradient
/// at the same offsets as the argument holds values.
enum class Shadow : uint8_t {
  None,
  /// Stores an input's gradient, in the input's type. No two of its loads may share an address.
  Stored,
  /// Adds an input's gradient atomically, as `f32` or `f64`.
  Summed,
  /// Loads an output's gradient, in the output's type. No store may overwrite another.
  Loaded,
  /// Takes an output's gradient, as `f32` or `f64`, and leaves zero where the kernel stores. What
  /// remains is the gradient of what the output held before.
  Consumed,
};

struct GradientRequest {
  /// One of each for every argument.
  std::vector<Shadow> shadows;
  /// Whether the memory no longer holds what the kernel read from it.
  std::vector<bool> overwritten;
};

/// A kernel with the forward one's arguments, and then its shadows. If it needs memory of its own,
/// these follow: the tape and the scratch space (`i8` pointers), the tape's slots, the forward
/// grid's three sizes (`i32`) and the first program to run (`i64`). Its grid then has one axis.
struct Backward {
  std::string ir;
  /// For each program. A slot of the tape holds what loops carry into one iteration.
  int64_t slotBytes = 0;
  int64_t scratchBytes = 0;
};

/// The elements of one argument that a whole launch accesses.
struct Footprint {
  /// All their offsets lie in this half-open range.
  std::optional<std::pair<int64_t, int64_t>> range;
  /// No element is accessed twice.
  bool isDistinct = false;
  /// Each element of the range is accessed exactly once.
  bool isDense = false;
  /// Every access is an atomic addition.
  bool isOnlyAddedTo = false;
};

struct Survey {
  std::vector<Footprint> footprints;
  /// No loop has more.
  int64_t mostIterations = 0;
};

} // namespace tilewright
