// Keeps in registers a row that several loops pass over, if the launch says that it fits one block.
//
//     for i in range(0, n, N): total += load(x + i + col)          row = load(x + col)
//     for i in range(0, n, N): store(y + i + col,           ->     total += row
//                                    load(x + i + col) / total)    store(y + col, row / total)
//
// Rounding is settled by now, so no product is fused that the loops kept apart.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Returns whether there were any.
bool flattenShortLoops(Kernel kernel, const Facts &facts) {
  if (llvm::none_of(facts.arguments, [](const ArgumentFacts &each) { return each.least; }))
    return false;
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    std::optional<ShortLoop> found = ShortLoop::of(loop, affine);
    if (unsigned most = found ? facts.arguments[found->argument].most : 0;
        most && most <= found->most)
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    LocatedBuilder builder(loop.getLoc(), loop);
    loop.setUpperBound(integerLike(builder, loop.getUpperBound(), 1));
  }
  return !loops.empty();
}

/// The earlier load of its block that gives the same elements, or null.
tile::LoadOp twinOf(tile::LoadOp load, AliasAnalysis &aliases) {
  tile::LoadOp twin;
  for (auto other : llvm::map_range(load.getPointer().getUsers(), llvm::DynCastTo<tile::LoadOp>))
    if (other && other->getBlock() == load->getBlock() && other->isBeforeInBlock(load) &&
        other.getPointer() == load.getPointer() && other.getMask() == load.getMask() &&
        (!twin || twin->isBeforeInBlock(other)))
      twin = other;
  if (!twin)
    return {};
  for (Operation *op = twin; op != load->getNextNode(); op = op->getNextNode())
    if (isa<tile::BarrierOp>(op) || aliases.mayChangeIn(op, load.getPointer()))
      return {};
  return twin;
}

} // namespace

void keepRows(Kernel kernel, const Planning &planning) {
  if (!flattenShortLoops(kernel, planning.facts))
    return;
  simplify(kernel, planning);

  AliasAnalysis aliases(kernel);
  SmallVector<std::pair<tile::LoadOp, tile::LoadOp>> repeats;
  kernel.walk([&](tile::LoadOp load) {
    if (tile::LoadOp twin = tile::isBlock(load) ? twinOf(load, aliases) : tile::LoadOp())
      repeats.emplace_back(load, twin);
  });
  for (auto [load, twin] : llvm::reverse(repeats)) {
    LocatedBuilder builder(load.getLoc(), load);
    Value kept = twin;
    if (load.getOther() != twin.getOther())
      kept = arith::SelectOp::create(builder, load.getMask(), twin, load.getOther());
    load.replaceAllUsesWith(kept);
    load.erase();
  }
  remark(kernel, "kept-row") << "the row fits in one block, so its loops are gone"
                             << (repeats.empty() ? "" : " and it is loaded only once");
  simplify(kernel, planning);
}

} // namespace tilewright
