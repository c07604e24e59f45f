// In a kernel with dots, works on blocks of three axes or more without those of size one, so that a
// batch of one is a matrix.
//
//     z = x + y : 1x64x64    ->    z = reshape(reshape(x) + reshape(y) : 64x64)
//
// `simplify` then cancels the reshapes between such operations.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

using Axes = SmallVector<int32_t>;

/// The axes that stay: two at least, and among them `needed`.
Axes keptAxesOf(Value block, ArrayRef<int32_t> needed = {}) {
  Shape shape = tile::shapeOf(block);
  Axes kept;
  size_t left = shape.size();
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size == 1 && left > 2 && !llvm::is_contained(needed, axis))
      --left;
    else
      kept.push_back(static_cast<int32_t>(axis));
  }
  return kept;
}

SmallVector<int64_t> sizesAlong(Value block, const Axes &axes) {
  return llvm::map_to_vector(axes, [&](int32_t axis) { return tile::shapeOf(block)[axis]; });
}

int32_t placeOf(int32_t axis, const Axes &kept) {
  return static_cast<int32_t>(llvm::find(kept, axis) - kept.begin());
}

void squeezeUse(OpOperand &use, const Axes &kept) {
  LocatedBuilder builder(use.getOwner()->getLoc(), use.getOwner());
  use.set(tile::ReshapeOp::create(
      builder, RankedTensorType::get(sizesAlong(use.get(), kept), tile::elementTypeOf(use.get())),
      use.get()));
}

void squeezeValue(Value value, const Axes &kept) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  auto asBefore = tile::ReshapeOp::create(builder, value.getLoc(), value.getType(), value);
  value.replaceAllUsesExcept(asBefore, asBefore);
  value.setType(RankedTensorType::get(sizesAlong(value, kept), tile::elementTypeOf(value)));
}

bool squeezeJunctions(Operation *op) {
  bool changed = false;
  for (Junction &junction : junctionsOf(op)) {
    Axes kept = keptAxesOf(junction.targets.front());
    if (kept.size() == tile::shapeOf(junction.targets.front()).size())
      continue;
    for (OpOperand *source : junction.sources)
      squeezeUse(*source, kept);
    for (Value target : junction.targets)
      squeezeValue(target, kept);
    changed = true;
  }
  return changed;
}

bool squeeze(Operation *op) {
  bool isByElement = op->hasTrait<OpTrait::Elementwise>() && !isa<tile::PromiseOp>(op);
  if (op->getNumOperands() == 0 ||
      !(isByElement ||
        isa<tile::StoreOp, tile::BroadcastOp, tile::TransposeOp, tile::DotOp, tile::ReduceOp>(op)))
    return squeezeJunctions(op);

  Value model = isa<tile::BroadcastOp>(op) ? op->getResult(0) : op->getOperand(0);
  auto rank = static_cast<int32_t>(tile::shapeOf(model).size());
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  Axes needed = isa<tile::DotOp>(op) ? Axes{rank - 2, rank - 1} : Axes();
  if (reduce)
    needed.push_back(static_cast<int32_t>(reduce.getAxis()));
  Axes kept = keptAxesOf(model, needed);
  if (std::cmp_equal(kept.size(), rank))
    return false;

  Axes keptInResult = kept;
  if (auto transpose = dyn_cast<tile::TransposeOp>(op)) {
    Axes order;
    keptInResult.clear();
    for (auto [axis, source] : llvm::enumerate(transpose.getOrder())) {
      if (llvm::is_contained(kept, source)) {
        order.push_back(placeOf(source, kept));
        keptInResult.push_back(static_cast<int32_t>(axis));
      }
    }
    transpose.setOrder(order);
  } else if (reduce) {
    reduce.setAxis(placeOf(needed.front(), kept));
    llvm::erase(keptInResult, needed.front());
    for (int32_t &axis : keptInResult)
      axis -= axis > needed.front();
  }
  for (OpOperand &use : op->getOpOperands())
    squeezeUse(use, kept);
  for (Value result : op->getResults())
    squeezeValue(result, keptInResult);
  return true;
}

} // namespace

void dropUnitAxes(Kernel kernel, const Planning &planning) {
  if (!anyWithin(kernel, llvm::IsaPred<tile::DotOp>))
    return;
  SmallVector<Operation *> operations;
  kernel.walk([&](Operation *op) { operations.push_back(op); });
  bool changed = false;
  for (Operation *op : operations)
    changed |= squeeze(op);
  if (changed)
    simplify(kernel, planning);
}

} // namespace tilewright
