// One warp: its registers, its lanes' program counters and its unfinished work.
//
// Lanes that diverge form several paths. The one with the lowest program counter runs, which
// brings them together again at most joins; an instruction that needs other lanes waits for them.

#pragma once

#include "Checks/Shadow.h"
#include "Parser/Code.h"

#include <list>
#include <optional>

namespace tilewright::sim {

struct Block;
struct Cluster;
struct Machine;

struct Memory;

/// One `cp.async` of a warp that has not landed.
struct AsyncCopy {
  uint64_t serial = 0;
  Mask mask = 0;
  unsigned bytes = 0;
  Record record;
  PerLane<uint32_t> group;
  PerLane<uint32_t> offset;
  /// Null where a lane reads nothing.
  PerLane<Memory *> source = {};
  PerLane<uint64_t> sourceOffset = {};
  PerLane<uint32_t> sourceBytes = {};
  PerLane<std::array<std::byte, kVectorBytes>> data;
  /// The first mbarrier that was told to wait for it, and by which lanes.
  struct MemoryBarrier *tracker = nullptr;
  Mask trackedLanes = 0;
};

/// Up to 16 bytes of a bulk copy. The rest of the 16 are zeros in a load, and skipped in a store.
struct BulkPiece {
  Memory *global;
  uint64_t globalOffset;
  uint32_t sharedOffset;
  uint32_t bytes;
  const Region *region;
};

/// One thread's copies from shared to global memory.
struct BulkStores {
  struct Store {
    std::vector<BulkPiece> pieces;
    uint32_t group;
    uint32_t pc;
    /// Of the elements, if they are added to global memory.
    std::optional<Format> addends;
    /// Taken from shared memory at the last moment.
    std::vector<std::byte> data;
    bool hasRead = false;
  };

  Agent reader;
  Agent writer;
  uint32_t committed = 0;
  std::deque<Store> pending;
};

class Warp {
public:
  Warp(Block &block, unsigned index);

  /// Runs until the warp blocks, yields or ends.
  void run();
  bool isRunnable() const { return live != 0 && !isBlocked; }

  void branch(Mask mask, uint32_t target);
  void exit(Mask mask);
  /// Whether all living lanes of `members` are here. If not, the instruction must do nothing: it
  /// runs again when they are. With `meetsAnywhere`, lanes at another such instruction count too.
  bool converge(Mask members = kAllLanes, bool meetsAnywhere = false) {
    return (members & live & ~active) == 0 || gather(meetsAnywhere);
  }
  /// Lets other lanes and warps run.
  void yield();
  /// Stops the warp until a barrier clears `isBlocked`.
  void suspend();
  /// Notes an access that may be one turn of a spin.
  void notePoll(const void *address, bool hasChanged);

  /// Adds all that this warp has done and seen to a barrier's clock.
  void release(Clock &into);
  void acquire(const Clock &from);
  /// Orders the lanes of this warp among themselves.
  void synchronizeLanes() { clock.advance(agent, epoch++); }
  void startProgram(std::array<uint32_t, 3> id);
  /// The index in `Machine::actors` of an agent that works for this warp's program.
  uint32_t actorOf(Agent worker);

  /// Raises a fault at the current instruction that no setting turns off.
  [[noreturn]] void fail(FaultKind kind, std::string message) const;
  Site site() const;
  uint64_t hashState() const;

  Row *rows = nullptr;
  /// The instruction that is running, and the next.
  uint32_t current = 0;
  uint32_t pc = 0;
  /// The lanes of the running path, and all that have not exited.
  Mask active = 0;
  Mask live = 0;
  bool isBlocked = false;

  const Code &code;
  Machine &machine;
  Cluster &cluster;
  Block &block;
  const unsigned index;
  std::array<uint32_t, 3> program;
  std::vector<Row> registers;
  /// One frame for each lane.
  std::vector<std::byte> frames;
  /// Where it last waited in vain during the cluster's current turn.
  std::optional<uint32_t> spinsAt;

  const Agent agent;
  Epoch epoch = 1;
  Clock clock;
  /// What relaxed atomics publish because a fence came before them, and what they have seen and
  /// a later fence will acquire.
  Node fenced = 0;
  Node observed = 0;
  History::Search search;
  /// How often it has arrived at the cluster's barrier, and waited there.
  uint32_t clusterArrivals = 0;
  uint32_t clusterWaits = 0;

  std::list<AsyncCopy> asyncCopies;
  uint64_t issuedCopies = 0;
  /// The epoch in which a wait last landed one.
  Epoch lastLanding = 0;
  PerLane<uint32_t> asyncGroups = {};
  /// By lane.
  std::map<unsigned, BulkStores> bulkStores;

  /// What `setmaxnreg` last set, or 0.
  uint64_t registerLimit = 0;
  bool hasFencedMma = false;
  uint32_t committedMmas = 0;
  uint32_t finishedMmas = 0;
  /// For each row, the group of `wgmma` that must finish before it may be read.
  std::vector<uint32_t> busyUntil;

private:
  struct Path {
    enum State : uint8_t { Ready, Yielded, Converging, Meeting };
    uint32_t pc;
    Mask mask;
    State state;
  };

  bool gather(bool meetsAnywhere);
  void park(Mask mask, uint32_t at, Path::State state);
  bool choosePath();
  void wakePaths(Path::State state);
  void spend(int amount);
  void checkAccumulators(const Watch &watch);
  /// Runs an instruction of a statement whose arithmetic is counted or watched for NaNs.
  void runObserved(const Instruction &instruction, Mask mask);

  /// Reaching this program counter calls for `choosePath`.
  uint32_t limit = 0;
  bool isYielding = false;
  std::vector<Path> parked;
  /// Backward branches left before the warp ends its cluster's turn.
  int fuel;
  std::array<const void *, 8> lastPolls = {};
  std::vector<std::pair<Agent, uint32_t>> actors;
};

} // namespace tilewright::sim
