#include "Machine/Machine.h"

#include <algorithm>
#include <cstring>

namespace tilewright::sim {

namespace {

Severity severityOf(const Checks &checks, FaultKind kind) {
  switch (kind) {
  case FaultKind::OutOfBounds:
  case FaultKind::ReadOnly:
    return checks.bounds;
  case FaultKind::OutOfView:
    return checks.views;
  case FaultKind::Misaligned:
    return checks.alignment;
  case FaultKind::Race:
    return checks.races;
  // Two lanes that scatter to one index look the same as a missing barrier.
  case FaultKind::MissingBarrier:
    return std::min(checks.races, checks.synchronization);
  case FaultKind::SharedRace:
  case FaultKind::UninitializedShared:
  case FaultKind::MissingWait:
  case FaultKind::MissingFence:
    return checks.synchronization;
  case FaultKind::Assertion:
    return checks.assertions;
  case FaultKind::Overflow:
    return checks.overflow;
  default:
    return Severity::Error;
  }
}

bool isSameLine(const Site &a, const Site &b) {
  if (a.lines.empty() || b.lines.empty())
    return a.ptxLine == b.ptxLine;
  return a.lines[0].line == b.lines[0].line && a.lines[0].file == b.lines[0].file;
}

} // namespace

Block::Block(Cluster &cluster, unsigned rank, std::array<uint32_t, 3> id)
    : cluster(cluster), rank(rank), id(id) {
  const Code &code = cluster.machine.code;
  const Launch &launch = cluster.machine.launch;
  sharedBytes.assign(launch.sharedBytes != 0 ? code.dynamicShared + launch.sharedBytes
                                             : kSharedBase + code.staticSharedBytes,
                     kPoison);
  shared = {Space::Shared, sharedBytes.data()};
  if (launch.checks.synchronization != Severity::Off)
    shared.shadow = std::make_unique<Shadow>(sharedBytes.size());
  liveWarps = (launch.threads + kWarpSize - 1) / kWarpSize;
  cluster.liveWarps += liveWarps;
  for (unsigned index = 0; index < liveWarps; ++index)
    warps.push_back(std::make_unique<Warp>(*this, index));
  for (unsigned index = 0; index < liveWarps / kWarpsPerGroup; ++index)
    warpgroups.push_back({cluster.addAgent()});
}

void Block::retire(Warp &warp) {
  finishBulkStores(warp);
  --liveWarps;
  --cluster.liveWarps;
  if (liveWarps == 0)
    checkVisits(warp);
  // A barrier of the whole block or cluster no longer waits for this warp.
  for (Barrier &barrier : barriers)
    barrier.update(liveWarps);
  cluster.barrier.arrived -= warp.clusterArrivals > cluster.barrier.phases ? 1 : 0;
  cluster.barrier.update(cluster.liveWarps);
}

void Block::checkVisits(const Warp &last) {
  Machine &machine = cluster.machine;
  for (const auto &[visitor, visit] : visits) {
    auto knows = [&](const auto &warp) {
      return warp->clock.of(visitor->agent).seen >= visit.epoch;
    };
    if (std::ranges::any_of(warps, knows) || !machine.wants(FaultKind::SharedRace, visit.pc))
      continue;
    Fault fault = makeFault(FaultKind::SharedRace,
                            "access to the shared memory of a block that may have exited",
                            machine.siteOf(visit.pc, visitor->program));
    fault.other = last.site();
    machine.raise(std::move(fault));
  }
}

Cluster::Cluster(Machine &machine, uint64_t number)
    : machine(machine), serial(static_cast<uint32_t>(number)) {
  const Launch &launch = machine.launch;
  for (unsigned rank = 0; rank < launch.clusterSize; ++rank) {
    uint64_t linear = number * launch.clusterSize + rank;
    uint64_t row = linear / launch.blocks[0];
    blocks.emplace_back(*this, rank,
                        std::array{static_cast<uint32_t>(linear % launch.blocks[0]),
                                   static_cast<uint32_t>(row % launch.blocks[1]),
                                   static_cast<uint32_t>(row / launch.blocks[1])});
  }
}

void Cluster::takeTurn() {
  isTurnOver = hasPolled = hasReadGlobal = false;
  for (Block &block : blocks)
    for (auto &warp : block.warps)
      warp->spinsAt.reset();
  while (liveWarps != 0 && !isTurnOver) {
    bool hasRun = false;
    for (Block &block : blocks) {
      for (auto &warp : block.warps) {
        if (warp->isRunnable()) {
          warp->run();
          hasRun = true;
        }
      }
    }
    if (!hasRun)
      reportDeadlock();
  }
}

uint64_t Cluster::hashState() const {
  uint64_t hash = 0;
  for (const Block &block : blocks) {
    hash = mixHash(hash, hashBytes(block.sharedBytes));
    for (const auto &warp : block.warps)
      hash = mixHash(hash, warp->hashState());
  }
  return hash;
}

void Cluster::reportDeadlock() const {
  // A warp that spins is likelier to be the cause than one that waits for it at a barrier.
  auto suspicion = [](const Warp *warp) {
    return (warp->spinsAt ? 2 : 0) + (warp->isBlocked ? 0 : 1);
  };
  std::vector<const Warp *> stuck;
  for (const Block &block : blocks)
    for (const auto &warp : block.warps)
      if (warp->live != 0)
        stuck.push_back(warp.get());
  auto siteOf = [&](const Warp *warp) {
    return machine.siteOf(warp->spinsAt.value_or(warp->current), warp->program);
  };

  const Warp &first = *std::ranges::max(stuck, {}, suspicion);
  std::string message = "deadlock: this loop repeats forever, since nothing that it reads changes";
  if (first.spinsAt)
    message = "deadlock: this waits for something that nothing left running will do";
  else if (first.isBlocked)
    message = "deadlock: this waits for threads that never arrive";
  Fault fault = makeFault(FaultKind::Deadlock, message, siteOf(&first));
  for (const Warp *warp : stuck)
    if (!fault.other && (warp->spinsAt || warp->isBlocked) && !isSameLine(siteOf(warp), fault.site))
      fault.other = siteOf(warp);
  throw describe(std::move(fault));
}

Machine::Machine(const Code &code, const Function &entry, const Launch &launch, Suspects *suspects)
    : code(code), entry(entry), launch(launch),
      tracksRaces(launch.checks.races != Severity::Off ||
                  launch.checks.synchronization != Severity::Off),
      global(code, entry, launch, tracksRaces), imageBytes(code.image),
      image{Space::Constant, imageBytes.data()}, suspects(suspects),
      lastPoll(std::chrono::steady_clock::now()) {
  for (size_t i = 0; i < entry.parameters.size(); ++i)
    std::copy_n(static_cast<const std::byte *>(launch.parameters[i]), entry.parameters[i].bytes,
                imageBytes.begin() + entry.parameters[i].address);
  if (launch.collectsStatistics && !isReplay())
    traffic.emplace(code);
  if (launch.measuresWork)
    meter.emplace();
}

std::vector<Row> Machine::takeRegisters() {
  std::vector<Row> rows;
  if (!spareRegisters.empty()) {
    rows = std::move(spareRegisters.back());
    spareRegisters.pop_back();
    return rows;
  }
  Row poison;
  std::memset(&poison, static_cast<int>(kPoison), sizeof poison);
  rows.assign(code.rows, poison);
  for (auto [slot, value] : code.constants)
    rows[slot].fill(value);
  return rows;
}

bool Machine::wants(FaultKind kind, uint32_t pc) {
  Severity severity = severityOf(launch.checks, kind);
  return severity == Severity::Error ||
         (severity == Severity::Warn && warned.emplace(kind, pc).second);
}

void Machine::raise(Fault fault) {
  if (severityOf(launch.checks, fault.kind) == Severity::Error)
    throw describe(std::move(fault));
  if (std::ranges::none_of(warnings, [&](const Fault &known) {
        return known.kind == fault.kind && isSameLine(known.site, fault.site);
      }))
    warnings.push_back(describe(std::move(fault)));
}

Site Machine::siteOf(uint32_t pc, std::array<uint32_t, 3> program) const {
  return {code.linesOf(pc), code.infos[pc].ptxLine, program};
}

void Machine::pollInterrupt() {
  constexpr std::chrono::milliseconds kInterval(20);
  auto now = std::chrono::steady_clock::now();
  if (!launch.isInterrupted || now - lastPoll < kInterval)
    return;
  lastPoll = now;
  if (launch.isInterrupted())
    throw Interrupted();
}

} // namespace tilewright::sim
