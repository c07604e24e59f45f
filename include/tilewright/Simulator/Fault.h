// What the simulator throws.

#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::sim {

/// A line of the kernel's source, from the PTX's `.file` and `.loc`. Line 0 is unknown.
struct SourceLine {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
};

/// One instruction as one program executed it.
struct Site {
  /// The line itself, then the calls that it was inlined at, innermost first. May be empty.
  std::vector<SourceLine> lines;
  unsigned ptxLine = 0;
  std::array<uint32_t, 3> program = {};
};

enum class FaultKind : uint8_t {
  OutOfBounds,
  ReadOnly,
  /// Inside an argument's storage, but at none of its elements.
  OutOfView,
  Misaligned,
  /// In global memory, between two programs.
  Race,
  /// In global memory, between two threads of one program.
  MissingBarrier,
  SharedRace,
  UninitializedShared,
  /// The use of an asynchronous operation's memory or registers before it is known to be done.
  MissingWait,
  MissingFence,
  Deadlock,
  Assertion,
  Overflow,
  Nan,
  /// A load of global memory that nothing wrote, on which the result depends.
  Unwritten,
  Trap,
  IllegalInstruction,
};

/// In lower case with hyphens: "out-of-bounds".
std::string_view nameOf(FaultKind kind);

struct Fault : std::exception {
  FaultKind kind = FaultKind::Trap;
  /// What happened, with the argument and the offset but with no line.
  std::string message;
  Site site;
  /// The earlier access of a race, or the store that a NaN reaches.
  std::optional<Site> other;
  /// The argument that was accessed, or empty.
  std::string argument;
  /// In elements from the argument's own address.
  std::optional<int64_t> offset;
  /// All of the above, ready to print.
  std::string text;

  const char *what() const noexcept override { return text.c_str(); }
};

/// PTX that is malformed, or that holds an instruction which the simulator does not know.
struct InvalidPtx : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("the simulation was interrupted") {}
};

} // namespace tilewright::sim
