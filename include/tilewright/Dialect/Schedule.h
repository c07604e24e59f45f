// How programs are laid on the machine, and what that asks of the launcher. Both are attributes of
// the kernel, so planned IR can be printed, read and lowered with nothing beside it.

#pragma once

#include "tilewright/Layout/Layout.h"
#include "tilewright/Support/LaunchPlan.h"

namespace mlir::func {
class FuncOp;
} // namespace mlir::func

namespace tilewright::tile {

/// The ends of a stream-K segment are fractions of its loop, with this denominator.
constexpr unsigned kSegmentParts = 256;
/// A split program's part of the workspace. It has two segments or more, on as many
/// multiprocessors, so there are at most half as many such programs as multiprocessors.
constexpr unsigned kHandOffBytes = 2 * kWorkspaceBytesPerMultiprocessor;
constexpr unsigned kHandOffFlagBytes = 1024;

struct Schedule {
  /// The threads that compute one program. A team of several thread blocks is one cluster.
  Team team;
  /// Programs, neighbours along the grid's first axis, that the team runs as one. `program_id 0`
  /// then numbers these batches, while `num_programs 0` is still the grid's size.
  unsigned programsPerBlock = 1;
  /// Whether the grid's first two axes trade places in the launch, which starts along its first.
  bool swapsAxes = false;
  /// Whether a thread block has one more warpgroup, for the producer of a `tile.specialize`.
  bool hasProducer = false;
  /// How many of its warps run it: one starts all copies by TMA, but `cp.async` takes more.
  unsigned producerWarps = 1;
  /// What each of its threads keeps. The default is enough for 64-bit coordinates.
  unsigned producerRegisters = 40;
  /// The thread blocks for which each multiprocessor must have registers and shared memory.
  unsigned occupancy = 1;
  /// Whether just those are launched, and each runs one program after another.
  bool isPersistent = false;
  /// Whether persistent thread blocks come in clusters of two, which run neighbouring programs and
  /// multicast the boxes that both load.
  bool multicasts = false;
  /// Whether persistent thread blocks may split a program, and each run one `tile.segment` of it.
  bool isStreamK = false;
  /// The shared memory of each thread block.
  unsigned sharedBytes = 0;
  /// No thread may have more registers.
  unsigned registerCap = kMaxRegistersPerThread;
  /// Whether the assembler is told the occupancy, and so may use all the registers that it leaves.
  bool statesOccupancy = false;
  /// Whether the kernel's first act is to wait for the one ahead of it.
  bool awaitsPredecessor = false;

  static Schedule of(mlir::func::FuncOp kernel);
  void attachTo(mlir::func::FuncOp kernel) const;
  bool operator==(const Schedule &) const = default;

  unsigned threadsPerBlock() const {
    return kWarpSize * (team.warps + (hasProducer ? kWarpsPerGroup : 0));
  }
  /// The registers that each thread may start with.
  unsigned registersAtEntry() const;
  /// Those of a computing thread, once the producer has given up what it can spare.
  unsigned consumerRegisters() const;
  /// Whether a thread block cannot tell the grid's size from the hardware's.
  bool needsGrid() const { return isPersistent || programsPerBlock > 1; }
  /// Whether the flags go together.
  bool isConsistent() const;
  /// Whether several teams share a multiprocessor, with more than two warpgroups between them. The
  /// hardware then finds enough to overlap by itself, but registers are scarce.
  bool sharesMultiprocessor() const {
    return hasProducer && occupancy > 1 && occupancy * team.warps > 2 * kWarpsPerGroup;
  }
};

/// The fields of a `LaunchPlan` that do not follow from the schedule.
struct LaunchNeeds {
  std::vector<TensorMapRecipe> tensorMaps;
  std::vector<Condition> conditions;
  Expression wantsWorkspace;

  static LaunchNeeds of(mlir::func::FuncOp kernel);
  void attachTo(mlir::func::FuncOp kernel) const;
  bool operator==(const LaunchNeeds &) const = default;
};

} // namespace tilewright::tile
