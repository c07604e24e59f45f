// What is asked of a kernel's backward, and what is known of one launch's addresses.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilewright {

/// What the backward kernel does with a pointer argument's *shadow*: memory that holds a gradient
/// at the same offsets as the argument holds values.
enum class Shadow : uint8_t {
  None,
  /// Stores an input's gradient, in the input's type. Its footprint must be distinct and have no
  /// pick. If it is reread, no other shadow may be `Consumed`.
  Stored,
  /// Adds an input's gradient atomically, as `f32` or `f64`.
  Summed,
  /// Loads an output's gradient, in the output's type. No store may overwrite another.
  Loaded,
  /// Takes an output's gradient, as `f32` or `f64`, and leaves zero where the kernel stores. What
  /// remains is the gradient of what the output held before.
  Consumed,
  /// As `Stored`, for an input with a pick. Each program leaves two `i64` in a list: its pick's
  /// offset, and the bits of an `f64` that the caller must still add there.
  Patched,
};

struct GradientRequest {
  /// One of each for every argument.
  std::vector<Shadow> shadows;
  /// Whether the memory no longer holds what the kernel read from it.
  std::vector<bool> overwritten;
  /// For each counted loop, as in `Survey`, a number of iterations to rely on, or zero.
  std::vector<int64_t> iterations;
  /// As in `Survey`.
  std::vector<bool> alwaysHolds;
  /// The axes of the grid along which one program may do the work of several, the best first.
  std::vector<unsigned> foldableAxes;
  /// Whether to store the gradient of the kernel's matrix product, at the offsets of its output. It
  /// has the factors' type, but `f32` for `f16`.
  bool storesProduct = false;
  /// Whether the tape will have a slot for each iteration of any loop.
  bool tapeHoldsAll = false;
  /// Whether the kernel is that of a `Saving`, and its last argument holds what it saved.
  bool hasSaved = false;
};

/// A forward kernel that also stores what spares its backward some reductions. It has one more
/// argument, which points to `elements` of `f32` for each program. With none, it is of no use.
struct Saving {
  std::string ir;
  int64_t elements = 0;
  /// What it saves follows from the grid, the numbers and the tensors of these arguments.
  std::vector<unsigned> sources;
};

/// A kernel with the forward one's arguments, and then, of these, the ones that it needs:
///
/// 1. The shadows, the list of each `Patched` one, and the product's gradient.
/// 2. The tape and the scratch space (`i8` pointers), the tape's slots, the forward grid's three
///    sizes (`i32`) and the first program to run (`i64`). Its own grid then has one axis.
/// 3. That grid's size along the *folded* axis (`i32`). The kernel then takes any number of
/// programs
///    there, of which each does the work of several.
struct Backward {
  std::string ir;
  /// For each program. A slot of the tape holds what loops carry into one iteration.
  int64_t slotBytes = 0;
  int64_t scratchBytes = 0;
  std::optional<unsigned> foldedAxis;
  /// What its blocks need, and the registers for each thread. Zero leaves them to the forward.
  unsigned warps = 0;
  unsigned registers = 0;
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
  /// The fields above leave out loads that repeat another, and a pick. See `Rereads`.
  bool isReread = false;
  bool hasPick = false;
};

/// A launch that makes `c[t, m, n]` from the sum of `a[t, m, k] * b[t, k, n]`, element by element.
struct ProductShape {
  struct Matrix {
    unsigned argument = 0;
    int64_t offset = 0;
    std::array<int64_t, 3> sizes{};
    std::array<int64_t, 3> strides{};
  };
  Matrix a, b, c;
  /// As `tl.dot` names it.
  std::string precision;
  /// Whether `c` gets the sum itself, but for rounding.
  bool isPlain = false;
};

struct Survey {
  std::vector<Footprint> footprints;
  /// No loop has more.
  int64_t mostIterations = 0;
  /// Of each counted loop, inner ones first, if they are the same in all programs, or else zero.
  std::vector<int64_t> iterations;
  /// For each comparison of integers, in order, whether it is a mask that is true everywhere.
  std::vector<bool> alwaysHolds;
  std::optional<ProductShape> product;
};

} // namespace tilewright
