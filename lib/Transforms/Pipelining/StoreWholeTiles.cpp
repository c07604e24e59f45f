// Stores a dot's result without its mask where the tile lies inside the matrix. If the mask may end
// within a vector, telling each vector's case is most of the work between the last dot and the
// store.
//
//     store(p, mask, acc)    ->    if all(mask): store(p, true, acc)
//                                  else: store(p, mask, acc)

#include "Corners.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void storeWholeTiles(Kernel kernel, const Planning &planning) {
  if (planning.options.checked || !anyWithin(kernel, llvm::IsaPred<tile::MmaOp>))
    return;
  int64_t least =
      planning.tuning().dots.leastStoredElements * tile::Schedule::of(kernel).team.threads();
  SmallVector<tile::StoreOp> stores;
  kernel.walk([&](tile::StoreOp store) {
    auto mask = store.getMask().getDefiningOp<tile::ConvertOp>();
    if (mask && !tile::hasLayout(mask.getSource()) && tile::elementsOf(mask) >= least)
      stores.push_back(store);
  });
  if (stores.empty())
    return;
  StrideAnalysis strideInfo(kernel);
  for (tile::StoreOp store : stores) {
    Value formula = store.getMask().getDefiningOp()->getOperand(0);
    Access access(store.getPointer(), store.getMask(), strideInfo);
    if (!(access.vector().mask() & ~access.evenlyMaskedBits()))
      continue;
    Value isWhole = CornerTests(store, kernel, strideInfo).everywhere(formula, true);
    if (!isWhole)
      continue;
    remark(store, "skipped-mask") << "skipped wherever the mask is the same for the whole block";
    LocatedBuilder builder(store.getLoc(), store);
    auto branch = scf::IfOp::create(builder, isWhole, /*withElseRegion=*/true);
    builder.setInsertionPointToStart(branch.thenBlock());
    IRMapping copies;
    copies.map(formula, integerLike(builder, formula, 1));
    builder.clone(*store.getMask().getDefiningOp(), copies);
    builder.clone(*store, copies);
    store->moveBefore(branch.elseYield());
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
