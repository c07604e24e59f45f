// The state of each ring, and its `mbarrier`s. All waiting on a phase is written here.
//
// A ring between two roles has two barriers for each slot. "Full" completes when the slot's bytes
// have arrived, and "empty" when every warp that takes from it has released it. A cursor counts the
// slots, and flips its phase each time it comes round.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

class Rings {
public:
  explicit Rings(Emitter &emitter) : emitter(emitter) {}

  void create(tile::RingOp ring);
  /// Places the barriers of all rings so far at `memory`, for every thread of the thread block.
  void initializeBarriers(llvm::Value *memory);

  struct Slot {
    llvm::Value *memory;
    /// The barrier on which the filling is counted, if the ring joins two roles.
    llvm::Value *full;
  };
  /// The next slot to fill, once it is free.
  Slot put(mlir::Value ring);
  /// The memory of the next slot to read, once it is full.
  llvm::Value *get(mlir::Value ring);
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
  struct State {
    tile::RingType type;
    llvm::Value *memory;
    Cursor put;
    Cursor get;
    Cursor release;
    /// How many arrivals fill a slot, and how many empty it.
    unsigned fillers;
    unsigned takers;
    /// TMA and `wgmma` reach shared memory through another proxy than threads do, so a fence comes
    /// between the two kinds: after `cp.async`, or before TMA refills a slot.
    bool fencesAfterFilling;
    bool fencesBeforeRefilling;
    llvm::Value *fullBarriers = nullptr;
    llvm::Value *emptyBarriers = nullptr;
  };

  Cursor newCursor(unsigned phase);
  /// Returns the cursor's slot and phase, and moves it on if `condition` holds.
  std::pair<llvm::Value *, llvm::Value *> advance(unsigned stages, Cursor cursor,
                                                  llvm::Value *condition);
  llvm::Value *nth(llvm::Value *first, llvm::Value *slot, unsigned stride);
  void wait(llvm::Value *barrier, llvm::Value *phase);

  Emitter &emitter;
  llvm::MapVector<mlir::Value, State> states;
  llvm::Value *multicastBarriers = nullptr;
  Cursor meetings{};
};

} // namespace tilewright::lowering
