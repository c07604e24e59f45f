// The state of the three kinds of barrier.

#pragma once

#include "Machine/Memory.h"
#include "Machine/Warp.h"

#include <functional>

namespace tilewright::sim {

/// One of a block's 16 barriers, or the cluster's.
struct Barrier {
  struct Waiter {
    Warp *warp;
    /// It has done nothing since it arrived.
    bool hasJustArrived;
    /// For `bar.red`: writes the result, given how many threads voted true and how many voted.
    std::function<void(unsigned, unsigned)> finish;
  };

  /// In warps. 0 means all that have not exited.
  unsigned expected = 0;
  unsigned arrived = 0;
  unsigned votes = 0;
  unsigned voters = 0;
  std::vector<Waiter> waiters;
  Clock arrivals;
  /// The arrivals of the last phase that completed.
  Clock completed;
  uint32_t phases = 0;

  /// Completes the phase if enough warps have arrived.
  void update(unsigned liveWarps);
};

/// An mbarrier. Its state is kept here rather than in its 8 bytes of shared memory.
struct MemoryBarrier {
  /// What those bytes hold, so that a stray store to them shows.
  static constexpr std::byte kMark{0xBA};
  /// `expected` after `mbarrier.inval`.
  static constexpr int64_t kInvalid = -1;

  /// Stands for the copies that this barrier counts. Its epoch is the number of finished phases.
  Agent agent = 0;
  uint32_t phases = 0;
  int64_t expected = 0;
  int64_t pending = 0;
  int64_t pendingBytes = 0;
  Clock arrivals;
  Clock completed;
  /// Asynchronous work that signals this barrier. It lands only when someone waits for it.
  std::deque<std::function<void(MemoryBarrier &)>> inFlight;

  /// The number of the current phase, since the last `reset`.
  uint32_t phase() const { return phases - firstPhase; }
  void reset(int64_t count);
  void arrive(Warp &warp, int64_t count);
  void addBytes(int64_t bytes);
  /// Lands work in flight until the current phase completes or none is left.
  void drive();
  /// How an asynchronous write that lands now is recorded.
  Record landing(Record issued, Machine &machine);

private:
  void update();

  uint32_t firstPhase = 0;
  /// The last actor that `landing` made, and the issuer's actor that it was made from.
  uint32_t actor = 0;
  uint32_t actorSource = 0;
};

/// The mbarrier at an address of one lane. It is a fault if none was initialised there.
MemoryBarrier &findMemoryBarrier(Warp &warp, unsigned lane, uint64_t address, Space space);

/// Lands the bulk stores of a warp that exits.
void finishBulkStores(Warp &warp);

} // namespace tilewright::sim
