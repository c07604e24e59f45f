// Where whole operands do not fit in shared memory, takes a dot along K in parts, each of which
// passes through it in turn. The terms are added in the same order.
//
//     mma(to_shared(a), to_shared(b), c)    ->    c = mma(to_shared(a[:, :k]), to_shared(b[:k]), c)
//                                                 mma(to_shared(a[:, k:]), to_shared(b[k:]), c)

#include "Utils/Build.h"
#include "tilewright/Dialect/RealSizes.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Layout/TileSwizzle.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// An operand's parts, in registers.
class Parts {
public:
  Parts(LocatedBuilder &builder, Value operand, unsigned axisOfK, unsigned count) {
    Value block = operand;
    if (!tile::isBlock(operand)) {
      auto view = operand.getDefiningOp<tile::ViewOp>();
      auto staged = (view ? view.getSource() : operand).getDefiningOp<tile::ToSharedOp>();
      block = view ? transposed(builder, staged.getSource()) : staged.getSource();
      innerAxis = tile::swizzleOf(cast<tile::SharedType>(operand.getType())).innerAxis;
    }
    for (blocks = {block}; blocks.size() < count;)
      for (Value whole : std::exchange(blocks, {})) {
        auto [lower, upper] = halvesAlong(builder, whole, axisOfK);
        blocks.append({lower, upper});
      }
  }

  Value operand(LocatedBuilder &builder, unsigned number) const {
    Value block = blocks[number];
    return innerAxis ? tile::ToSharedOp::create(builder, tileTypeFor(block, *innerAxis), block)
                     : block;
  }

private:
  SmallVector<Value> blocks;
  /// If it goes through shared memory.
  std::optional<unsigned> innerAxis;
};

void split(tile::MmaOp mma, unsigned most) {
  Shape shape = tile::shapeOf(mma.getA());
  int64_t depth =
      std::max<int64_t>(shape.back() / most, kFragmentBytesOfK / tile::elementBytesOf(mma.getA()));
  if (mma.getUnit() == tile::Unit::Warpgroup || tile::isBlock(mma.getB()) || depth >= shape.back())
    return;
  LocatedBuilder builder(mma.getLoc(), mma);
  unsigned count = shape.back() / depth;
  Parts a(builder, mma.getA(), shape.size() - 1, count);
  Parts b(builder, mma.getB(), shape.size() - 2, count);
  auto real = mma->getAttrOfType<IntegerAttr>(tile::kRealK);
  Value total = mma.getAccumulator();
  for (int64_t number = 0, left = real ? real.getInt() : shape.back(); left > 0;
       ++number, left -= depth) {
    SmallVector<Value> operands = {a.operand(builder, number), b.operand(builder, number), total};
    Operation *part = builder.clone(*mma);
    part->setOperands(operands);
    if (real)
      part->setAttr(tile::kRealK, IntegerAttr::get(real.getType(), std::min(left, depth)));
    total = part->getResult(0);
  }
  remark(mma, "staged-in-parts") << "its operands pass through shared memory in " << count
                                 << " parts, as they do not fit whole";
  mma.replaceAllUsesWith(total);
  mma.erase();
}

} // namespace

void stageInParts(Kernel kernel, const Planning &planning) {
  if (planning.budget.operandParts == 1)
    return;
  kernel.walk([&](tile::MmaOp mma) { split(mma, planning.budget.operandParts); });
  eraseDeadCode(kernel);
}

} // namespace tilewright
