// Where the running thread stands in its program. Nothing else in the lowering reads a hardware
// id or names a hardware barrier, so the rest is the same however programs are laid on the GPU.

#pragma once

#include "Ptx.h"
#include "tilewright/Dialect/Tile.h"

namespace tilewright::lowering {

/// A thread block's part in stream-K, which `Async/StreamK.h` describes.
struct StreamKShare {
  /// How many programs, from the first, are split.
  llvm::Value *split;
  /// How many whole programs the thread block runs before its segment, or -1 if it has none.
  llvm::Value *delay;
  /// The segment's program, its ends, and its hand-off.
  llvm::Value *program;
  llvm::Value *from;
  llvm::Value *to;
  llvm::Value *handOff;
};

class Threads {
public:
  /// Reads the hardware's ids at the builder's position, which must dominate every later use.
  /// `grid` holds the launch's three grid parameters, if the schedule needs them.
  Threads(Builder &builder, const tile::Schedule &schedule, ValuesRef grid);

  const tile::Schedule &schedule() const { return laidOut; }
  Team team() const { return laidOut.team; }

  // All of these are `i32`.
  llvm::Value *lane() const { return laneId; }
  /// Among the program's warps in this thread block.
  llvm::Value *warp() const { return warpId; }
  /// Among the program's thread blocks.
  llvm::Value *block() const { return blockId; }
  /// Among all the program's threads: the input of `Layout::threads()`.
  llvm::Value *thread() const { return threadId; }
  llvm::Value *programId(unsigned axis) const { return program[axis]; }
  llvm::Value *numPrograms(unsigned axis) const { return gridSize[axis]; }

  /// `warp()`, in a form that the assembler knows to be the same in every lane.
  llvm::Value *uniformWarp() const { return uniformWarpId; }
  /// The same for any word that all lanes agree on.
  llvm::Value *asUniform(llvm::Value *word) const;
  /// Whether this thread is in the warpgroup that follows the computing ones.
  llvm::Value *isProducer() const;
  llvm::Value *isProducerWarp(unsigned number) const;

  /// The start of the program's shared memory in this thread block.
  llvm::Value *sharedBase() const { return shared; }

  /// In a cluster, stores this warp's `words`, of 32 or 64 bits, at `addresses` in every thread
  /// block, and waits for those of all other warps. It orders shared memory as a barrier does, but
  /// spares the wait for global memory.
  void shareInCluster(ValuesRef addresses, ValuesRef words) const;

  /// Waits for all threads that compute the program, and orders their memory accesses.
  void barrier() const;
  /// The same among those of them that are in this thread block.
  void localBarrier() const;
  /// The same among the lanes of one warp.
  void warpBarrier() const;
  /// The same among all threads of the thread block, the producer's included.
  void blockBarrier() const;

  /// Between all computing threads and one other warp. Either side signals, and the other waits.
  enum class Signal : uint8_t { MayTakeOver, HandedOff };
  void signal(Signal which) const;
  void await(Signal which) const;

  /// The computing warpgroups pass one turn round, in order. Each takes it equally often between
  /// `startTurns` and `endTurns`.
  void startTurns() const;
  void takeTurn() const;
  void passTurn() const;
  void endTurns() const;

  /// Runs `body` for each program that falls to this thread, with `programId` and `segment` set.
  void forEachProgram(llvm::function_ref<void()> body);

  // Of persistent thread blocks.
  llvm::Value *totalPrograms() const;
  llvm::Value *persistentBlock() const;
  llvm::Value *persistentBlocks() const;
  llvm::Value *rankInCluster() const;
  void setShare(const StreamKShare &own) { share = own; }
  llvm::Value *handOff() const { return share.handOff; }
  std::pair<llvm::Value *, llvm::Value *> segment() const { return segmentEnds; }

private:
  void joinCluster();
  void awaitPeers() const;
  void runProgram(std::array<llvm::Value *, 3> id, llvm::function_ref<void()> body);

  Builder &builder;
  tile::Schedule laidOut;
  llvm::Value *laneId;
  llvm::Value *warpId;
  llvm::Value *uniformWarpId;
  /// Among all warps of the thread block, and uniform too.
  llvm::Value *hardwareWarpId;
  llvm::Value *blockId;
  llvm::Value *threadId;
  /// In a cluster, a flag: this thread has not yet waited for the other thread blocks to start.
  llvm::Value *awaitsPeers = nullptr;
  /// In a cluster, two `mbarrier`s that `shareInCluster` takes in turn, and a count of its calls.
  llvm::Value *mailboxes = nullptr;
  llvm::Value *deliveries = nullptr;
  llvm::Value *shared;
  std::array<llvm::Value *, 3> program{};
  std::array<llvm::Value *, 3> gridSize{};
  StreamKShare share{};
  std::pair<llvm::Value *, llvm::Value *> segmentEnds;
};

} // namespace tilewright::lowering
