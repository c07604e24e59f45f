#include "tilewright/Planning/Streams.h"

#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Layout/TileSwizzle.h"

using namespace mlir;

namespace tilewright {

unsigned naturalInnerAxis(Value block, const StrideAnalysis &strideInfo) {
  Shape shape = tile::shapeOf(block);
  Operation *op = block.getDefiningOp();
  while (op && !isa<tile::LoadOp>(op) && op->hasTrait<OpTrait::Elementwise>() &&
         op->getNumOperands() > 0)
    op = op->getOperand(0).getDefiningOp();
  unsigned last = shape.size() - 1;
  auto load = dyn_cast_or_null<tile::LoadOp>(op);
  if (!load)
    return last;
  Run run = Access(load.getPointer(), load.getMask(), strideInfo).run();
  return !run.bits.empty() && (run.bits.front() & axisMask(shape, last - 1)) ? last - 1 : last;
}

tile::SharedType tileTypeFor(Value block, unsigned innerAxis) {
  Shape shape = tile::shapeOf(block);
  unsigned bytes = tile::elementBytesOf(block);
  return tile::SharedType::get(block.getContext(), cast<RankedTensorType>(block.getType()),
                               TileSwizzle::widest(shape, innerAxis, bytes).offsets(shape, bytes));
}

SmallVector<tile::LoadOp> streamedLoads(scf::ForOp loop) {
  SmallVector<tile::LoadOp> loads;
  if (loop.getOps<tile::MmaOp>().empty())
    return loads;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    Shape shape = tile::shapeOf(load);
    if (shape.size() >= 2 && shape.back() > 1 && shape[shape.size() - 2] > 1 &&
        !load.getIsVolatile())
      loads.push_back(load);
  }
  return loads;
}

void remarkOnUnstreamedLoads(func::FuncOp kernel) {
  kernel.walk([](tile::LoadOp load) {
    auto loop = load->getParentOfType<LoopLikeOpInterface>();
    if (!loop || llvm::none_of(load->getUsers(), llvm::IsaPred<tile::ToSharedOp>))
      return;
    if (!isa<scf::ForOp>(*loop))
      remark(load, "no-pipeline") << "not prefetched: its loop is a `while`, or may end early";
    else if (load->getParentOp() != loop || cast<scf::ForOp>(*loop).getOps<tile::MmaOp>().empty())
      remark(load, "no-pipeline")
          << "not prefetched: it or its dot is in a branch or an inner loop";
  });
}

unsigned requestedStages(scf::ForOp loop, unsigned kernelStages) {
  auto stages = loop->getAttrOfType<IntegerAttr>(tile::kLoopStages);
  return stages ? std::max<int64_t>(stages.getInt(), 1) : kernelStages;
}

} // namespace tilewright
