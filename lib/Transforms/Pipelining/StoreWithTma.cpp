// In a kernel with a producer, stores a dot's result with TMA instead of converting its layout.
// Each warp writes its own rows to shared memory and goes on at once to its next program.
//
//     store(p, mask, convert(acc))  ->  store_box(acc, p, mask, coordinates)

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

bool isOnlyAccess(Kernel kernel, tile::StoreOp store, AliasAnalysis &aliases) {
  return !anyWithin(kernel, [&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    return access && op != store && aliases.mayOverlap(access->pointer, store.getPointer());
  });
}

/// Whether buffers for stores would push the rings below two stages, and so cost the producer.
bool isShortOfRoom(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  unsigned stages = 0;
  unsigned permanent = planning.tuning().pipelines.epilogueBytesPerWarp / 2 * schedule.team.warps;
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

void tryRewrite(tile::StoreOp store, bool isAwaited, AffineAnalysis &affine,
                tile::LaunchNeeds &needs) {
  Value value = beforeConversion(store.getValue());
  Value pointer = beforeConversion(store.getPointer());
  Value mask = beforeConversion(store.getMask());
  if (!tile::hasLayout(value) || tile::hasLayout(pointer) || tile::hasLayout(mask))
    return;
  std::variant<Box, std::string> found = findBox(pointer, mask, /*isStore=*/true, affine);
  if (auto *obstacle = std::get_if<std::string>(&found)) {
    remark(store, "no-tma") << "no TMA: " << *obstacle;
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
    remark(store, "no-tma") << "no TMA: the warps do not hold whole pieces of its rows";
    return;
  }

  LocatedBuilder builder(store.getLoc(), store);
  BoxOperands operands = buildBox(builder, box, bytes, kFragmentRows, affine, needs);
  auto chunkType = tile::SharedType::get(store.getContext(),
                                         RankedTensorType::get(chunk, tile::elementTypeOf(value)),
                                         box.swizzle.offsets(chunk, bytes));
  tile::StoreBoxOp::create(builder, value, pointer, mask, operands.fits, operands.coordinates,
                           operands.map, chunkType, /*buffers=*/1, isAwaited);
  remark(store, "tma-store") << "stored with TMA";
  store.erase();
}

} // namespace

void storeWithTma(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer)
    return;
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  AliasAnalysis aliases(kernel);
  SmallVector<tile::StoreOp> stores;
  kernel.walk([&](tile::StoreOp store) {
    if (tile::shapeOf(store.getValue()).size() != 2)
      return;
    if (!isOnlyAccess(kernel, store, aliases))
      remark(store, "no-tma") << "no TMA: the kernel has another access to this memory";
    else
      stores.push_back(store);
  });
  if (!stores.empty() && isShortOfRoom(kernel, planning)) {
    remark(stores.front(), "no-tma") << "no TMA: shared memory has no room for its buffers";
    return;
  }
  if (stores.size() > planning.tuning().pipelines.mostTmaStores) {
    remark(stores.front(), "no-tma") << "no TMA: the kernel has too many stores for their buffers";
    return;
  }
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  for (tile::StoreOp store : stores)
    tryRewrite(store, mayPublishStores(kernel), affine, needs);
  needs.attachTo(kernel);
  eraseDeadCode(kernel);
}

} // namespace tilewright
