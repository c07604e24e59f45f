#include "Checks/Races.h"

#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

/// Whether an instruction was compiled from the same place in the source as the current one.
bool isSameExpression(const Warp &warp, uint32_t pc) {
  std::vector<SourceLine> lines = warp.code.linesOf(pc);
  return !lines.empty() &&
         std::ranges::equal(lines, warp.code.linesOf(warp.current), [](auto &a, auto &b) {
           return a.line == b.line && a.column == b.column && a.file == b.file;
         });
}

} // namespace

RaceCheck::RaceCheck(Warp &warp, bool isStrong) : warp(warp), clock(warp.clock) {
  record.actor = warp.actorOf(warp.agent);
  record.epoch = warp.epoch;
  record.pc = warp.current;
  record.isStrong = isStrong;
  record.needsFence = !isStrong;
}

RaceCheck::RaceCheck(Warp &warp, const Clock &clock, Agent agent, Epoch epoch)
    : warp(warp), clock(clock), isAsync(true) {
  record.actor = warp.actorOf(agent);
  record.epoch = epoch;
  record.pc = warp.current;
}

bool RaceCheck::isBeforeInCluster(const Record &earlier, unsigned lane, Space space) {
  const Actor &actor = warp.machine.actors[earlier.actor];
  if (actor.cluster != warp.cluster.serial || earlier.epoch == kInFlight)
    return false;
  // That two programs share a thread block is the compiler's choice, and no order to rely on.
  bool isOtherProgram = warp.code.marksPrograms && actor.program != warp.program;
  if (isOtherProgram && space != Space::Shared)
    return false;
  Epoch seen = clock.of(actor.agent).seen;
  if (earlier.epoch <= seen) {
    knownActor = earlier.actor;
    knownEpoch = seen;
    return true;
  }
  bool isOwnClock = &clock == &warp.clock;
  return isOwnClock && actor.agent == warp.agent && (earlier.lane == lane || earlier.isByManyLanes);
}

bool RaceCheck::isBefore(const Record &earlier, unsigned lane, Space space) {
  if (earlier.actor == 0 || isBeforeInCluster(earlier, lane, space))
    return true;
  const Actor &actor = warp.machine.actors[earlier.actor];
  History::Question question = {warp.cluster.serial, clock.acquired, actor.cluster,
                                actor.agent,         earlier.epoch,  actor.firstNode};
  return clock.acquired != 0 && warp.machine.history.covers(question, warp.search);
}

bool RaceCheck::conflicts(const Record &earlier, unsigned lane, Space space) {
  return !(earlier.isStrong && record.isStrong) && !isBefore(earlier, lane, space);
}

bool RaceCheck::lacksFence(const Record &earlier) const {
  const Actor &actor = warp.machine.actors[earlier.actor];
  return isAsync && earlier.needsFence && actor.cluster == warp.cluster.serial &&
         clock.of(actor.agent).fenced < earlier.epoch;
}

void RaceCheck::checkRead(const Cell &cell, Place place, unsigned lane) {
  Space space = place.memory->space;
  const Record &write = cell.write;
  if (write.actor == 0) {
    if (space == Space::Shared)
      report(FaultKind::UninitializedShared, nullptr, place, "load from ", ", which nothing wrote");
    return;
  }
  bool mayBeOwn = write.isByManyWarps && write.epoch != kInFlight;
  if (!mayBeOwn && conflicts(write, lane, space))
    return reportConflict(write, place, false);
  if (cell.other.isWrite && conflicts(cell.other, lane, space))
    return reportConflict(cell.other, place, false);

  if (isNonCoherent)
    return report(FaultKind::MissingFence, &write, place, "non-coherent load from ",
                  ", which this launch has written");
  if (!mayBeOwn && lacksFence(write))
    report(FaultKind::MissingFence, &write, place, "asynchronous read of ",
           " with no fence.proxy.async after the store to it");
}

void RaceCheck::checkWrite(Cell &cell, Place place, Record mine, bool isSameValue) {
  Space space = place.memory->space;
  const Record &write = cell.write;
  bool isSameThread = write.actor == mine.actor && write.lane == mine.lane;
  // Two threads that run one copy to one place are taken to copy the same value.
  bool isSameCopy = write.epoch == kInFlight && write.pc == mine.pc && !isSameThread;
  if ((isSameValue || isSameCopy) && write.actor != 0 && !mine.isStrong) {
    bool isBeside = write.actor == mine.actor && write.epoch == mine.epoch;
    if (isBeside || conflicts(write, mine.lane, space)) {
      mine.isByManyLanes = write.isByManyLanes || !isSameThread;
      mine.isByManyWarps = write.isByManyWarps || write.actor != mine.actor;
      cell.write = mine;
      return;
    }
  }

  for (const Record *earlier : {&cell.write, &cell.read, &cell.other})
    if (conflicts(*earlier, mine.lane, space))
      reportConflict(*earlier, place, true);
  // On an H100 a warp's arrival at an mbarrier can overtake its loads, and so can the refill.
  if (space == Space::Shared && lacksFence(cell.read))
    report(FaultKind::MissingFence, &cell.read, place, "asynchronous write of ",
           " with no fence.proxy.async after the load from it");
  if (!mine.isStrong) {
    cell = {mine, {}, {}};
    return;
  }
  // An atomic cannot stand in for a plain access, with which the next atomic may still race.
  if (write.isStrong)
    displace(cell, write, mine.lane);
  else if (write.actor != 0)
    cell.other = write;
  if (cell.read.isStrong)
    cell.read = {};
  cell.write = mine;
}

void RaceCheck::displace(Cell &cell, const Record &leaving, unsigned lane) {
  // A cell has room for one more access. Keep the one from furthest away, which barriers and
  // atomics are least likely to order.
  const std::vector<Actor> &actors = warp.machine.actors;
  auto distance = [&](const Record &earlier) {
    if (earlier.actor == record.actor)
      return earlier.epoch == record.epoch && earlier.lane != lane ? 1 : 0;
    if (earlier.actor == 0)
      return 0;
    const Actor &actor = actors[earlier.actor];
    if (actor.cluster != warp.cluster.serial)
      return 4;
    if (earlier.epoch > clock.of(actor.agent).seen)
      return 3;
    return actor.program != warp.program ? 2 : 0;
  };
  int ofLeaving = distance(leaving);
  if (ofLeaving > 0 && ofLeaving >= distance(cell.other))
    cell.other = leaving;
}

void RaceCheck::land(Place place, unsigned bytes, Record landed) {
  if (!place.memory->shadow)
    return;
  landed.isWrite = 1;
  place.memory->shadow->visit(place.offset, bytes, [&](Cell &cell, uint64_t, unsigned) {
    landed.isByManyLanes = cell.write.isByManyLanes;
    landed.isByManyWarps = cell.write.isByManyWarps;
    cell.write = landed;
  });
}

void RaceCheck::finishRead(Place source, unsigned bytes, const Record &issued, Record landed) {
  if (source.memory == nullptr || !source.memory->shadow)
    return;
  source.memory->shadow->visit(source.offset, bytes, [&](Cell &cell, uint64_t, unsigned) {
    for (Record *read : {&cell.read, &cell.other})
      if (read->actor == issued.actor && read->pc == issued.pc)
        *read = landed;
  });
}

void RaceCheck::reportConflict(const Record &earlier, Place place, bool isWrite) {
  const Actor &actor = warp.machine.actors[earlier.actor];
  bool isShared = place.memory->space == Space::Shared;
  std::string mine = isWrite ? "store to " : "load from ";
  std::string theirs = earlier.isWrite ? "store" : "load";
  if (!isShared && actor.program != warp.program)
    report(FaultKind::Race, &earlier, place, mine, " races with another program's " + theirs);
  else if (actor.isAsync || earlier.epoch == kInFlight)
    report(FaultKind::MissingWait, &earlier, place, mine,
           " while an asynchronous " + theirs + " of it may be unfinished");
  else if (!isShared && isWrite && earlier.isWrite && isSameExpression(warp, earlier.pc))
    report(FaultKind::Race, &earlier, place, mine, " races with another element of its block");
  else
    report(isShared ? FaultKind::SharedRace : FaultKind::MissingBarrier, &earlier, place, mine,
           " with no barrier after another thread's " + theirs);
}

void RaceCheck::report(FaultKind kind, const Record *earlier, Place place,
                       const std::string &before, const std::string &after) {
  Machine &machine = warp.machine;
  if (!machine.wants(kind, warp.current))
    return;
  Fault fault = makeFault(kind, "", warp.site());
  fault.message = before + nameLocation(warp, place, fault) + after;
  if (earlier != nullptr)
    fault.other = machine.siteOf(earlier->pc, machine.actors[earlier->actor].program);
  machine.raise(std::move(fault));
}

Semantics Semantics::take(Decoder &decoder) {
  enum : uint8_t { Weak, Volatile, Relaxed, Acquire, Release, Both, Sequential };
  unsigned order =
      decoder.takeOneOf({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"})
          .value_or(Weak);
  unsigned scope = decoder.takeOneOf({"gpu", "sys", "gl", "cta", "cluster"}).value_or(0);
  decoder.ignore({"mmio"});
  return {order != Weak, order == Acquire || order >= Both, order >= Release, scope >= 3};
}

void observe(Warp &warp, const void *host, Semantics semantics) {
  History &history = warp.machine.history;
  auto found = history.published.find(host);
  if (found == history.published.end())
    return;
  Node &into = semantics.acquires ? warp.clock.acquired : warp.observed;
  into = history.join(into, found->second);
}

Node prepareRelease(Warp &warp, Semantics semantics) {
  if (!semantics.releases || !warp.machine.tracksRaces)
    return warp.fenced;
  Clock released;
  warp.release(released);
  return warp.machine.history.release(warp.cluster.serial, released, semantics.isLocal);
}

void publish(Warp &warp, const void *host, Node node, bool continues) {
  History &history = warp.machine.history;
  if (node != 0) {
    Node &published = history.published[host];
    published = continues ? history.join(published, node) : node;
  } else if (!continues) {
    history.published.erase(host);
  }
}

} // namespace tilewright::sim
