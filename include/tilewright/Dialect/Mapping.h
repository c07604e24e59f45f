// How programs are laid on the machine. The choice is kept in attributes of the kernel.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/LaunchPlan.h"

namespace tilewright::tile {

/// The name that the user gave a kernel's argument.
constexpr llvm::StringLiteral kArgumentName = "tile.name";
/// On an argument: a power of two that divides it.
constexpr llvm::StringLiteral kArgumentDivisor = "tile.divisor";
/// On an argument: it is zero or more.
constexpr llvm::StringLiteral kArgumentNonNegative = "tile.non_negative";
/// On the kernel: no argument that it writes overlaps another.
constexpr llvm::StringLiteral kDisjointArguments = "tile.disjoint";
/// On the kernel: no axis of the grid has more programs.
constexpr llvm::StringLiteral kMostPrograms = "tile.most_programs";
/// On the kernel: the user's `num_warps`.
constexpr llvm::StringLiteral kHintedWarps = "tile.num_warps";
/// On a division of blocks: each divisor's reciprocal is taken once, and shared.
constexpr llvm::StringLiteral kByReciprocal = "tile.by_reciprocal";
/// On a loop: the user's `num_stages`.
constexpr llvm::StringLiteral kLoopStages = "tile.num_stages";
/// On an operation that takes shared memory: where, in bytes from the program's share.
constexpr llvm::StringLiteral kSharedOffset = "tile.offset";

/// A leg's ends are fractions with this denominator.
constexpr unsigned kLegParts = 256;
/// A relayed program's part of the workspace. It has two legs or more, on as many multiprocessors.
constexpr unsigned kBatonBytes = 2 * kWorkspaceBytesPerMultiprocessor;
constexpr unsigned kBatonFlagBytes = 1024;

/// Enough for 64-bit coordinates without spills.
constexpr unsigned kProducerRegisters = 40;

struct Mapping {
  /// The threads that compute one program. A team of several thread blocks is one cluster.
  Team team;
  /// Programs, neighbours along the grid's first axis, that the team runs as one. `program_id 0`
  /// then numbers these batches, while `num_programs 0` is still the grid's size.
  unsigned programsPerBlock = 1;
  /// Whether the grid's first two axes trade places in the launch, which starts along its first.
  bool swapsAxes = false;
  /// Whether a thread block has one more warpgroup, for the producer of a `tile.specialize`.
  bool hasProducer = false;
  /// The thread blocks for which each multiprocessor must have registers and shared memory.
  unsigned residentBlocks = 1;
  /// Whether just those are launched, and run the programs in turn.
  bool isPersistent = false;
  /// Whether persistent thread blocks come in clusters of two, which run neighbouring programs.
  bool isPaired = false;
  /// Whether persistent thread blocks may run a program in turn, each for one `tile.leg`.
  bool isRelayed = false;
  /// The shared memory of each thread block.
  unsigned sharedBytes = 0;
  /// No thread may have more registers.
  unsigned registerCap = kMaxRegistersPerThread;

  static Mapping of(mlir::func::FuncOp kernel);
  void attachTo(mlir::func::FuncOp kernel) const;

  unsigned threadsPerBlock() const {
    return kWarpSize * (team.warps + (hasProducer ? kWarpsPerGroup : 0));
  }
  /// The registers that each thread may start with.
  unsigned registersAtEntry() const;
  /// Those of a computing thread, once the producer has given up what it can spare.
  unsigned consumerRegisters() const;
  /// Whether the flags go together.
  bool isConsistent() const;
  /// Whether several teams of several warpgroups share a multiprocessor. The hardware then finds
  /// enough to overlap by itself, but registers are scarce.
  bool isCrowded() const {
    return hasProducer && residentBlocks > 1 && team.warps > kWarpsPerGroup;
  }
};

} // namespace tilewright::tile
