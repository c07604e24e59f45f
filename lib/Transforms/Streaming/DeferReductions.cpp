// Lets a loop carry the parts of a total, and brings them together once, after the loop.
//
//     for i in range(n):                        for i in range(n):
//         total = total * fade + sum(x)    ->       parts = parts * fade + x
//                                               total = sum(parts)
//
// No thread then waits for another in the loop. The factor `fade` may be absent.
//
// This regroups the terms, so it is done only where that is as exact: for integers, for extremes,
// and for floats that are not negative, where nothing cancels. Which terms share a part follows
// from the block's shape alone, so the bits are the same for any alignment and grid.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Signs.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Planning/Team.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// `next = update(carried, reduce(x))`, where nothing else uses any of these.
struct Recurrence {
  BlockArgument carried;
  tile::ReduceOp reduce;
  Operation *update;
  /// The other factor, if the update is `fma(carried, fade, reduce(x))`.
  OpOperand *fade;

  bool isSum() const { return isa<arith::AddIOp, arith::AddFOp, math::FmaOp>(update); }
};

bool isAsExact(const Recurrence &found, Value initial, const Options &options) {
  if (!isa<arith::AddFOp, math::FmaOp>(found.update))
    return !tile::ReduceOp(found.reduce).hasFixedOrder() &&
           !isa<arith::MulIOp, arith::XOrIOp>(found.update);
  // Narrow floats round so early that the order of a sum shows. An infinite factor would make NaNs
  // of the parts that are zero.
  return options.fuseMultiplyAdd && tile::elementBytesOf(initial) >= sizeof(float) &&
         isNeverNegative(found.reduce->getOperand(0)) && isNeverNegative(initial) &&
         (!found.fade || isFiniteWeight(found.fade->get()));
}

std::optional<Recurrence> recurrenceOf(scf::ForOp loop, BlockArgument carried,
                                       const Options &options) {
  Value next = loop.getTiedLoopYieldedValue(carried)->get();
  Operation *update = next.getDefiningOp();
  if (!update || !next.hasOneUse() || !carried.hasOneUse() || *carried.user_begin() != update)
    return std::nullopt;
  bool fades = isa<math::FmaOp>(update);
  unsigned side = carried.use_begin()->getOperandNumber();
  if (side > 1 || (!fades && update->getNumOperands() != 2))
    return std::nullopt;
  auto reduce = update->getOperand(fades ? 2 : 1 - side).getDefiningOp<tile::ReduceOp>();
  Operation *combiner = reduce ? reduce.getSymmetricOperation() : nullptr;
  if (!combiner || !reduce->hasOneUse() || reduce->getBlock() != update->getBlock() ||
      !(fades ? isa<arith::AddFOp>(combiner) : combiner->getName() == update->getName()))
    return std::nullopt;
  Recurrence found{carried, reduce, update, fades ? &update->getOpOperand(1 - side) : nullptr};
  return isAsExact(found, loop.getTiedLoopInit(carried)->get(), options) ? std::optional(found)
                                                                         : std::nullopt;
}

bool comesFromDot(Value block) {
  llvm::SetVector<Value> sources;
  sources.insert(block);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isa_and_nonnull<tile::DotOp>(op))
      return true;
    if (op && op->hasTrait<OpTrait::Elementwise>() && !GlobalAccess::of(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

class Deferral {
public:
  Deferral(scf::ForOp loop, Recurrence recurrence)
      : loop(loop), found(recurrence), builder(found.reduce.getLoc(), found.reduce),
        axis(found.reduce.getAxis()), parts(found.reduce.getOperand(0)) {}

  /// Tensor cores give each of four lanes two columns in every eight. In a short block, the warps
  /// divide the columns too.
  void keepPartOfEachLane(int64_t mostParts) {
    if (tile::shapeOf(parts).front() >= kWarpgroupRows || tile::elementsOf(parts) > 2 * mostParts)
      foldAlongAxis(kFragmentColumns, /*anyOrder=*/true);
    combine(2, 1, /*anyOrder=*/true);
  }

  /// Combines the upper half of the last axis with the lower, until `size` elements are left.
  void foldAlongAxis(int64_t size, bool anyOrder = false) {
    combine(tile::shapeOf(parts).back() / size, size, anyOrder);
  }

  void run() {
    Type type = parts.getType();
    found.reduce.getResult(0).replaceAllUsesWith(parts);
    found.carried.setType(type);
    found.update->getResult(0).setType(type);
    builder.setInsertionPoint(found.update);
    if (found.fade)
      found.fade->set(inEveryPart(found.fade->get()));
    builder.setInsertionPoint(loop);
    OpOperand *start = loop.getTiedLoopInit(found.carried);
    Value initial = start->get();
    start->set(inEveryPart(shareOf(initial)));

    Value result = loop.getTiedLoopResult(found.carried);
    Value total = found.reduce.getResult(0);
    found.reduce->moveAfter(loop);
    builder.setInsertionPointAfter(found.reduce);
    if (isa<arith::AddIOp, arith::AddFOp>(found.update) && !tile::isAllZero(initial))
      total = builder.clone(*found.update)->getResult(0);
    result.replaceAllUsesWith(total);
    if (Operation *last = total.getDefiningOp(); last != found.reduce) {
      last->setOperands({initial, found.reduce.getResult(0)});
      total.setType(initial.getType());
    }
    result.setType(type);
    found.reduce->setOperand(0, result);
    remark(found.reduce, "deferred-reduction")
        << "each thread keeps its part of the total until the loop ends";
  }

private:
  Value reshape(Value block, ArrayRef<int64_t> shape) {
    return builder.createOrFold<tile::ReshapeOp>(
        RankedTensorType::get(shape, tile::elementTypeOf(block)), block);
  }

  /// Combines each `count` elements that lie `distance` apart along the last axis.
  void combine(int64_t count, int64_t distance, bool anyOrder) {
    if (count <= 1)
      return;
    auto shape = llvm::to_vector(tile::shapeOf(parts));
    shape.back() /= count;
    int64_t groups = tile::elementsOf(parts) / count / distance;
    Value source = reshape(parts, {groups, count, distance});
    auto inner = cast<tile::ReduceOp>(builder.clone(*found.reduce));
    inner->setOperand(0, source);
    inner.setAxis(1);
    inner.setAnyOrder(anyOrder);
    inner.getResult(0).setType(
        RankedTensorType::get({groups, distance}, tile::elementTypeOf(parts)));
    parts = reshape(inner.getResult(0), shape);
  }

  /// Repeats along the axis a value whose shape is the total's.
  Value inEveryPart(Value value) {
    if (!tile::isBlock(value))
      return splatLike(builder, value, parts);
    auto shape = llvm::to_vector(tile::shapeOf(parts));
    shape[axis] = 1;
    return builder.createOrFold<tile::BroadcastOp>(parts.getType(), reshape(value, shape));
  }

  /// What each part starts from. All get the same, so that a rotation of the axis changes nothing.
  Value shareOf(Value initial) {
    if (!found.isSum())
      return initial;
    if (!found.fade)
      return arith::ConstantOp::create(builder, builder.getZeroAttr(initial.getType()));
    double fraction = 1.0 / static_cast<double>(tile::shapeOf(parts)[axis]);
    Value factor = arith::ConstantOp::create(
        builder, builder.getFloatAttr(tile::elementTypeOf(initial), fraction));
    return builder.createOrFold<arith::MulFOp>(initial, splatLike(builder, factor, initial));
  }

  scf::ForOp loop;
  Recurrence found;
  LocatedBuilder builder;
  unsigned axis;
  Value parts;
};

/// The elements in the widest vector that any of the kernel's accesses could have.
int64_t longestVectorOf(Kernel kernel) {
  unsigned narrowest = kVectorBytes;
  kernel.walk([&](tile::LoadOp load) {
    if (tile::isBlock(load))
      narrowest = std::min(narrowest, tile::elementBytesOf(load));
  });
  return kVectorBytes / narrowest;
}

} // namespace

void deferReductions(Kernel kernel, const Planning &planning) {
  Workload workload(kernel);
  unsigned blocks = clusterSizeFor(kernel, planning);
  int64_t threads = int64_t{kWarpSize} * blocks * warpsForRows(workload, blocks, planning.options);
  const Tuning::Reductions &tuning = planning.tuning().reductions;
  int64_t mostParts = threads * (workload.hasDot ? tuning.mostPartsBesideDots : tuning.mostParts);
  int64_t longestVector = longestVectorOf(kernel);
  kernel.walk([&](scf::ForOp loop) {
    for (BlockArgument carried : loop.getRegionIterArgs()) {
      std::optional<Recurrence> found = recurrenceOf(loop, carried, planning.options);
      if (!found)
        continue;
      Value terms = found->reduce.getOperand(0);
      Shape shape = tile::shapeOf(terms);
      Deferral deferral(loop, *found);
      if (comesFromDot(terms) && found->reduce.getAxis() + 1 == shape.size() &&
          shape.back() >= kFragmentColumns)
        deferral.keepPartOfEachLane(mostParts);
      else if (shape.size() == 1 && blocks == 1)
        deferral.foldAlongAxis(threads * longestVector);
      else if (tile::elementsOf(terms) > mostParts)
        continue;
      deferral.run();
    }
  });
}

} // namespace tilewright
