// The state of one run: the machine, its resident clusters and their thread blocks.

#pragma once

#include "Checks/Suspects.h"
#include "Checks/Traffic.h"
#include "Checks/WorkMeter.h"
#include "Machine/Barriers.h"

#include <chrono>
#include <set>

namespace tilewright::sim {

/// An agent while it works for one program.
struct Actor {
  uint32_t cluster = 0;
  Agent agent = 0;
  std::array<uint32_t, 3> program = {};
  /// No earlier node of the history can cover its accesses.
  Node firstNode = 0;
  bool isAsync = false;
};

/// Four warps that issue each `wgmma` together.
struct Warpgroup {
  /// Stands for their tensor cores. Its epochs are the committed groups.
  Agent agent = 0;
  unsigned arrived = 0;
  uint32_t pc = 0;
};

struct Block {
  static constexpr unsigned kBarriers = 16;

  Block(Cluster &cluster, unsigned rank, std::array<uint32_t, 3> id);
  /// Called when the last lane of a warp exits.
  void retire(Warp &warp);

  Cluster &cluster;
  const unsigned rank;
  const std::array<uint32_t, 3> id;
  std::vector<std::byte> sharedBytes;
  Memory shared;
  std::vector<std::unique_ptr<Warp>> warps;
  unsigned liveWarps;
  std::vector<Warpgroup> warpgroups;
  std::array<Barrier, kBarriers> barriers;
  /// By shared address.
  std::map<uint32_t, MemoryBarrier> memoryBarriers;
  /// The last access of each warp of another block, which must come before this block ends.
  std::map<const Warp *, Record> visits;
  /// Registers for one lane that `setmaxnreg` has given up and nothing has taken.
  uint64_t spareRegisters = 0;

private:
  void checkVisits(const Warp &last);
};

/// A call of the host that not all warps of its program have reached.
struct PendingHostCall {
  HostCall call;
  std::vector<Warp *> waiting;
};

struct Cluster {
  Cluster(Machine &machine, uint64_t number);

  /// Runs the warps in turn, until all have exited or one has used up its fuel.
  void takeTurn();
  Agent addAgent() { return agents++; }
  uint64_t hashState() const;
  [[noreturn]] void reportDeadlock() const;

  Machine &machine;
  const uint32_t serial;
  Agent agents = 0;
  std::deque<Block> blocks;
  unsigned liveWarps = 0;
  Barrier barrier;
  /// By program.
  std::map<std::array<uint32_t, 3>, PendingHostCall> hostCalls;

  // What happened in the current turn.
  bool isTurnOver = false;
  bool hasPolled = false;
  bool hasReadGlobal = false;
};

struct Machine {
  Machine(const Code &code, const Function &entry, const Launch &launch, Suspects *suspects);

  /// A register file that holds the code's constants.
  std::vector<Row> takeRegisters();

  /// Whether a fault of this kind here is worth describing to `raise`.
  bool wants(FaultKind kind, uint32_t pc);
  /// Throws the fault, or keeps it as a warning.
  void raise(Fault fault);
  Site siteOf(uint32_t pc, std::array<uint32_t, 3> program) const;
  void pollInterrupt();
  bool isReplay() const { return suspects != nullptr && suspects->trial.isReplay; }
  bool tracesNans() const { return suspects != nullptr && suspects->tracesNans; }

  const Code &code;
  const Function &entry;
  const Launch &launch;
  const bool tracksRaces;
  GlobalMemory global;
  std::vector<std::byte> imageBytes;
  Memory image;
  /// Points at the frames of the warp that last used local memory.
  Memory frames = {Space::Local};
  std::vector<std::vector<Row>> spareRegisters;

  History history;
  std::vector<Actor> actors = {{}};
  /// Whether a store changed global memory since the scheduler last looked.
  bool hasChanged = false;
  /// Polls since then that found nothing new.
  uint64_t vainPolls = 0;
  /// Stands for time: it grows whenever a clock is read.
  uint64_t ticks = 0;

  /// Absent unless a check needs them.
  Suspects *const suspects;
  std::optional<Traffic> traffic;
  std::optional<WorkMeter> meter;
  std::vector<Fault> warnings;
  std::set<std::pair<FaultKind, uint32_t>> warned;
  std::chrono::steady_clock::time_point lastPoll;
};

/// Runs every cluster of the launch to its end.
Report runMachine(const Code &code, const Function &entry, const Launch &launch,
                  Suspects *suspects);

Fault makeFault(FaultKind kind, std::string message, Site site);
/// Fills in `Fault::text`.
Fault describe(Fault fault);
/// "(1, 0, 0)"
std::string nameProgram(std::array<uint32_t, 3> program);

inline uint64_t mixHash(uint64_t hash, uint64_t value) {
  return std::rotl(hash ^ value, 29) * 0x9E3779B97F4A7C15;
}
inline uint64_t hashBytes(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
}

} // namespace tilewright::sim
