// Makes a reduction whose order is fixed cheap where warps hold bits above many others.
//
// The order takes the axis's index bits from the top. A coalesced row has registers on top, then
// warps, lanes and the bits of a vector. So every warp would read all of every other warp's
// vectors. Instead the block is transposed on the way, and each warp sums the others' share of a
// few columns:
//
//     total = sum(x)    ->    part = sum(x over the bits above the warps')
//                             total = sum(convert(part))    registers on top, warps at the bottom

#include "Utils/Build.h"
#include "tilewright/Analysis/Resources/Scratch.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

Value reshape(LocatedBuilder &builder, Value block, ArrayRef<int64_t> shape) {
  Type type = RankedTensorType::get(shape, tile::elementTypeOf(block));
  return builder.createOrFold<tile::ReshapeOp>(tile::withLayout(type, tile::layoutOf(block)),
                                               block);
}

/// Combines the sources along `bits`, which follow each other within the axis.
void reduceAhead(tile::ReduceOp reduce, uint32_t bits) {
  LocatedBuilder builder(reduce.getLoc(), reduce);
  Value first = reduce.getSources().front();
  int64_t below = bits & -bits;
  int64_t length = bits / below + 1;
  std::array<int64_t, 3> split = {tile::elementsOf(first) / length / below, length, below};
  Layout layout = tile::layoutOf(first).then(reductionMap(split, 1));
  auto shorter = llvm::to_vector(tile::shapeOf(first));
  shorter[reduce.getAxis()] /= length;

  auto sources = llvm::map_to_vector(reduce.getSources(),
                                     [&](Value source) { return reshape(builder, source, split); });
  auto ahead = cast<tile::ReduceOp>(builder.clone(*reduce));
  ahead->setOperands(sources);
  ahead.setAxis(1);
  for (auto [use, part] : llvm::zip_equal(reduce->getOpOperands(), ahead.getResults())) {
    Type type = RankedTensorType::get({split[0], below}, tile::elementTypeOf(part));
    part.setType(tile::withLayout(type, layout));
    use.set(reshape(builder, part, shorter));
  }
}

void split(tile::ReduceOp reduce, const Tuning &tuning) {
  Value first = reduce.getSources().front();
  Layout layout = tile::layoutOf(first);
  Partials partials = partialsOf(reduce);
  uint32_t open = partials.open & ~layout.blocks.reach();
  // Between thread blocks, each warp can send only one value.
  bool isCheap = partials.gathered.numRegisters() <= tuning.reductions.mostGatheredRegisters &&
                 !layout.blocks.bits();
  if (!(open & ~layout.warps.reach()) || isCheap)
    return;
  if (uint32_t above = axisMask(tile::shapeOf(first), reduce.getAxis()) & ~partials.open)
    reduceAhead(reduce, above);
  LocatedBuilder builder(reduce.getLoc(), reduce);
  for (OpOperand &use : reduce->getOpOperands()) {
    const Layout &held = tile::layoutOf(use.get());
    Layout turned = held.dealt(open, {held.warps.reach(), held.lanes.reach(), held.registerMask});
    use.set(
        tile::ConvertOp::create(builder, tile::withLayout(use.get().getType(), turned), use.get()));
  }
}

} // namespace

void splitReductions(Kernel kernel, const Planning &planning) {
  kernel.walk([&](tile::ReduceOp reduce) { split(reduce, planning.tuning()); });
}

} // namespace tilewright
