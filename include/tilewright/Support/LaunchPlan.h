// How to launch a compiled kernel. The compiler decides; the launcher only follows.

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tilewright {

/// What is known at a launch.
struct LaunchValues {
  /// Each run-time argument: an address, or an integer sign-extended from its own width.
  std::span<const int64_t> arguments;
  std::array<int64_t, 3> grid;
  int64_t multiprocessors;
};

/// Integer arithmetic that the launcher does, in postfix order on wrapping 64-bit values.
struct Expression {
  enum class Op : uint8_t {
    Constant,        ///< Pushes `operand`.
    Argument,        ///< Pushes run-time argument number `operand`.
    Grid,            ///< Pushes the number of programs along axis `operand`.
    Multiprocessors, ///< Pushes the device's number of multiprocessors.
    Add,
    Multiply,
    Divide, ///< Truncates; division by zero gives zero.
    Minimum,
    Maximum,
  };
  struct Step {
    Op op;
    int64_t operand = 0;

    bool operator==(const Step &) const = default;
  };
  static constexpr unsigned kMaxDepth = 32;

  std::vector<Step> steps;

  int64_t evaluate(const LaunchValues &values) const;
  /// Drops the steps that add zero, or multiply or divide by one.
  void simplify();
  bool operator==(const Expression &) const = default;
};

/// Holds when `least <= value <= most` and `divisor` divides the value.
struct Condition {
  Expression value;
  int64_t least;
  int64_t most;
  int64_t divisor = 1;

  bool operator==(const Condition &) const = default;
};

/// What TMA takes a tensor map's elements for. That matters only where it adds to them.
enum class ElementKind : uint8_t { Unsigned, Float, BFloat };

constexpr std::string_view nameOf(ElementKind kind) {
  return std::array{"uint", "float", "bfloat"}.at(static_cast<size_t>(kind));
}

constexpr unsigned kTensorMapBytes = 128;

/// The arguments of one `cuTensorMapEncodeTiled`: no interleave, unit element steps and zero fill.
/// Axes are listed innermost first.
struct TensorMapRecipe {
  Expression base;
  unsigned elementBytes;
  std::vector<Expression> extents;
  /// In bytes, for every axis but the innermost.
  std::vector<Expression> strides;
  std::vector<unsigned> box;
  /// 0, 32, 64 or 128.
  unsigned swizzleBytes;
  ElementKind kind = ElementKind::Unsigned;

  bool operator==(const TensorMapRecipe &) const = default;
};

constexpr unsigned kWorkspaceBytesPerMultiprocessor = 128 * 1024;

/// One parameter of the kernel's entry.
struct Parameter {
  enum class Kind : uint8_t {
    Argument,  ///< Run-time argument number `index`, at its natural size. A bool is one byte.
    Grid,      ///< The number of programs along axis `index`, in 32 bits.
    Workspace, ///< Its address.
    TensorMap, ///< Tensor map number `index`, by value.
  };
  Kind kind;
  unsigned index = 0;

  bool operator==(const Parameter &) const = default;
};

struct LaunchPlan {
  unsigned threads = 0;
  /// Dynamic shared memory.
  unsigned sharedBytes = 0;
  /// Thread blocks in a cluster, along x. It divides `blocks[0]`.
  unsigned clusterSize = 1;
  /// Thread blocks along x, y and z.
  std::array<Expression, 3> blocks;
  std::vector<Parameter> parameters;
  std::vector<TensorMapRecipe> tensorMaps;
  /// If one fails, the launch takes the variant compiled without `Facts::allowsConditions`.
  std::vector<Condition> conditions;
  /// Positive if the launch gains from a workspace: memory that starts as zeros, and that only
  /// earlier launches have used. The kernel must give the same results for a null address.
  Expression wantsWorkspace;
  /// The kernel's first act is to wait for the one ahead of it, so it may start before that ends.
  bool awaitsPredecessor = false;

  /// Makes the plan quicker to follow, which every launch does.
  void simplify();
};

} // namespace tilewright
