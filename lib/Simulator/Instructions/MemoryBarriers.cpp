// mbarrier.

#include "Checks/Races.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

constexpr unsigned kBarrierBytes = 8;
constexpr int64_t kMaxCount = (1 << 20) - 1;

Place placeOfBarrier(Warp &warp, unsigned lane, uint64_t address, Space space) {
  Place place = placeOf(warp, lane, address, {space, kBarrierBytes});
  if (place.memory == nullptr || place.memory->space != Space::Shared)
    warp.fail(FaultKind::IllegalInstruction, "an mbarrier must lie in shared memory");
  return place;
}

std::map<uint32_t, MemoryBarrier> &barriersBeside(Warp &warp, Place place) {
  for (Block &block : warp.cluster.blocks)
    if (&block.shared == place.memory)
      return block.memoryBarriers;
  return warp.block.memoryBarriers;
}

void checkCount(const Warp &warp, int64_t count, int64_t least) {
  if (count < least || count > kMaxCount)
    warp.fail(FaultKind::IllegalInstruction,
              "the count " + std::to_string(count) + " is out of range for an mbarrier");
}

} // namespace

void MemoryBarrier::update() {
  if (pending != 0 || pendingBytes != 0)
    return;
  pending = expected;
  arrivals.advance(agent, ++phases);
  completed = arrivals;
}

void MemoryBarrier::reset(int64_t count) {
  firstPhase = phases;
  expected = pending = count;
  pendingBytes = 0;
  arrivals = completed = {};
  inFlight.clear();
}

void MemoryBarrier::arrive(Warp &warp, int64_t count) {
  // The GPU would have finished the last phase by now without anyone looking.
  if (pending < count)
    drive();
  if (pending < count)
    warp.fail(FaultKind::IllegalInstruction,
              "an mbarrier gets more arrivals in one phase than it expects");
  warp.release(arrivals);
  pending -= count;
  update();
}

void MemoryBarrier::addBytes(int64_t bytes) {
  pendingBytes += bytes;
  update();
}

void MemoryBarrier::drive() {
  for (uint32_t phase = phases; phase == phases && !inFlight.empty(); inFlight.pop_front())
    inFlight.front()(*this);
}

Record MemoryBarrier::landing(Record issued, Machine &machine) {
  if (std::exchange(actorSource, issued.actor) != issued.actor) {
    Actor issuer = machine.actors[issued.actor];
    actor = machine.actors.size();
    machine.actors.push_back({issuer.cluster, agent, issuer.program, issuer.firstNode, true});
  }
  issued.actor = actor;
  issued.epoch = phases + 1;
  issued.needsFence = 0;
  return issued;
}

MemoryBarrier &findMemoryBarrier(Warp &warp, unsigned lane, uint64_t address, Space space) {
  Place place = placeOfBarrier(warp, lane, address, space);
  std::map<uint32_t, MemoryBarrier> &barriers = barriersBeside(warp, place);
  auto found = barriers.find(place.offset);
  if (found == barriers.end() || found->second.expected == MemoryBarrier::kInvalid)
    warp.fail(FaultKind::UninitializedShared,
              "use of an mbarrier at byte " + std::to_string(place.offset - kSharedBase) +
                  " of shared memory that is not initialised, or not yet");
  RaceCheck(warp, true).read(place, kBarrierBytes, lane);
  if (place.memory->shadow && place.host()[0] != MemoryBarrier::kMark)
    warp.fail(FaultKind::SharedRace, "use of an mbarrier that a store has overwritten");
  return found->second;
}

namespace {

void decodeInit(Decoder &d, Space space) {
  d.emit([address = d.address(0, space), count = d.source(1, kB32)](Warp &warp, Mask mask) {
    for (unsigned lane : Lanes{mask}) {
      Place place = placeOfBarrier(warp, lane, addressOf(warp, address, lane), address.space);
      int64_t expected = warp.rows[count][lane];
      checkCount(warp, expected, 1);
      std::array<std::byte, kBarrierBytes> marks;
      marks.fill(MemoryBarrier::kMark);
      RaceCheck(warp).write(place, kBarrierBytes, lane, marks.data());
      std::ranges::copy(marks, place.host());

      // An agent's epochs only grow, so a barrier that is made again goes on counting.
      auto [entry, isNew] = barriersBeside(warp, place).try_emplace(place.offset);
      MemoryBarrier &barrier = entry->second;
      if (isNew)
        barrier.agent = warp.cluster.addAgent();
      barrier.reset(expected);
    }
  });
}

/// Calls `body(warp, lane, barrier)` for each lane.
template <class F>
void forEachLane(Warp &warp, Mask mask, const Address &address, const F &body) {
  MemoryBarrier *barrier = nullptr;
  uint64_t last = 0;
  for (unsigned lane : Lanes{mask}) {
    uint64_t at = addressOf(warp, address, lane);
    if (std::exchange(last, at) != at || barrier == nullptr)
      barrier = &findMemoryBarrier(warp, lane, at, address.space);
    body(warp, lane, *barrier);
  }
}

template <class F>
void emitPerLane(Decoder &d, Address address, F body) {
  d.emit([address, body](Warp &warp, Mask mask) { forEachLane(warp, mask, address, body); });
}

void decodeArrive(Decoder &d, Space space, bool drops) {
  bool expectsBytes = d.take("expect_tx");
  d.ignore({"noComplete"});
  Slot state = d.dest(0, kB64);
  Slot amount = d.operandCount() > 2 ? d.source(2, kB32) : d.constant(1);
  emitPerLane(d, d.address(1, space), [=](Warp &warp, unsigned lane, MemoryBarrier &barrier) {
    int64_t value = warp.rows[amount][lane];
    int64_t count = expectsBytes ? 1 : value;
    checkCount(warp, value, expectsBytes ? 0 : 1);
    if (barrier.pending == 0)
      barrier.drive();
    writeLane(warp.rows + state, lane, uint64_t{barrier.phase()});
    if (barrier.pending != 0)
      barrier.pendingBytes += expectsBytes ? value : 0;
    barrier.expected -= drops ? count : 0;
    barrier.arrive(warp, count);
  });
}

void decodeWait(Decoder &d, Space space) {
  Slot to = d.dest(0, kPredicate);
  Slot phase = d.source(2, d.take("parity") ? kB32 : kB64);
  if (d.operandCount() > 3)
    d.source(3, kB32);
  d.emit([=, address = d.address(1, space)](Warp &warp, Mask mask) {
    const MemoryBarrier *acquired = nullptr;
    forEachLane(warp, mask, address, [&](Warp &, unsigned lane, MemoryBarrier &barrier) {
      auto isOver = [&] { return (barrier.phase() ^ warp.rows[phase][lane]) % 2 == 1; };
      if (!isOver())
        barrier.drive();
      bool succeeds = isOver();
      if (!succeeds) {
        warp.spinsAt = warp.current;
        warp.yield();
      } else if (std::exchange(acquired, &barrier) != &barrier) {
        warp.spinsAt.reset();
        warp.acquire(barrier.completed);
      }
      writeLane(warp.rows + to, lane, succeeds);
    });
  });
}

void decodeMemoryBarrier(Decoder &d) {
  Semantics::take(d);
  d.require(d.take("b64"));
  Space space = d.takeSpace();
  if (d.take("init"))
    return decodeInit(d, space);
  if (d.take("inval"))
    return emitPerLane(d, d.address(0, space), [](Warp &, unsigned, MemoryBarrier &barrier) {
      barrier.expected = MemoryBarrier::kInvalid;
    });
  if (std::optional<unsigned> kind = d.takeOneOf({"arrive", "arrive_drop"}))
    return decodeArrive(d, space, *kind == 1);
  if (d.takeOneOf({"test_wait", "try_wait"}))
    return decodeWait(d, space);
  int64_t sign = d.expectOneOf({"expect_tx", "complete_tx"}) == 0 ? 1 : -1;
  emitPerLane(d, d.address(0, space),
              [sign, bytes = d.source(1, kB32)](Warp &warp, unsigned lane, MemoryBarrier &barrier) {
                checkCount(warp, warp.rows[bytes][lane], 0);
                if (barrier.pending == 0)
                  barrier.drive();
                barrier.addBytes(sign * warp.rows[bytes][lane]);
              });
}

} // namespace

void addMemoryBarriers(DecoderTable &table) { table["mbarrier"] = decodeMemoryBarrier; }

} // namespace tilewright::sim
