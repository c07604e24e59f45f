#include "Checks/Ordering.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

void mergeEntries(Clock &into, const Clock &from) {
  if (into.entries.size() < from.entries.size())
    into.entries.resize(from.entries.size());
  for (size_t agent = 0; agent < from.entries.size(); ++agent) {
    Clock::Entry &entry = into.entries[agent];
    entry.seen = std::max(entry.seen, from.entries[agent].seen);
    entry.fenced = std::max(entry.fenced, from.entries[agent].fenced);
  }
}

} // namespace

void Clock::advance(Agent agent, Epoch epoch) {
  if (agent >= entries.size())
    entries.resize(agent + 1);
  entries[agent].seen = std::max(entries[agent].seen, epoch);
}

void Clock::merge(const Clock &other, History &history) {
  mergeEntries(*this, other);
  acquired = history.join(acquired, other.acquired);
}

void Clock::intersect(const Clock &other) {
  for (Agent agent = 0; agent < entries.size(); ++agent) {
    entries[agent].seen = std::min(entries[agent].seen, other.of(agent).seen);
    entries[agent].fenced = std::min(entries[agent].fenced, other.of(agent).fenced);
  }
}

Node History::release(uint32_t cluster, const Clock &clock, bool isLocal) {
  releases.push_back({cluster, isLocal, clock});
  nodes.push_back({clock.acquired, 0, static_cast<uint32_t>(releases.size())});
  return nodes.size() - 1;
}

Node History::join(Node a, Node b) {
  auto [older, newer] = std::minmax(a, b);
  const Entry &entry = nodes[newer];
  bool isJoin = entry.release == 0;
  if (older == 0 || older == newer || (isJoin && (entry.left == older || entry.right == older)))
    return newer;
  nodes.push_back({older, newer});
  return nodes.size() - 1;
}

bool History::covers(const Question &question, Search &search) {
  auto visit = [&](Node node) {
    if (node != 0 && search.visited.insert(node).second)
      search.frontier.push(node);
  };
  visit(question.acquired);
  const Clock &known = search.known[question.cluster];
  size_t steps = 0;
  for (; known.of(question.agent).seen < question.epoch; ++steps) {
    if (search.frontier.empty() || search.frontier.top() < question.earliest)
      return false;
    Node node = search.frontier.top();
    search.frontier.pop();
    for (auto [at, end] = shortcuts.equal_range(node); at != end; ++at)
      mergeEntries(search.known[at->second.first], at->second.second);
    const Entry &entry = nodes[node];
    if (entry.release != 0) {
      const Release &found = releases[entry.release - 1];
      if (found.isLocal && found.cluster != question.asker)
        continue;
      mergeEntries(search.known[found.cluster], found.clock);
    }
    visit(entry.left);
    visit(entry.right);
  }
  constexpr size_t kLongSearch = 16;
  if (steps >= kLongSearch && question.cluster != question.asker)
    shortcuts.emplace(question.acquired, std::pair(question.cluster, known));
  return true;
}

} // namespace tilewright::sim
