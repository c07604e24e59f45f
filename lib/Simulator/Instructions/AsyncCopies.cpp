// cp.async: each thread's copies from global to shared memory.
//
// A copy poisons its destination at once, and lands only when a wait forces it to.

#include "Checks/Races.h"
#include "Instructions/Lanewise.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

struct Copy {
  Address to;
  Address from;
  unsigned bytes;
  /// The number of bytes to read; zeros fill the rest.
  Slot sourceBytes;

  void operator()(Warp &warp, Mask mask) const {
    AsyncCopy &copy = warp.asyncCopies.emplace_back();
    copy.serial = warp.issuedCopies++;
    copy.bytes = bytes;
    copy.group = warp.asyncGroups;
    readSource(warp, mask, copy);

    RaceCheck check(warp);
    check.record.epoch = kInFlight;
    // No compiler puts a proxy fence between these copies and a wgmma, and the GPU needs none.
    check.record.needsFence = 0;
    copy.record = check.record;
    for (Access access(warp, mask, to, {to.space, bytes, Direction::Store}); access.next();) {
      if (access.memory != &warp.block.shared)
        warp.fail(FaultKind::IllegalInstruction, "cp.async must write the block's shared memory");
      copy.mask |= access.mask;
      for (unsigned lane : Lanes{access.mask}) {
        copy.offset[lane] = access.offsets[lane];
        check.write({access.memory, access.offsets[lane]}, bytes, lane, copy.data[lane].data());
        std::fill_n(access.host(lane), bytes, kPoison);
      }
    }
  }

private:
  /// Only the bytes that are read must be in bounds, so lanes go by their number of bytes.
  void readSource(Warp &warp, Mask mask, AsyncCopy &copy) const {
    const Row &counts = warp.rows[sourceBytes];
    while (mask != 0) {
      uint32_t count = counts[firstLane(mask)];
      if (count > bytes)
        warp.fail(FaultKind::IllegalInstruction,
                  "the source of a cp.async is larger than the copy");
      Mask same = 0;
      for (unsigned lane : Lanes{mask})
        same |= counts[lane] == count ? kLaneMasks[lane] : 0;
      mask &= ~same;
      RaceCheck check(warp);
      for (Access access(warp, count != 0 ? same : 0, from,
                         {from.space, count, Direction::Load, bytes});
           access.next();) {
        for (unsigned lane : Lanes{access.mask}) {
          check.read({access.memory, access.offsets[lane]}, count, lane);
          copy.source[lane] = access.memory;
          copy.sourceOffset[lane] = access.offsets[lane];
          copy.sourceBytes[lane] = count;
          std::memcpy(copy.data[lane].data(), access.host(lane), count);
          if (Suspects *suspects = access.suspects())
            suspects->noteLoad(warp, access.element(lane), {copy.data[lane].data(), count});
        }
      }
    }
  }
};

void land(Memory &shared, AsyncCopy &copy, Mask lanes, Record record) {
  for (unsigned lane : Lanes{lanes & copy.mask}) {
    record.lane = lane;
    std::memcpy(shared.data + copy.offset[lane], copy.data[lane].data(), copy.bytes);
    RaceCheck::land({&shared, copy.offset[lane]}, copy.bytes, record);
  }
  copy.mask &= ~lanes;
}

void forgetLanded(Warp &warp) {
  std::erase_if(warp.asyncCopies, [](const AsyncCopy &copy) { return copy.mask == 0; });
}

void commit(Warp &warp, Mask mask) {
  for (unsigned lane : Lanes{mask})
    ++warp.asyncGroups[lane];
}

void wait(Warp &warp, Mask mask, uint64_t spared) {
  for (AsyncCopy &copy : warp.asyncCopies) {
    Mask due = 0;
    for (unsigned lane : Lanes{mask & copy.mask})
      due |= warp.asyncGroups[lane] - copy.group[lane] > spared ? kLaneMasks[lane] : 0;
    if (due == 0)
      continue;
    Record record = copy.record;
    record.epoch = warp.lastLanding = warp.epoch;
    land(warp.block.shared, copy, due, record);
  }
  forgetLanded(warp);
}

/// The earlier copies of these lanes land when someone waits for the barrier, or for their group.
void arriveWhenDone(Warp &warp, Mask mask, MemoryBarrier &barrier, bool addsArrival) {
  int64_t count = std::popcount(mask);
  if (barrier.pending == 0)
    barrier.drive();
  barrier.pending += addsArrival ? count : 0;
  for (AsyncCopy &copy : warp.asyncCopies)
    if ((copy.mask & mask) != 0 && copy.tracker == nullptr)
      std::tie(copy.tracker, copy.trackedLanes) = std::pair(&barrier, mask);
  barrier.inFlight.emplace_back(
      [&warp, mask, count, issued = warp.issuedCopies](MemoryBarrier &self) {
        for (AsyncCopy &copy : warp.asyncCopies) {
          if (copy.serial >= issued || (copy.mask & mask) == 0)
            continue;
          // Barriers may be awaited in any order, and each that tracks the copy shows it.
          MemoryBarrier &first = (copy.trackedLanes & mask) != 0 ? *copy.tracker : self;
          Record landed = first.landing(copy.record, warp.machine);
          self.arrivals.advance(first.agent, landed.epoch);
          for (unsigned lane : Lanes{copy.mask & mask})
            RaceCheck::finishRead({copy.source[lane], copy.sourceOffset[lane]},
                                  copy.sourceBytes[lane], copy.record, landed);
          land(warp.block.shared, copy, mask, landed);
        }
        forgetLanded(warp);
        // Copies that a wait has already landed are the warp's own writes.
        self.arrivals.advance(warp.agent, warp.lastLanding);
        self.pending -= count;
        self.addBytes(0);
      });
}

void decodeArrive(Decoder &d) {
  d.require(d.take("arrive") && d.take("b64"));
  d.emit([addsArrival = !d.take("noinc"), address = d.address(0, d.takeSpace())](Warp &warp,
                                                                                 Mask mask) {
    while (mask != 0) {
      uint64_t at = addressOf(warp, address, firstLane(mask));
      Mask same = 0;
      for (unsigned lane : Lanes{mask})
        same |= addressOf(warp, address, lane) == at ? kLaneMasks[lane] : 0;
      arriveWhenDone(warp, same, findMemoryBarrier(warp, firstLane(mask), at, address.space),
                     addsArrival);
      mask &= ~same;
    }
  });
}

void decodeCopy(Decoder &d) {
  d.require(d.take("async"));
  if (d.take("bulk"))
    return decodeBulkCopy(d);
  if (d.take("mbarrier"))
    return decodeArrive(d);
  if (d.take("commit_group"))
    return d.emit(Operation::of(commit));
  if (d.take("wait_group"))
    return d.emit([spared = d.immediate(0)](Warp &warp, Mask mask) { wait(warp, mask, spared); });
  if (d.take("wait_all")) {
    d.emit(Operation::of(commit));
    return d.emit([](Warp &warp, Mask mask) { wait(warp, mask, 0); });
  }

  d.ignoreCacheHints();
  d.require(d.takeSpace() == Space::Shared && d.takeSpace() == Space::Global);
  uint64_t bytes = d.immediate(2);
  d.require(bytes == 4 || bytes == 8 || bytes == 16);
  Slot sourceBytes = d.operandCount() > 3 ? d.source(3, kB32) : d.constant(bytes);
  if (d.operandCount() > 3 && d.operand(3).isPredicate) {
    Slot ignoresSource = std::exchange(sourceBytes, d.scratch());
    emitLanewise(d, sourceBytes, {ignoresSource},
                 [bytes](bool ignores) { return static_cast<uint32_t>(ignores ? 0 : bytes); });
  }
  d.emit(Copy{d.address(0, Space::Shared), d.address(1, Space::Global),
              static_cast<unsigned>(bytes), sourceBytes});
}

} // namespace

void addAsyncCopies(DecoderTable &table) { table["cp"] = decodeCopy; }

} // namespace tilewright::sim
