// In a kernel with a producer, stores a dot's result with TMA instead of converting its layout, or
// adds it to memory with TMA instead of atomics. Each warp writes its own rows to shared memory and
// goes on at once.
//
//     store(p, mask, convert(acc))  ->  store_box(acc, p, mask, coordinates)
//     atomic_add(p, mask, acc)      ->  store_box(acc, p, mask, coordinates, adds)

#include "Boxes.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

Value beforeConversion(Value value) {
  auto convert = value.getDefiningOp<tile::ConvertOp>();
  return convert ? convert.getSource() : value;
}

/// A store of a matrix, or an atomic addition of one whose old values go unused.
struct Write {
  static std::optional<Write> of(Operation *op) {
    std::optional<Write> write;
    if (auto store = dyn_cast<tile::StoreOp>(op))
      write = {op, store.getPointer(), store.getMask(), store.getValue()};
    auto update = dyn_cast<tile::AtomicUpdateOp>(op);
    if (update && update.getUpdate() == tile::Update::Add && update->use_empty() &&
        isa<Float32Type, Float16Type, BFloat16Type>(tile::elementTypeOf(update)))
      write = {op, update.getPointer(), update.getMask(), update.getValue()};
    return write && tile::shapeOf(write->value).size() == 2 ? write : std::nullopt;
  }

  bool adds() const { return isa<tile::AtomicUpdateOp>(op); }

  ElementKind kind() const {
    if (!adds())
      return ElementKind::Unsigned;
    return tile::elementTypeOf(value).isBF16() ? ElementKind::BFloat : ElementKind::Float;
  }

  Operation *op;
  Value pointer;
  Value mask;
  Value value;
  /// The first statement of the program that must see it, if any must.
  Operation *dependent = nullptr;
};

/// TMA keeps no order with other accesses, so each that may meet the write needs a wait for it.
/// That pays only once, after a loop of writes. Returns whether one such wait is enough.
bool findDependent(Write &write, Block &consumer, AliasAnalysis &aliases) {
  Operation *statement = consumer.findAncestorOpInBlock(*write.op);
  return !anyWithin(write.op->getParentOfType<Kernel>(), [&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    // Impure assembly makes each store wait by itself: see `mayPublishStores`.
    bool mayMeet = access ? aliases.mayOverlap(access->pointer, write.pointer)
                          : assembly && assembly.getPure() && assembly.mayAccessMemory();
    if (!mayMeet || op == write.op)
      return false;
    if (std::optional<Write> other = Write::of(op); other && other->adds() && write.adds())
      return false;
    Operation *later = consumer.findAncestorOpInBlock(*op);
    if (!loopAround(write.op) || !later || !statement->isBeforeInBlock(later))
      return true;
    if (!write.dependent || later->isBeforeInBlock(write.dependent))
      write.dependent = later;
    return false;
  });
}

/// Whether buffers for stores would push the rings below two stages, and so cost the producer.
bool isShortOfRoom(Kernel kernel, unsigned bufferBytes, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  unsigned stages = 0;
  unsigned permanent = bufferBytes;
  unsigned passing = 0;
  kernel.walk([&](Operation *op) {
    SharedNeed need = sharedNeedOf(op, schedule.team);
    if (auto ring = dyn_cast<tile::RingOp>(op); ring && need.bytes > kSwizzleAlignment)
      stages = std::max(stages, ring.getType().getStages());
    if (need.isPermanent)
      permanent += need.bytes;
    else if (loopAround(op))
      passing = std::max(passing, need.bytes);
  });
  return stages == 2 && schedule.occupancy == 1 &&
         permanent + passing > planning.options.gpu.maxSharedBytes();
}

/// Additions in a loop would hold up each iteration if they had to take turns at one buffer.
bool needsAllBuffers(const Write &write) { return write.adds() && loopAround(write.op); }

unsigned bufferBytesOf(const Write &write, Team team, const Tuning &tuning) {
  return needsAllBuffers(write) ? tile::bytesOf(write.value)
                                : tuning.pipelines.epilogueBytesPerWarp / 2 * team.warps;
}

/// Whether all the boxes are tiles of one matrix, so that each address has its own warp. If so, the
/// launcher is to check that the rows do not overlap.
bool makeTiled(const Box &box, Value value, AffineAnalysis &affine, tile::LaunchNeeds &needs) {
  Shape shape = tile::shapeOf(value);
  auto isMultiple = [&](const Polynomial &start, int64_t size) {
    return start.isZero() || std::cmp_greater_equal(affine.divisorOf(start, Trust::Proofs), size);
  };
  if (!box.offset.isZero() || !box.slidingBounds.empty() ||
      !isMultiple(box.outer.start, shape[0]) || !isMultiple(box.inner.start, shape[1]))
    return false;
  Polynomial gap = box.rowStride - box.inner.extent * tile::elementBytesOf(value);
  if (std::optional<int64_t> known = gap.asConstant())
    return *known >= 0;
  needs.conditions.push_back({affine.expressionOf(gap), 0, INT64_MAX});
  return true;
}

void tryRewrite(const Write &write, bool isAwaited, AffineAnalysis &affine,
                tile::LaunchNeeds &needs) {
  Value value = beforeConversion(write.value);
  Value pointer = beforeConversion(write.pointer);
  Value mask = beforeConversion(write.mask);
  if (!tile::hasLayout(value) || tile::hasLayout(pointer) || tile::hasLayout(mask))
    return;
  std::variant<Box, std::string> found = findBox(pointer, mask, /*isStore=*/true, affine);
  if (auto *obstacle = std::get_if<std::string>(&found)) {
    remark(write.op, "no-tma") << "no TMA: " << *obstacle;
    return;
  }
  Box &box = std::get<Box>(found);
  // A store must not start before the matrix, so such blocks go element by element.
  box.inner.clipsBelow = box.outer.clipsBelow = false;

  Shape shape = tile::shapeOf(value);
  unsigned bytes = tile::elementBytesOf(value);
  std::array<int64_t, 2> chunk = {kFragmentRows, box.swizzle.panelBytes / bytes};
  uint32_t inChunk = along(shape, 0, chunk[0] - 1) | along(shape, 1, chunk[1] - 1);
  const Layout &layout = tile::layoutOf(value);
  if (box.swizzle.innerAxis != 1 || shape[0] < kFragmentRows || (layout.warps.reach() & inChunk) ||
      (layout.lanes.reach() & ~inChunk) || layout.threads().ignoredBits()) {
    remark(write.op, "no-tma") << "no TMA: the warps do not hold whole pieces of its rows";
    return;
  }

  LocatedBuilder builder(write.op->getLoc(), write.op);
  BoxOperands operands = buildBox(builder, box, bytes, kFragmentRows, affine, needs, write.kind());
  auto chunkType = tile::SharedType::get(builder.getContext(),
                                         RankedTensorType::get(chunk, tile::elementTypeOf(value)),
                                         box.swizzle.offsets(chunk, bytes));
  unsigned buffers =
      needsAllBuffers(write) ? 1 << llvm::popcount(layout.registerMask & ~inChunk) : 1;
  if (write.adds())
    remark(write.op, "tma-add") << "added to memory with TMA";
  else
    remark(write.op, "tma-store") << "stored with TMA";
  bool isTiled = loopAround(write.op) && !write.adds() && makeTiled(box, value, affine, needs);
  tile::StoreBoxOp::create(builder, value, pointer, mask, operands.fits, operands.coordinates,
                           operands.map, chunkType, buffers, isAwaited, write.adds(), isTiled);
  write.op->erase();
  if (write.dependent) {
    builder.setInsertionPoint(write.dependent);
    tile::WaitStoresOp::create(builder);
  }
}

/// The writes that may pass other accesses as TMA's do.
SmallVector<Write> writesIn(Kernel kernel, bool publishes) {
  Block &consumer = (*kernel.getOps<tile::SpecializeOp>().begin()).getConsumer().front();
  AliasAnalysis aliases(kernel);
  SmallVector<Write> writes;
  consumer.walk([&](Operation *op) {
    std::optional<Write> write = Write::of(op);
    if (!write)
      return;
    if (write->adds() && publishes)
      remark(op, "no-tma") << "no TMA: the kernel has a barrier, or an atomic without "
                              "sem=\"relaxed\"";
    else if (write->adds() && cast<tile::AtomicUpdateOp>(op).getScope() == tile::Scope::Sys)
      remark(op, "no-tma") << "no TMA: its additions are atomic only within the GPU";
    else if (!findDependent(*write, consumer, aliases))
      remark(op, "no-tma") << "no TMA: the kernel has another access to this memory";
    else
      writes.push_back(*write);
  });
  return writes;
}

} // namespace

void storeWithTma(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer)
    return;
  bool publishes = mayPublishStores(kernel);
  SmallVector<Write> writes = writesIn(kernel, publishes);
  if (writes.empty())
    return;
  unsigned bufferBytes = 0;
  for (const Write &write : writes)
    bufferBytes += bufferBytesOf(write, schedule.team, planning.tuning());
  if (isShortOfRoom(kernel, bufferBytes, planning)) {
    remark(writes.front().op, "no-tma") << "no TMA: shared memory has no room for its buffers";
    return;
  }
  if (writes.size() > planning.tuning().pipelines.mostTmaStores) {
    remark(writes.front().op, "no-tma")
        << "no TMA: the kernel has too many stores for their buffers";
    return;
  }

  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  for (const Write &write : writes)
    tryRewrite(write, publishes, affine, needs);
  needs.attachTo(kernel);
  eraseDeadCode(kernel);
}

} // namespace tilewright
