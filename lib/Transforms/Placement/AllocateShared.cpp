// Gives each operation that takes shared memory its offset, and records the total.
//
// Buffers that are never in use together may overlap, but each reuse costs a barrier. So small
// ones, such as a reduction's, get bytes of their own while that adds little. What is left
// goes to the buffers of TMA stores.

#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Layout/TileSwizzle.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

struct Buffer {
  Operation *op;
  SharedNeed need;
  unsigned time;
  /// In use from `first` to `last`, in the order of the kernel's text.
  unsigned first = 0;
  unsigned last = UINT_MAX;
  unsigned offset = 0;

  unsigned end() const { return offset + need.bytes; }
};

SmallVector<Buffer> findBuffers(Kernel kernel, Team team) {
  // An operation's time is when it ends, so that a loop's comes after all of its body.
  DenseMap<Operation *, unsigned> times;
  llvm::MapVector<Operation *, Buffer> buffers;
  kernel.walk([&](Operation *op) {
    unsigned now = times.size();
    times[op] = now;
    if (SharedNeed need = sharedNeedOf(op, team); need.bytes)
      buffers[op] = need.isPermanent ? Buffer{op, need, now} : Buffer{op, need, now, now, now};
  });
  kernel.walk([&](Operation *op) {
    SmallVector<Operation *> holders = holdersReadBy(op);
    // Copies land in a ring even if nothing reads them.
    if (auto get = dyn_cast<tile::GetOp>(op))
      holders.push_back(holderOf(get));
    for (Operation *holder : holders) {
      // A `wait` after a loop ends reads of buffers that were taken inside it.
      Operation *user = holder->getBlock()->findAncestorOpInBlock(*op);
      buffers[holder].last = std::max(buffers[holder].last, times[user ? user : op]);
    }
  });
  return llvm::to_vector(llvm::make_second_range(buffers));
}

/// Returns the bytes that all take together.
unsigned place(Kernel kernel, Team team, const Tuning::Placement &tuning) {
  SmallVector<Buffer> buffers = findBuffers(kernel, team);
  unsigned unshared = 0;
  for (Buffer &buffer : buffers) {
    if (buffer.need.bytes > tuning.smallBufferBytes ||
        (unshared += buffer.need.bytes) > tuning.mostUnsharedBytes)
      continue;
    buffer.first = 0;
    buffer.last = UINT_MAX;
  }

  // First fit, the largest first.
  llvm::sort(buffers, [](const Buffer &a, const Buffer &b) {
    return std::pair(a.need.bytes, b.time) > std::pair(b.need.bytes, a.time);
  });
  Builder builder(kernel);
  std::multimap<unsigned, const Buffer *> placed;
  unsigned total = 0;
  for (Buffer &buffer : buffers) {
    for (auto [offset, other] : placed)
      if (other->first <= buffer.last && buffer.first <= other->last && offset < buffer.end() &&
          buffer.offset < other->end())
        buffer.offset = llvm::alignTo(other->end(), buffer.need.alignment);
    placed.emplace(buffer.offset, &buffer);
    buffer.op->setAttr(tile::kSharedOffset, builder.getI64IntegerAttr(buffer.offset));
    total = std::max(total, buffer.end());
  }
  return total;
}

/// A warp that has a buffer for each of its chunks never waits for a TMA store.
void addStoreBuffers(tile::StoreBoxOp store, Team team, int64_t &room) {
  int64_t chunks = store.getValue().getType().getNumElements() / team.warps /
                   store.getChunk().getBlock().getNumElements();
  for (int64_t more = sharedNeedOf(store, team).bytes; store.getBuffers() < chunks && more <= room;
       more *= 2) {
    store.setBuffers(2 * store.getBuffers());
    room -= more;
  }
}

} // namespace

void allocateShared(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  schedule.sharedBytes = place(kernel, schedule.team, planning.tuning().placement);
  // Larger buffers are placed in another order, which may leave other gaps.
  int64_t spare = int64_t{planning.options.gpu.maxSharedBytes(schedule.occupancy)} -
                  schedule.sharedBytes - kSwizzleAlignment / 2;
  int64_t room = spare;
  kernel.walk([&](tile::StoreBoxOp store) { addStoreBuffers(store, schedule.team, room); });
  if (room != spare)
    schedule.sharedBytes = place(kernel, schedule.team, planning.tuning().placement);
  schedule.attachTo(kernel);
}

} // namespace tilewright
