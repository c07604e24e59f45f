// The run-time arguments of one launch, and the facts that hold for them.

#pragma once

#include "tilewright/Support/Facts.h"

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace tilewright::runtime {

/// A GPU takes 4 KiB of parameters, which is this many pointers.
constexpr unsigned kMaxArguments = 512;

/// A range of addresses, such as that from a tensor's lowest element to the end of its highest.
struct Span {
  uint64_t begin;
  uint64_t end;

  /// Overlaps every span that is not empty.
  static constexpr Span unknown() { return {0, UINT64_MAX}; }
  /// `strides` count elements. Without them the tensor is dense.
  static Span of(uint64_t address, unsigned elementBytes, std::span<const int64_t> shape,
                 const int64_t *strides);

  bool isKnown() const { return end != UINT64_MAX; }
  bool isEmpty() const { return begin == end; }
  bool overlaps(const Span &other) const {
    return begin < other.end && other.begin < end && !isEmpty() && !other.isEmpty();
  }
  bool contains(const Span &other) const { return begin <= other.begin && other.end <= end; }
};

/// Says that a copy of `source` starts at `target`.
struct Relocation {
  Span source;
  uint64_t target;
};

/// Bits for the facts about one argument. The lowest three hold its divisor's logarithm.
enum FactBit : uint16_t {
  kDivisible = 7,
  kOne = 8,
  kNonNegative = 16,
  /// For a positive integer, one more than the number of thresholds below it, times `kFirstRange`.
  kFirstRange = 32,
  kRange = 15 * kFirstRange,
  kAllFacts = 511,
  kApart = 512,
};

/// What is known of an argument beside its value.
struct ArgumentInfo {
  /// The `FactBit`s that may choose a variant.
  uint16_t usableFacts;
  /// Zero unless the argument is a pointer.
  uint8_t elementBytes;
  bool isReadOnly;
  /// All that a kernel may reach from a pointer: the whole storage of which its tensor is a view.
  /// Empty for other arguments.
  Span storage;
};

/// Lives on the stack, and leaves the unused part of its arrays untouched.
class Arguments {
public:
  /// `value` is an address, a sign-extended integer, or the bits of a float.
  void add(int64_t value, const ArgumentInfo &info) {
    if (count == kMaxArguments)
      throw std::invalid_argument("a kernel takes at most 512 run-time arguments");
    allValues[count] = value;
    allInfos[count++] = info;
  }

  /// Makes each pointer whose storage has a copy point into the copy.
  void relocate(std::span<const Relocation> relocations);

  std::span<const int64_t> values() const { return {allValues.data(), count}; }
  std::span<const ArgumentInfo> infos() const { return {allInfos.data(), count}; }

private:
  std::array<int64_t, kMaxArguments> allValues;
  std::array<ArgumentInfo, kMaxArguments> allInfos;
  size_t count = 0;
};

/// `Facts` in a form that is quick to make and to compare.
class Answers {
public:
  std::string_view bytes() const {
    return {reinterpret_cast<const char *>(data.data()), size * sizeof(data[0])};
  }
  /// Asks for a variant with fewer conditions. False if the last one asked for has none.
  bool relax() {
    uint16_t before = data[0];
    data[0] |= before & kForbidsSettledProvisos ? kForbidsConditions : kForbidsSettledProvisos;
    return data[0] != before;
  }

private:
  friend class Questions;
  enum Flag : uint8_t {
    kDisjoint = 1,
    kHugeTensor = 2,
    kForbidsConditions = 4,
    kManyPrograms = 8,
    kOneWave = 16,
    kCrowded = 32,
    kForbidsSettledProvisos = 64,
  };

  /// The flags, then the `FactBit`s of each argument.
  std::array<uint16_t, kMaxArguments + 1> data;
  size_t size;
};

/// What the compiler wants to know about one kernel's arguments.
class Questions {
public:
  explicit Questions(KernelInterface interface);

  const KernelInterface &interface() const { return asked; }

  /// Throws `std::invalid_argument` if the kernel writes to an argument that is read-only.
  void answer(const Arguments &arguments, Answers &answers) const;
  /// Adds the facts about the grid, where it is known.
  void answer(const std::array<int64_t, 3> &grid, int64_t multiprocessors, bool countsWaves,
              Answers &answers) const;
  Facts decode(const Answers &answers) const;

private:
  bool areDisjoint(std::span<const ArgumentInfo> infos) const;
  bool isApart(std::span<const ArgumentInfo> infos, size_t index) const;

  KernelInterface asked;
  std::vector<unsigned> written;
};

} // namespace tilewright::runtime
