#include "Machine/Warp.h"

#include "Machine/Machine.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

constexpr int kFuelPerTurn = 1024;
/// A poll that finds nothing new shortens the turn, since only others can end the wait.
constexpr int kFuelPerVainPoll = 128;

} // namespace

Warp::Warp(Block &block, unsigned index)
    : code(block.cluster.machine.code), machine(block.cluster.machine), cluster(block.cluster),
      block(block), index(index), program(block.id), registers(machine.takeRegisters()),
      frames(size_t{code.frameBytes} * kWarpSize, kPoison), agent(cluster.addAgent()),
      fuel(kFuelPerTurn) {
  rows = registers.data();
  current = pc = code.labels[machine.entry.start];
  unsigned threads = std::min(kWarpSize, machine.launch.threads - index * kWarpSize);
  active = live = kAllLanes >> (kWarpSize - threads);
  for (const SpecialRegister &special : code.specials)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      rows[special.slot][lane] = special.value(*this, lane);
  if (!code.watches.empty())
    busyUntil.resize(code.rows);
}

void Warp::run() {
  const Instruction *instructions = code.instructions.data();
  const bool observesFloats = machine.meter || machine.tracesNans();
  while (pc < limit || choosePath()) {
    const Instruction &instruction = instructions[current = pc++];
    Mask mask = active;
    if (instruction.guard != kNoSlot) {
      mask &= trueLanes(rows[instruction.guard]) ^ instruction.guardFlip;
      if (mask == 0)
        continue;
    }
    if (instruction.watch != kNoWatch)
      checkAccumulators(code.watches[instruction.watch]);
    if (observesFloats && code.infos[current].floats != kNoFloats) [[unlikely]]
      runObserved(instruction, mask);
    else
      instruction.operation(*this, mask);
  }
}

void Warp::runObserved(const Instruction &instruction, Mask mask) {
  const FloatStatement &statement = code.floatStatements[code.infos[current].floats];
  if (current == statement.begin && machine.meter)
    machine.meter->count(statement.unit, uint64_t{statement.operations} * std::popcount(mask));
  if (current == statement.begin && machine.tracesNans())
    machine.suspects->noteOperands(*this, statement);
  instruction.operation(*this, mask);
  if (current + 1 == statement.end && machine.tracesNans())
    machine.suspects->noteResult(*this, mask, statement);
}

void Warp::park(Mask mask, uint32_t at, Path::State state) {
  if (mask != 0)
    parked.push_back({at, mask, state});
  active &= ~mask;
  limit = 0;
}

void Warp::wakePaths(Path::State state) {
  for (Path &path : parked)
    if (path.state == state)
      path.state = Path::Ready;
}

bool Warp::choosePath() {
  if (std::exchange(isYielding, false)) {
    park(active, pc, Path::Yielded);
    return false;
  }
  if (!isRunnable())
    return false;
  park(active, pc, Path::Ready);

  auto isIn = [](Path::State state) { return [state](const Path &p) { return p.state == state; }; };
  if (std::ranges::none_of(parked, isIn(Path::Ready)))
    wakePaths(Path::Yielded);
  if (std::ranges::all_of(parked, isIn(Path::Meeting))) {
    for (Path &path : parked)
      path = {path.pc + 1, path.mask, Path::Ready};
    synchronizeLanes();
  }

  constexpr uint32_t kNowhere = ~uint32_t{0};
  auto lowestReady = [&] {
    uint32_t lowest = kNowhere;
    for (const Path &path : parked)
      if (path.state == Path::Ready)
        lowest = std::min(lowest, path.pc);
    return lowest;
  };
  pc = lowestReady();
  if (pc == kNowhere)
    fail(FaultKind::Deadlock, "lanes of one warp wait for each other at different instructions");
  std::erase_if(parked, [&](const Path &path) {
    active |= path.pc == pc ? path.mask : 0;
    return path.pc == pc;
  });
  limit = lowestReady();
  return true;
}

bool Warp::gather(bool meetsAnywhere) {
  bool hasCompany = std::ranges::any_of(parked, [&](const Path &p) { return p.pc == current; });
  Path::State waiting = meetsAnywhere ? Path::Meeting : Path::Converging;
  park(active, current, hasCompany ? Path::Ready : waiting);
  return false;
}

void Warp::branch(Mask mask, uint32_t target) {
  if (mask == active)
    pc = target;
  else
    park(mask, target, Path::Ready);
  if (target <= current)
    spend(1);
}

void Warp::exit(Mask mask) {
  active &= ~mask;
  live &= ~mask;
  limit = 0;
  wakePaths(Path::Converging);
  wakePaths(Path::Meeting);
  if (live == 0)
    block.retire(*this);
}

void Warp::yield() {
  isYielding = true;
  limit = 0;
}

void Warp::suspend() {
  isBlocked = true;
  limit = 0;
}

void Warp::spend(int amount) {
  fuel -= amount;
  if (fuel > 0)
    return;
  fuel = kFuelPerTurn;
  cluster.isTurnOver = true;
  yield();
}

void Warp::notePoll(const void *address, bool hasChanged) {
  if (std::exchange(lastPolls[current % lastPolls.size()], address) != address)
    return;
  cluster.hasPolled = true;
  if (hasChanged)
    return;
  spinsAt = current;
  ++machine.vainPolls;
  spend(kFuelPerVainPoll);
}

void Warp::release(Clock &into) {
  into.merge(clock, machine.history);
  into.advance(agent, epoch++);
}

void Warp::acquire(const Clock &from) { clock.merge(from, machine.history); }

void Warp::startProgram(std::array<uint32_t, 3> id) {
  program = id;
  actors.clear();
}

uint32_t Warp::actorOf(Agent worker) {
  for (auto [known, actor] : actors)
    if (known == worker)
      return actor;
  machine.actors.push_back(
      {cluster.serial, worker, program, machine.history.nextNode(), worker != agent});
  return actors.emplace_back(worker, machine.actors.size() - 1).second;
}

void Warp::checkAccumulators(const Watch &watch) {
  uint32_t group = 0;
  for (Slot slot : watch.reads)
    group = std::max(group, busyUntil[slot]);
  if (group > finishedMmas && !watch.isCopy && machine.wants(FaultKind::MissingWait, current))
    machine.raise(makeFault(FaultKind::MissingWait,
                            "the result of a wgmma is read before a wgmma.wait_group covers it",
                            site()));
  for (Slot slot : watch.writes)
    busyUntil[slot] = watch.isCopy ? group : 0;
}

Site Warp::site() const { return machine.siteOf(current, program); }

void Warp::fail(FaultKind kind, std::string message) const {
  throw describe(makeFault(kind, std::move(message), site()));
}

uint64_t Warp::hashState() const {
  uint64_t hash = mixHash(hashBytes(std::as_bytes(std::span(registers))), hashBytes(frames));
  for (const Path &path : parked)
    hash = mixHash(mixHash(mixHash(hash, path.pc), path.mask), path.state);
  return mixHash(mixHash(hash, pc), live);
}

} // namespace tilewright::sim
