// Lets the rings that a loop takes from together share one pair of barriers for each slot. Every
// wait costs the consumers some 50 cycles, in which they cannot start their next dot.
//
//     x = get(xs); y = get(ys); s = from_shared(get(scales)); release(scales)
//     mma(x, y, ...); release(xs); release(ys)
//
// The three `get`s then wait once, and only the last `release` stays.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A ring with one place that fills it, and one that takes from it.
struct Stream {
  tile::RingOp ring;
  Operation *put = nullptr;
  Operation *get = nullptr;
  /// The one in the loop of the `get`, and any after the loop.
  tile::ReleaseOp release;
  SmallVector<tile::ReleaseOp> lastReleases;

  bool isReleasedLate() const { return !lastReleases.empty(); }
};

std::optional<Stream> streamOf(tile::RingOp ring) {
  Stream stream{ring};
  SmallVector<tile::ReleaseOp> releases;
  for (Operation *user : ring->getUsers()) {
    if (auto release = dyn_cast<tile::ReleaseOp>(user))
      releases.push_back(release);
    else if (!isa<tile::GetOp, tile::PutOp, tile::PutBoxOp>(user) ||
             std::exchange(isa<tile::GetOp>(user) ? stream.get : stream.put, user))
      return std::nullopt;
  }
  if (!stream.put || !stream.get)
    return std::nullopt;
  for (tile::ReleaseOp release : releases) {
    if (release->getBlock() != stream.get->getBlock())
      stream.lastReleases.push_back(release);
    else if (std::exchange(stream.release, release))
      return std::nullopt;
  }
  return stream.release ? std::optional(stream) : std::nullopt;
}

bool areSeparatedBy(Operation *a, Operation *b, function_ref<bool(Operation *)> separates) {
  if (a->getBlock() != b->getBlock())
    return true;
  if (b->isBeforeInBlock(a))
    std::swap(a, b);
  return std::any_of(std::next(a->getIterator()), b->getIterator(),
                     [&](Operation &op) { return anyWithin(&op, separates); });
}

/// Whether waiting for both at once delays no dot, and cannot hold up a message between the roles.
bool moveInStep(const Stream &a, const Stream &b) {
  auto separates = llvm::IsaPred<tile::MmaOp, tile::WaitDotsOp, tile::PutScalarsOp,
                                 tile::GetScalarsOp, tile::GridWaitOp, LoopLikeOpInterface>;
  return tile::RingOp(a.ring).getType().getStages() == tile::RingOp(b.ring).getType().getStages() &&
         !areSeparatedBy(a.put, b.put, separates) && !areSeparatedBy(a.get, b.get, separates);
}

bool isReleasedBefore(const Stream &a, const Stream &b) {
  return a.isReleasedLate() != b.isReleasedLate() ? b.isReleasedLate()
                                                  : a.release->isBeforeInBlock(b.release);
}

void join(ArrayRef<Stream> group, unsigned number) {
  const Stream *last = llvm::max_element(group, isReleasedBefore);
  Operation *lastPut = group.front().put;
  for (const Stream &stream : group) {
    tile::RingOp(stream.ring).setGroup(number);
    lastPut = lastPut->isBeforeInBlock(stream.put) ? stream.put : lastPut;
    if (&stream == last)
      continue;
    stream.release->erase();
    for (tile::ReleaseOp release : stream.lastReleases)
      release.erase();
  }
  // A box is under way after a few instructions, so it need not wait for a gather's many.
  for (const Stream &stream : group)
    if (isa<tile::PutOp>(stream.put) && isa<tile::PutBoxOp>(lastPut))
      stream.put->moveAfter(lastPut);
}

} // namespace

void groupRings(Kernel kernel, const Planning &) {
  if (!tile::Schedule::of(kernel).hasProducer)
    return;
  SmallVector<SmallVector<Stream>> groups;
  for (tile::RingOp ring : kernel.getOps<tile::RingOp>()) {
    std::optional<Stream> stream = ring.getType().getStages() > 1 ? streamOf(ring) : std::nullopt;
    if (!stream)
      continue;
    auto *group = llvm::find_if(groups, [&](ArrayRef<Stream> others) {
      return llvm::all_of(others, [&](const Stream &other) { return moveInStep(*stream, other); });
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(*stream);
  }
  for (auto [number, group] : llvm::enumerate(groups))
    if (group.size() > 1)
      join(group, number);
  eraseDeadCode(kernel);
}

} // namespace tilewright
