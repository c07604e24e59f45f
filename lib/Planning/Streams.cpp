#include "tilewright/Planning/Streams.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Layout/TileSwizzle.h"

using namespace mlir;

namespace tilewright {

bool isMatrix(Value block) {
  Shape shape = tile::shapeOf(block);
  return shape.size() >= 2 && shape.back() > 1 && shape[shape.size() - 2] > 1;
}

namespace {

/// The load that a block was made from element by element, perhaps in one arm of a branch.
tile::LoadOp loadBehind(Value block) {
  llvm::SetVector<Value> sources;
  sources.insert(block);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto load = dyn_cast_or_null<tile::LoadOp>(op))
      return load;
    if (isa_and_nonnull<scf::IfOp>(op))
      sources.insert_range(inputsOf(sources[next]));
    else if (auto select = dyn_cast_or_null<arith::SelectOp>(op))
      sources.insert_range(select->getOperands().drop_front());
    else if (op && op->hasTrait<OpTrait::Elementwise>() && op->getNumOperands() > 0)
      sources.insert(op->getOperand(0));
  }
  return {};
}

} // namespace

unsigned naturalInnerAxis(Value block, const StrideAnalysis &strideInfo) {
  Shape shape = tile::shapeOf(block);
  unsigned last = shape.size() - 1;
  tile::LoadOp load = loadBehind(block);
  if (!load)
    return last;
  std::vector<uint32_t> order = Access(load.getPointer(), load.getMask(), strideInfo).order();
  return !order.empty() && (order.front() & axisMask(shape, last - 1)) ? last - 1 : last;
}

tile::SharedType tileTypeFor(Value block, unsigned innerAxis) {
  Shape shape = tile::shapeOf(block);
  unsigned bytes = tile::elementBytesOf(block);
  return tile::SharedType::get(block.getContext(), cast<RankedTensorType>(block.getType()),
                               TileSwizzle::widest(shape, innerAxis, bytes).offsets(shape, bytes));
}

tile::SharedType copiedSlotFor(tile::LoadOp load, const StrideAnalysis &strideInfo) {
  if (isMatrix(load))
    return tileTypeFor(load, naturalInnerAxis(load, strideInfo));
  return tile::SharedType::get(load.getContext(), cast<RankedTensorType>(load.getType()),
                               LinearMap::identity(tile::indexBitsOf(load)));
}

std::optional<StringRef> obstacleToCopying(tile::LoadOp load, const StrideAnalysis &strideInfo) {
  constexpr unsigned kLeastCopyBytes = 4;
  Access access(load.getPointer(), load.getMask(), strideInfo);
  Run vector = access.vector();
  uint32_t inRow = vector.length() - 1;
  if (isMatrix(load))
    inRow = along(tile::shapeOf(load), naturalInnerAxis(load, strideInfo), inRow);
  if (vector.length() * access.elementBytes() < kLeastCopyBytes || vector.mask() != inRow)
    return "its rows are not known to be contiguous and aligned. Pad them to multiples of 16 bytes";
  for (uint32_t bit : splitBits(vector.mask() & ~access.evenlyMaskedBits()))
    if (access.mask().steps[bitsOf(bit)].value_or(1) > 0)
      return "its mask may have holes. Load whole rows, and use tl.where on the result";
  return std::nullopt;
}

SmallVector<tile::LoadOp> streamedLoads(scf::ForOp loop) {
  if (!hasOwnDot(loop))
    return {};
  return llvm::filter_to_vector(ownOperationsOf<tile::LoadOp>(loop), [](tile::LoadOp load) {
    return isMatrix(load) && !load.getIsVolatile();
  });
}

SmallVector<tile::LoadOp> rowLoads(scf::ForOp loop, const Planning &planning,
                                   const StrideAnalysis &strideInfo) {
  auto kernel = loop->getParentOfType<Kernel>();
  int64_t leastBytes = planning.tuning().prefetches.leastBlockBytes;
  auto isLarge = [&](tile::StoreOp store) { return tile::bytesOf(store.getValue()) >= leastBytes; };
  if (planning.facts.hasManyPrograms || loop.getOps<tile::ReduceOp>().empty() ||
      llvm::none_of(loop.getOps<tile::StoreOp>(), isLarge) ||
      mustStayResident(kernel, planning.options))
    return {};
  // Where several loops pass over a row, the shared memory is better spent on keeping it.
  if (anyWithin(kernel, [&](Operation *op) {
        return isa<tile::LoadOp>(op) && loopAround(op) && loopAround(op) != loop &&
               tile::bytesOf(op->getResult(0)) >= leastBytes;
      }))
    return {};
  return llvm::filter_to_vector(loop.getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
    Access access(load.getPointer(), load.getMask(), strideInfo);
    return tile::bytesOf(load) >= leastBytes && !load.getIsVolatile() &&
           !loop.isDefinedOutsideOfLoop(load.getPointer()) && dependsOnProgram(load.getPointer()) &&
           access.isAligned(access.vector()) && !obstacleToCopying(load, strideInfo);
  });
}

SmallVector<tile::LoadOp> sideLoads(scf::ForOp loop, const StrideAnalysis &strideInfo) {
  if (!hasOwnDot(loop))
    return {};
  SmallVector<tile::LoadOp> loads = ownOperationsOf<tile::LoadOp>(loop);
  Slice addresses(loop);
  for (tile::LoadOp load : loads)
    addresses.add(load->getOperands());
  llvm::erase_if(loads, [&](tile::LoadOp load) {
    return !tile::isBlock(load) || isMatrix(load) || load.getIsVolatile() ||
           addresses.values().contains(load) || obstacleToCopying(load, strideInfo);
  });
  return loads;
}

void remarkOnUnstreamedLoads(func::FuncOp kernel) {
  kernel.walk(
      [](tile::LoadOp load) {
        Operation *loop = loopAround(load);
        if (!loop && llvm::any_of(load->getUsers(), llvm::IsaPred<tile::ToSharedOp>) &&
            !anyWithin(load->getParentOp(), llvm::IsaPred<LoopLikeOpInterface>))
          remark(load, "no-pipeline") << "not prefetched: its dot is in no loop. Give each program "
                                         "several tiles in a loop, or keep blocks small";
        if (isa_and_nonnull<scf::WhileOp>(loop) && hasOwnDot(loop) && isMatrix(load))
          remark(load, "no-pipeline")
              << "not prefetched: whether its loop goes on depends on what the "
                 "loop computes or changes. Work the length out before the loop";
      });
}

unsigned requestedStages(scf::ForOp loop, unsigned kernelStages) {
  auto stages = loop->getAttrOfType<IntegerAttr>(tile::kLoopStages);
  return std::max<int64_t>(stages ? stages.getInt() : kernelStages, 2);
}

} // namespace tilewright
