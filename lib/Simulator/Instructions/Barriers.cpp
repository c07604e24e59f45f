// The barriers of a warp, a block and a cluster.

#include "Machine/Machine.h"

namespace tilewright::sim {

void Barrier::update(unsigned liveWarps) {
  if (arrived == 0 || arrived < (expected != 0 ? expected : liveWarps))
    return;
  // Warps that only arrived learn nothing, so the next phase starts with an empty clock.
  std::swap(completed, arrivals);
  arrivals.entries.clear();
  arrivals.acquired = 0;
  for (const Waiter &waiter : waiters) {
    // The barrier's node already reaches the waiter's own.
    waiter.warp->clock.acquired = waiter.hasJustArrived ? 0 : waiter.warp->clock.acquired;
    waiter.warp->acquire(completed);
    waiter.warp->isBlocked = false;
    if (waiter.finish)
      waiter.finish(votes, voters);
  }
  waiters.clear();
  arrived = votes = voters = 0;
  ++phases;
}

namespace {

struct BlockBarrier {
  enum Mode : uint8_t { Sync, Arrive, Reduce };
  enum Reduction : uint8_t { Count, And, Or };

  Mode mode;
  Reduction reduction = Count;
  Slot id = kNoSlot;
  Slot threads = kNoSlot;
  Slot vote = kNoSlot;
  Slot result = kNoSlot;

  void operator()(Warp &warp, Mask mask) const {
    if (!warp.converge())
      return;
    Barrier &barrier = find(warp, firstLane(mask));
    warp.release(barrier.arrivals);
    ++barrier.arrived;
    if (mode != Arrive) {
      barrier.waiters.push_back({&warp, true});
      warp.suspend();
    }
    if (mode == Reduce) {
      barrier.votes += std::popcount(trueLanes(warp.rows[vote]) & mask);
      barrier.voters += std::popcount(mask);
      barrier.waiters.back().finish = [this, &warp](unsigned votes, unsigned voters) {
        bool isTrue = reduction == And ? votes == voters : votes != 0;
        warp.rows[result].fill(reduction == Count ? votes : (isTrue ? ~0U : 0U));
      };
    }
    barrier.update(warp.block.liveWarps);
  }

private:
  Barrier &find(Warp &warp, unsigned lane) const {
    uint32_t number = warp.rows[id][lane];
    uint32_t count = threads != kNoSlot ? warp.rows[threads][lane] : 0;
    if (number >= Block::kBarriers || count % kWarpSize != 0)
      warp.fail(FaultKind::IllegalInstruction,
                "a barrier needs a number below 16 and whole warps, found number " +
                    std::to_string(number) + " and " + std::to_string(count) + " threads");
    Barrier &barrier = warp.block.barriers[number];
    auto inWarps = [&](unsigned warps) { return warps != 0 ? warps : warp.block.warps.size(); };
    if (barrier.arrived != 0 && inWarps(barrier.expected) != inWarps(count / kWarpSize))
      warp.fail(FaultKind::IllegalInstruction, "warps meet at barrier " + std::to_string(number) +
                                                   " with different thread counts");
    barrier.expected = count / kWarpSize;
    return barrier;
  }
};

void decodeWarpBarrier(Decoder &d) {
  d.require(d.take("sync"));
  d.emit([members = d.source(0, kB32)](Warp &warp, Mask mask) {
    if (warp.converge(warp.rows[members][firstLane(mask)], true))
      warp.synchronizeLanes();
  });
}

void arriveAtCluster(Warp &warp, Mask) {
  if (!warp.converge())
    return;
  Barrier &barrier = warp.cluster.barrier;
  if (warp.clusterArrivals > barrier.phases)
    warp.fail(FaultKind::IllegalInstruction, "a warp arrives twice at the cluster's barrier");
  ++warp.clusterArrivals;
  warp.release(barrier.arrivals);
  ++barrier.arrived;
  barrier.update(warp.cluster.liveWarps);
}

void waitForCluster(Warp &warp, Mask) {
  if (!warp.converge())
    return;
  Barrier &barrier = warp.cluster.barrier;
  if (++warp.clusterWaits <= barrier.phases)
    return warp.acquire(barrier.completed);
  barrier.waiters.push_back({&warp, false});
  warp.suspend();
}

void decodeBarrier(Decoder &d) {
  d.ignore({"cta", "aligned"});
  if (d.take("warp"))
    return decodeWarpBarrier(d);
  if (d.take("cluster")) {
    d.ignore({"release", "relaxed", "acquire"});
    return d.emit(d.expectOneOf({"arrive", "wait"}) == 0 ? arriveAtCluster : waitForCluster);
  }

  BlockBarrier barrier = {
      static_cast<BlockBarrier::Mode>(d.expectOneOf({"sync", "arrive", "red"}))};
  size_t first = 0;
  size_t end = d.operandCount();
  if (barrier.mode == BlockBarrier::Reduce) {
    barrier.reduction = static_cast<BlockBarrier::Reduction>(d.expectOneOf({"popc", "and", "or"}));
    barrier.result = d.dest(first++, d.takeType());
    barrier.vote = d.source(--end, kPredicate);
  }
  barrier.id = d.source(first, kB32);
  if (first + 1 < end)
    barrier.threads = d.source(first + 1, kB32);
  d.emit(barrier);
}

} // namespace

void addBarriers(DecoderTable &table) { table["bar"] = table["barrier"] = decodeBarrier; }

} // namespace tilewright::sim
