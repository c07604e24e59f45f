// Which accesses happen before which.
//
// An *agent* is anything in a cluster that makes accesses in sequence: a warp, the tensor cores of
// a warpgroup, the copies that one mbarrier counts, or one thread's bulk stores. It counts
// *epochs*, and a `Clock` holds the last epoch of each agent that is known to be over. A warp that
// arrives at a barrier adds its clock to the barrier's; a warp that leaves takes that in. Waiting
// for asynchronous work advances the entry of the agent that does it.
//
// Clocks over all the clusters of a grid would make a chain of n locks cost n^2. So order through
// atomics is kept as a graph, the `History`, which is searched only when two accesses conflict.

#pragma once

#include <cstdint>
#include <queue>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace tilewright::sim {

using Agent = uint32_t;
using Epoch = uint32_t;
/// A node of the `History`, which stands for all the releases that it reaches. 0 is none.
using Node = uint32_t;

class History;

struct Clock {
  struct Entry {
    Epoch seen = 0;
    /// Writes up to this epoch have also passed a `fence.proxy.async`.
    Epoch fenced = 0;
  };

  std::vector<Entry> entries;
  /// What has been acquired through atomics.
  Node acquired = 0;

  Entry of(Agent agent) const { return agent < entries.size() ? entries[agent] : Entry(); }
  void advance(Agent agent, Epoch epoch);
  /// Keeps what either clock knows.
  void merge(const Clock &other, History &history);
  /// Keeps what both clocks know.
  void intersect(const Clock &other);
};

class History {
public:
  /// The state of one warp's backward search, which later questions continue.
  struct Search {
    std::priority_queue<Node> frontier;
    std::unordered_set<Node> visited;
    /// For each cluster, the epochs that the visited releases cover.
    std::unordered_map<uint32_t, Clock> known;
  };

  /// A release by a warp with this clock. If `isLocal`, other clusters learn nothing from it.
  Node release(uint32_t cluster, const Clock &clock, bool isLocal);
  Node join(Node a, Node b);
  /// Nodes are numbered in the order of their making.
  Node nextNode() const { return nodes.size(); }

  struct Question {
    /// Who asks, and what it has acquired.
    uint32_t asker;
    Node acquired;
    /// The access in question, which was made after all nodes below `earliest`.
    uint32_t cluster;
    Agent agent;
    Epoch epoch;
    Node earliest;
  };
  bool covers(const Question &question, Search &search);

  /// The releases that an acquire of each host address would take in.
  std::unordered_map<const void *, Node> published;

private:
  struct Entry {
    Node left = 0;
    Node right = 0;
    /// One more than an index into `releases`, or 0 for a join.
    uint32_t release = 0;
  };
  struct Release {
    uint32_t cluster;
    bool isLocal;
    Clock clock;
  };

  std::vector<Entry> nodes = {{}};
  std::vector<Release> releases;
  /// What long searches from a node found of a cluster. Without this, n programs that read what
  /// the first one wrote would each walk the releases of all the others.
  std::unordered_multimap<Node, std::pair<uint32_t, Clock>> shortcuts;
};

} // namespace tilewright::sim
