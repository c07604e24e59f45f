// The state of each ring, and its `mbarrier`s.
//
// A ring between two roles has two barriers for each slot. "Full" completes when the slot's bytes
// have arrived, and "empty" when every warp that takes from it has released it. A cursor counts the
// slots, and flips its phase each time it comes round. The rings of a group share all of these.

#pragma once

#include "Emitter.h"
#include "ResizedMaps.h"

namespace tilewright::lowering {

class Rings {
public:
  explicit Rings(Emitter &emitter) : resizedMaps(emitter), emitter(emitter) {}

  ResizedMaps resizedMaps;

  void create(tile::RingOp ring);
  /// Places the barriers of all rings so far at `memory`, for every thread of the thread block.
  void initializeBarriers(llvm::Value *memory);

  struct Slot {
    llvm::Value *memory;
    /// The barrier on which the filling is counted, if the ring joins two roles.
    llvm::Value *full;
  };
  /// The slot that `op` fills, once it is free. Its first operand is the ring.
  Slot put(mlir::Operation *op);
  /// Waits until all that was put into the ring has arrived.
  void awaitPuts(mlir::Value ring);
  /// The memory of the slot that `op` reads, once it is full.
  llvm::Value *get(mlir::Operation *op);
  /// Whether all of the producer's warps fill the ring, or another of its group.
  bool isGathered(mlir::Value ring) { return stateOf(ring).isGathered; }
  void release(mlir::Value ring, llvm::Value *condition);
  /// Tells the cluster's other producer that the slot just put is free, and waits to hear the same.
  /// Only the producers talk, since each message takes as long as a row of a box.
  void meetPartner();
  /// Runs `body`, which may use only rings that one warp fills, in the producer's first warp.
  void inFirstWarp(llvm::function_ref<void()> body);

private:
  /// The addresses of two local variables.
  struct Cursor {
    llvm::Value *slot;
    llvm::Value *phase;
  };
  /// Of a ring, or of a group.
  struct State {
    unsigned stages;
    Cursor put;
    Cursor get;
    Cursor release;
    /// Local variables with the slots that the group's first put and first `get` moved to.
    llvm::Value *filling;
    llvm::Value *reading;
    /// How many arrivals empty a slot, and how many fill it.
    unsigned takers;
    unsigned fillers = 0;
    bool isGathered = false;
    /// TMA and `wgmma` reach shared memory through another proxy than threads do, so a fence comes
    /// between the two kinds: after `cp.async`, or before TMA refills a slot.
    bool fencesAfterFilling = false;
    bool fencesBeforeRefilling = false;
    llvm::Value *fullBarriers = nullptr;
    llvm::Value *emptyBarriers = nullptr;
  };

  State &stateOf(mlir::Value ring);
  Cursor newCursor(unsigned phase) {
    return {newVariable(emitter.builder, 0), newVariable(emitter.builder, phase)};
  }
  /// Returns the cursor's slot and phase, and moves it on if `condition` holds.
  std::pair<llvm::Value *, llvm::Value *> advance(unsigned stages, Cursor cursor,
                                                  llvm::Value *condition);
  llvm::Value *nth(llvm::Value *first, llvm::Value *slot, unsigned stride);
  llvm::Value *memoryOf(mlir::Value ring, llvm::Value *slot);
  /// Makes the arrivals of the group's rings that the block of `put` does not fill.
  void arriveForUnused(mlir::Operation *put, llvm::Value *full);
  llvm::Value *isFirstProducer();

  Emitter &emitter;
  /// By the first ring of each group.
  llvm::MapVector<mlir::Operation *, State> states;
  llvm::DenseMap<mlir::Value, llvm::Value *> memories;
  llvm::Value *multicastBarriers = nullptr;
  Cursor meetings{};
};

} // namespace tilewright::lowering
