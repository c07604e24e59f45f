// Finds every hazard between the threads of a program, and puts a barrier before its second half.
//
// A program's accesses take effect in its order, whichever threads make them. So two accesses that
// may touch the same memory, one of them a write, need a barrier between them unless one thread
// alone makes both. A release comes after a barrier, and a barrier comes after an acquire.

#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/Scratch.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// What some thread may have done since the last barrier.
struct Pending {
  /// The operations that took the shared memory.
  llvm::SetVector<Operation *> sharedReads;
  llvm::SetVector<Operation *> sharedWrites;
  llvm::SetVector<Operation *> globalReads;
  llvm::SetVector<Operation *> globalWrites;
  /// Global accesses of an earlier iteration, whose operands then had other values.
  llvm::SetVector<Operation *> stale;
  bool hasAcquired = false;

  /// Each access is compared with all of these, so from here on a barrier is the cheaper way.
  bool isLong() const {
    constexpr size_t kMostAccesses = 256;
    return globalWrites.size() > kMostAccesses ||
           (!globalWrites.empty() && globalReads.size() > kMostAccesses);
  }

  /// Returns whether this grew.
  bool merge(const Pending &other) {
    bool grew = other.hasAcquired && !hasAcquired;
    hasAcquired |= other.hasAcquired;
    for (auto set : {&Pending::sharedReads, &Pending::sharedWrites, &Pending::globalReads,
                     &Pending::globalWrites, &Pending::stale})
      grew |= (this->*set).set_union(other.*set);
    return grew;
  }
};

/// What an operation does to global memory. Assembly may reach any of it.
struct Touch {
  static std::optional<Touch> of(Operation *op) {
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op))
      return Touch{access->pointer, access->writes};
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    if (assembly && assembly.mayAccessMemory())
      return Touch{{}, assembly.mayWriteMemory()};
    return std::nullopt;
  }

  /// Null for assembly.
  Value pointer;
  bool writes;
};

/// No warpgroup may wait for the others while it holds the turn, which they wait for.
void passTurnsBeforeBarriers(Kernel kernel, Team team) {
  kernel.walk([&](tile::MmaOp first) {
    if (!first.getTakesTurn() || first.getPassesTurn())
      return;
    bool waits = false;
    for (Operation *op = first->getNextNode(); op; op = op->getNextNode()) {
      auto last = dyn_cast<tile::MmaOp>(op);
      if (last && last.getPassesTurn()) {
        first.setPassesTurn(waits);
        last.setPassesTurn(!waits);
        return;
      }
      waits |= waitsForTeam(op, team);
    }
  });
}

class Placer {
public:
  explicit Placer(Kernel kernel)
      : schedule(tile::Schedule::of(kernel)), aliases(kernel), strideInfo(kernel),
        affine(strideInfo.trusting(Trust::Proofs)) {}

  void run(Block &program) {
    Pending pending;
    visit(program, pending);
    if (!schedule.isPersistent)
      return;
    // The next program in the thread block reuses the shared memory, but has no order otherwise.
    Pending left{pending.sharedReads, pending.sharedWrites};
    visit(program, left);
  }

private:
  void visit(Block &block, Pending &pending) {
    for (Operation &op : block) {
      if (isa<scf::ForOp, scf::WhileOp>(op)) {
        visitLoop(&op, pending);
      } else if (isa<scf::IfOp>(op)) {
        Pending otherwise = pending;
        visit(op.getRegion(0).front(), pending);
        if (!op.getRegion(1).empty())
          visit(op.getRegion(1).front(), otherwise);
        pending.merge(otherwise);
      } else if (isa<tile::BarrierOp, tile::WaitCopiesOp, tile::WaitStoresOp>(op)) {
        pending = {};
      } else if (auto store = dyn_cast<tile::StoreBoxOp>(op); !store || store.getAwaited()) {
        if (conflicts(&op, pending)) {
          OpBuilder builder(&op);
          tile::BarrierOp::create(builder, op.getLoc());
          pending = {};
        }
        record(&op, pending);
      }
    }
  }

  void visitLoop(Operation *loop, Pending &pending) {
    // Starting from the last visit's state keeps nested loops from taking exponential time.
    Pending entry = pending;
    entry.merge(backEdges[loop]);
    Pending exit;
    for (bool grew = true; grew;) {
      Pending state = entry;
      for (Region &region : loop->getRegions()) {
        visit(region.front(), state);
        if (region.getRegionNumber() == 0)
          exit = state;
      }
      for (Operation *access :
           llvm::concat<Operation *const>(state.globalReads, state.globalWrites))
        if (Value pointer = Touch::of(access)->pointer;
            pointer && loop->isAncestor(pointer.getParentRegion()->getParentOp()))
          state.stale.insert(access);
      backEdges[loop] = state;
      grew = entry.merge(state);
    }
    if (isa<scf::ForOp>(loop))
      exit.merge(entry);
    pending = std::move(exit);
  }

  bool conflicts(Operation *op, const Pending &pending) {
    auto overlapsAny = [&](Operation *holder, const llvm::SetVector<Operation *> &others) {
      return llvm::any_of(others, [&](Operation *other) { return overlaps(holder, other); });
    };
    if (takesShared(op) &&
        (overlapsAny(op, pending.sharedReads) || overlapsAny(op, pending.sharedWrites)))
      return true;
    for (Operation *holder : holdersReadBy(op))
      if (!isa<tile::WaitDotsOp>(op) && pending.sharedWrites.contains(holder))
        return true;

    std::optional<Touch> access = Touch::of(op);
    if (!access)
      return false;
    auto races = [&](Operation *earlier) {
      Value pointer = Touch::of(earlier)->pointer;
      if (!pointer || !access->pointer)
        return true;
      if (commute(earlier, op) || (storesScalar(earlier) && storesScalar(op)) ||
          !aliases.mayOverlap(pointer, access->pointer))
        return false;
      return pending.stale.contains(earlier) ||
             !(sameThread(earlier, op) || areApart(pointer, access->pointer));
    };
    std::optional<tile::Order> order = orderOf(op);
    auto isPlain = [](Operation *earlier) { return !orderOf(earlier); };
    bool releases = order == tile::Order::Release || order == tile::Order::Acq_Rel;
    if (releases && !(pending.globalReads.empty() && pending.globalWrites.empty()) &&
        (llvm::any_of(pending.globalReads, isPlain) ||
         llvm::any_of(pending.globalWrites, [&](Operation *e) { return e != op; })))
      return true;
    return pending.hasAcquired || pending.isLong() || llvm::any_of(pending.globalWrites, races) ||
           (access->writes && llvm::any_of(pending.globalReads, races));
  }

  void record(Operation *op, Pending &pending) {
    if (std::optional<Touch> access = Touch::of(op)) {
      (access->writes ? pending.globalWrites : pending.globalReads).insert(op);
      pending.hasAcquired |= orderOf(op) && aliases.observesOtherPrograms(op);
    }
    for (Operation *holder : holdersReadBy(op))
      if (takesShared(holder))
        pending.sharedReads.insert(holder);
    if (isa<tile::ToSharedOp>(op))
      pending.sharedWrites.insert(op);
    if (Scratch scratch = scratchOf(op, schedule.team); scratch.bytes) {
      if (scratch.hasBarrier && schedule.team.blocks == 1)
        pending = {};
      // A reduction across a cluster orders only shared memory.
      if (scratch.hasBarrier)
        pending.sharedReads.clear();
      pending.sharedReads.insert(op);
    }
  }

  /// Rings with a producer, and the buffers of TMA stores, keep their own order.
  bool takesShared(Operation *op) const {
    return op->hasAttr(tile::kSharedOffset) && !sharedNeedOf(op, schedule.team).isPermanent;
  }

  bool overlaps(Operation *a, Operation *b) {
    auto rangeOf = [&](Operation *op) {
      auto [entry, isNew] = ranges.try_emplace(op);
      if (isNew) {
        unsigned offset = op->getAttrOfType<IntegerAttr>(tile::kSharedOffset).getInt();
        entry->second = {offset, offset + sharedNeedOf(op, schedule.team).bytes};
      }
      return entry->second;
    };
    auto [beginA, endA] = rangeOf(a);
    auto [beginB, endB] = rangeOf(b);
    return beginA < endB && beginB < endA;
  }

  /// Whether no one can tell the order of two updates.
  static bool commute(Operation *a, Operation *b) {
    auto first = dyn_cast<tile::AtomicUpdateOp>(a);
    auto second = dyn_cast<tile::AtomicUpdateOp>(b);
    return first && second && first.getUpdate() == second.getUpdate() &&
           first.getUpdate() != tile::Update::Exchange && a->use_empty() && b->use_empty();
  }

  /// The program's first thread makes all such stores.
  static bool storesScalar(Operation *op) {
    auto store = dyn_cast<tile::StoreOp>(op);
    return store && !tile::isBlock(store.getPointer());
  }

  /// Whether two blocks of pointers are a constant apart, and too far to meet.
  bool areApart(Value a, Value b) {
    auto first = extentOf(a);
    auto second = first ? extentOf(b) : std::nullopt;
    auto distance = second ? (second->start - first->start).asConstant() : std::nullopt;
    return distance && llvm::isInt<32>(*distance) &&
           (*distance >= first->bytes || -*distance >= second->bytes);
  }

  struct Extent {
    Polynomial start;
    int64_t bytes;
  };
  std::optional<Extent> extentOf(Value pointer) {
    if (auto convert = pointer.getDefiningOp<tile::ConvertOp>())
      pointer = convert.getSource();
    std::optional<AffineForm> form = affine.formOf(pointer);
    if (!form)
      return std::nullopt;
    Extent extent{form->first, tile::pointeeBytesOf(pointer)};
    for (const Polynomial &step : form->steps) {
      std::optional<int64_t> bytes = step.asConstant();
      if (!bytes || !llvm::isUInt<24>(*bytes))
        return std::nullopt;
      extent.bytes += *bytes;
    }
    return extent;
  }

  /// Whether each address is touched by one thread, the same in both accesses.
  bool sameThread(Operation *a, Operation *b) const {
    Value pointer = GlobalAccess::of(a)->pointer;
    if (pointer != GlobalAccess::of(b)->pointer)
      return false;
    // Every thread that holds a copy loads it, but only the first stores it.
    bool loads = !GlobalAccess::of(a)->writes || !GlobalAccess::of(b)->writes;
    if (!tile::hasLayout(pointer))
      return !tile::isBlock(pointer) && !loads;
    return strideInfo.of(pointer).isInjective() &&
           !(loads && tile::layoutOf(pointer).threads().ignoredBits());
  }

  tile::Schedule schedule;
  AliasAnalysis aliases;
  StrideAnalysis strideInfo;
  AffineAnalysis affine;
  DenseMap<Operation *, Pending> backEdges;
  DenseMap<Operation *, std::pair<unsigned, unsigned>> ranges;
};

} // namespace

void placeBarriers(Kernel kernel, const Planning &) {
  auto specialized = kernel.getOps<tile::SpecializeOp>();
  Placer(kernel).run(specialized.empty() ? kernel.front()
                                         : (*specialized.begin()).getConsumer().front());
  passTurnsBeforeBarriers(kernel, tile::Schedule::of(kernel).team);
}

} // namespace tilewright
