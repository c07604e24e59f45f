// Lets the rings that a loop takes from together share one pair of barriers for each slot. Every
// wait costs the consumers some 50 cycles, in which they cannot start their next dot.
//
//     x = get(xs); y = get(ys); s = from_shared(get(scales)); release(scales)
//     mma(x, y, ...); release(xs); release(ys)
//
// The three `get`s then wait once, and only the last `release` stays. A ring may serve several
// loops, and a loop need not use every ring of its group.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// What one loop does with a ring.
struct Use {
  Operation *get;
  /// Whether the first iteration was peeled off, and has a `get` of its own.
  bool isPeeled;
  Operation *put = nullptr;
  /// The one in the block of the `get`, and any beside its loop.
  tile::ReleaseOp release;
  tile::ReleaseOp otherRelease;

  tile::RingOp ring() const { return get->getOperand(0).getDefiningOp<tile::RingOp>(); }
  bool isReleasedLate() const {
    return otherRelease && get->getParentOp()->isBeforeInBlock(otherRelease);
  }
};
using Uses = SmallVector<Use, 0>;

/// None, unless each put has its `get`, in a block of its own with one `release`.
Uses usesOf(tile::RingOp ring) {
  Uses uses;
  SmallVector<Operation *> puts;
  SmallVector<tile::ReleaseOp> releases;
  ring->getParentOp()->walk([&](Operation *op) {
    if (op->getNumOperands() == 0 || op->getOperand(0) != ring)
      return;
    if (auto release = dyn_cast<tile::ReleaseOp>(op)) {
      releases.push_back(release);
    } else if (isa<tile::PutOp, tile::PutBoxOp>(op)) {
      puts.push_back(op);
    } else if (auto get = dyn_cast<tile::GetOp>(op); get && !get.getAgain()) {
      bool isPeeled = !uses.empty() && uses.back().get->getBlock() == op->getParentOp()->getBlock();
      uses.pop_back_n(isPeeled);
      uses.push_back({op, isPeeled});
    }
  });
  if (puts.size() != uses.size())
    return {};
  size_t placed = 0;
  for (auto [put, use] : llvm::zip_equal(puts, uses)) {
    use.put = put;
    for (tile::ReleaseOp release : releases) {
      bool isBeside = release->getBlock() == use.get->getParentOp()->getBlock();
      if ((isBeside || release->getBlock() == use.get->getBlock()) &&
          std::exchange(isBeside ? use.otherRelease : use.release, release))
        return {};
    }
    if (!use.release)
      return {};
    placed += use.otherRelease ? 2 : 1;
  }
  return placed == releases.size() ? uses : Uses();
}

bool areSeparatedBy(Operation *a, Operation *b, function_ref<bool(Operation *)> separates) {
  if (b->isBeforeInBlock(a))
    std::swap(a, b);
  return std::any_of(std::next(a->getIterator()), b->getIterator(),
                     [&](Operation &op) { return anyWithin(&op, separates); });
}

/// Whether waiting for both at once cannot hold up a message between the roles, and delays no dot.
/// A deep ring is full long before it is needed.
bool moveInStep(const Use &a, const Use &b, bool isDeep) {
  auto separates = [&](Operation *op) {
    // Branches may take turns with one ring, and need more slots than it has.
    if (op->getNumRegions() > 0 &&
        anyWithin(op, llvm::IsaPred<tile::PutOp, tile::PutBoxOp, tile::GetOp>))
      return true;
    return isa<tile::PutScalarsOp, tile::GetScalarsOp, tile::GridWaitOp, LoopLikeOpInterface>(op) ||
           (!isDeep && isa<tile::MmaOp, tile::WaitDotsOp>(op));
  };
  return a.isPeeled == b.isPeeled && a.put->getBlock() == b.put->getBlock() &&
         !areSeparatedBy(a.put, b.put, separates) && !areSeparatedBy(a.get, b.get, separates);
}

/// A group's slots are given back in the order in which they were taken, so its uses cannot nest.
bool areApart(const Use &a, const Use &b) {
  return a.put->getBlock() != b.put->getBlock() && !a.get->getParentOp()->isAncestor(b.get) &&
         !b.get->getParentOp()->isAncestor(a.get);
}

bool mayJoin(const Uses &uses, const Uses &group, unsigned deepStages) {
  unsigned stages = uses.front().ring().getType().getStages();
  bool meets = false;
  for (const Use &a : uses) {
    for (const Use &b : group) {
      bool isBeside = a.get->getBlock() == b.get->getBlock();
      if (b.ring().getType().getStages() != stages ||
          !(isBeside ? moveInStep(a, b, stages >= deepStages) : areApart(a, b)))
        return false;
      meets |= isBeside;
    }
  }
  return meets;
}

bool isReleasedBefore(const Use &a, const Use &b) {
  return a.isReleasedLate() != b.isReleasedLate() ? b.isReleasedLate()
                                                  : a.release->isBeforeInBlock(b.release);
}

/// `uses` are those of one block.
void join(ArrayRef<Use> uses) {
  const Use *last = llvm::max_element(uses, isReleasedBefore);
  Operation *lastPut = uses.front().put;
  // Beside the loop, the releases may stand in another order than within it.
  tile::ReleaseOp lastOther;
  for (const Use &use : uses) {
    lastPut = lastPut->isBeforeInBlock(use.put) ? use.put : lastPut;
    if (use.otherRelease && use.isReleasedLate() == last->isReleasedLate() &&
        (!lastOther || lastOther->isBeforeInBlock(use.otherRelease)))
      lastOther = use.otherRelease;
  }
  for (const Use &use : uses) {
    if (&use != last)
      use.release->erase();
    if (use.otherRelease && use.otherRelease != lastOther)
      use.otherRelease->erase();
  }
  // A box is under way after a few instructions, so it need not wait for a gather's many.
  for (const Use &use : uses)
    if (isa<tile::PutOp>(use.put) && isa<tile::PutBoxOp>(lastPut))
      use.put->moveAfter(lastPut);
}

} // namespace

void groupRings(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer)
    return;
  // Where thread blocks share a multiprocessor, the others work while one waits for its loads.
  unsigned deepStages =
      schedule.sharesMultiprocessor() ? 0 : planning.tuning().pipelines.deepStages;
  SmallVector<Uses> groups;
  for (tile::RingOp ring : kernel.getOps<tile::RingOp>()) {
    Uses uses = ring.getType().getStages() > 1 ? usesOf(ring) : Uses();
    if (uses.empty())
      continue;
    auto *group = llvm::find_if(
        groups, [&](const Uses &others) { return mayJoin(uses, others, deepStages); });
    (group == groups.end() ? groups.emplace_back() : *group).append(uses);
  }
  for (auto [number, group] : llvm::enumerate(groups)) {
    if (group.front().ring() == group.back().ring())
      continue;
    llvm::MapVector<Block *, Uses> byBlock;
    for (const Use &use : group) {
      use.ring().setGroup(number);
      byBlock[use.get->getBlock()].push_back(use);
    }
    for (const Uses &uses : llvm::make_second_range(byBlock))
      join(uses);
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
