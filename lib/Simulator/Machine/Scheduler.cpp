// Chooses which clusters run.
//
// One cluster at a time is fastest, and hides no race, since the checks compare clocks rather than
// outcomes. More become resident only while those that are there seem to wait for others.

#include "Machine/Machine.h"

#include <list>

namespace tilewright::sim {

namespace {

/// About what a large GPU holds. A kernel that needs more at once would hang there.
constexpr size_t kMaxResidentBlocks = 2048;
/// A spin that counts its turns never repeats its state, so it is given up after this many polls.
constexpr uint64_t kMaxVainPolls = 1 << 20;

/// Brent's cycle detection. The machine is deterministic, so a state that returns does so forever.
class CycleFinder {
public:
  bool repeats(uint64_t state) {
    if (steps != 0 && state == saved)
      return true;
    if (std::has_single_bit(++steps))
      saved = state;
    return false;
  }

private:
  uint64_t saved = 0;
  uint64_t steps = 0;
};

class Scheduler {
public:
  explicit Scheduler(Machine &machine)
      : machine(machine), total(uint64_t{machine.launch.blocks[0]} / machine.launch.clusterSize *
                                machine.launch.blocks[1] * machine.launch.blocks[2]) {}

  void run() {
    while (!resident.empty() || admit(1)) {
      bool hasFinished = runRound();
      if (hasFinished || std::exchange(machine.hasChanged, false))
        noteProgress();
      if (hasFinished)
        continue;
      if (any(&Cluster::hasPolled) && admit(resident.size() / 2 + 1))
        continue;
      if (isStuck() && !(any(&Cluster::hasReadGlobal) && admit(resident.size())))
        resident.front().reportDeadlock();
    }
  }

private:
  /// Returns whether some cluster finished.
  bool runRound() {
    size_t before = resident.size();
    for (auto cluster = resident.begin(); cluster != resident.end();) {
      machine.pollInterrupt();
      if (machine.suspects != nullptr)
        machine.suspects->spendTurn();
      cluster->takeTurn();
      if (cluster->liveWarps != 0) {
        ++cluster;
        continue;
      }
      for (Block &block : cluster->blocks)
        for (auto &warp : block.warps)
          machine.spareRegisters.push_back(std::move(warp->registers));
      cluster = resident.erase(cluster);
    }
    // A new cluster takes the place of each that finished, so that a few that wait long do not
    // take a turn for every one that starts.
    size_t finished = before - resident.size();
    admit(finished);
    return finished != 0;
  }

  bool admit(size_t count) {
    size_t before = resident.size();
    size_t limit = std::min(before + count, kMaxResidentBlocks / machine.launch.clusterSize);
    while (started < total && resident.size() < limit)
      resident.emplace_back(machine, started++);
    if (resident.size() == before)
      return false;
    noteProgress();
    return true;
  }

  void noteProgress() {
    cycles = {};
    quietRounds = 0;
    machine.vainPolls = 0;
  }

  bool any(bool Cluster::*flag) const { return std::ranges::any_of(resident, flag); }

  bool isStuck() {
    // Hashing costs as much as a short turn, and most quiet stretches soon end.
    constexpr uint64_t kRoundsPerHash = 4;
    if (machine.vainPolls > kMaxVainPolls)
      return true;
    if (++quietRounds % kRoundsPerHash != 0)
      return false;
    uint64_t state = 0;
    for (const Cluster &cluster : resident)
      state = mixHash(state, cluster.hashState());
    return cycles.repeats(state);
  }

  Machine &machine;
  const uint64_t total;
  uint64_t started = 0;
  std::list<Cluster> resident;
  CycleFinder cycles;
  uint64_t quietRounds = 0;
};

} // namespace

Report runMachine(const Code &code, const Function &entry, const Launch &launch,
                  Suspects *suspects) {
  Machine machine(code, entry, launch, suspects);
  Scheduler(machine).run();
  return {std::move(machine.warnings),
          machine.traffic ? machine.traffic->byLine() : std::vector<LineStatistics>(),
          machine.meter ? machine.meter->total() : Work()};
}

} // namespace tilewright::sim
