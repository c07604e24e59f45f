#include "tilewright/Analysis/Memory/Reach.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The axis of a rearranged block that is just the source's `axis`.
std::optional<unsigned> axisAfter(Operation *op, unsigned axis) {
  Shape source = tile::shapeOf(op->getOperand(0));
  Shape result = tile::shapeOf(op->getResult(0));
  LinearMap position = cast<tile::RearrangingOp>(op).getSourceIndexMap().then(
      dropBits(indexBits(source), ~axisMask(source, axis)));
  for (unsigned each = 0; each < result.size(); ++each)
    if (result[each] == source[axis] &&
        position == dropBits(indexBits(result), ~axisMask(result, each)))
      return each;
  return std::nullopt;
}

/// Follows the positions along one axis of a loaded block through the kernel.
class Reach {
public:
  Reach(const Edge &edge, AffineAnalysis &affine)
      : edge(edge), limit(edge.limit - edge.first), affine(affine) {}

  /// Whether the positions from `limit` on can change nothing that the kernel stores.
  bool isContained(Value loaded, unsigned axis) {
    reached.insert({loaded, axis});
    for (size_t next = 0; next < reached.size(); ++next) {
      auto [value, along] = reached[next];
      if (!llvm::all_of(value.getUses(), [&](OpOperand &use) { return follow(use, along); }))
        return false;
    }
    return true;
  }

private:
  bool follow(OpOperand &use, unsigned axis) {
    Operation *op = use.getOwner();
    Operation *owner = op->hasTrait<OpTrait::IsTerminator>() ? op->getParentOp() : op;
    for (Junction &junction : junctionsOf(owner))
      if (llvm::is_contained(junction.sources, &use))
        return isFixedIn(owner) && reach(junction.targets, axis);
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op))
      return access->writes && op->use_empty() && access->mask && use.get() != access->mask &&
             masksOff(access->mask, axis);
    if (auto transpose = dyn_cast<tile::TransposeOp>(op))
      return reach(op->getResults(), llvm::find(transpose.getOrder(), static_cast<int32_t>(axis)) -
                                         transpose.getOrder().begin());
    if (isa<tile::ReshapeOp, tile::BroadcastOp>(op)) {
      std::optional<unsigned> next = axisAfter(op, axis);
      return next && reach(op->getResults(), *next);
    }
    if (isa<tile::DotOp>(op)) {
      unsigned axisOfK = tile::shapeOf(use.get()).size() - 1 - use.getOperandNumber();
      return (use.getOperandNumber() == 2 || axis != axisOfK) && reach(op->getResults(), axis);
    }
    return op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op) &&
           op->getNumRegions() == 0 && reach(op->getResults(), axis);
  }

  /// The mask may wrap only where the load's own index or limit does.
  bool masksOff(Value mask, unsigned axis) {
    auto isOwn = [&](const Span &span) {
      return llvm::is_contained({edge.first, edge.limit}, span.first) ||
             llvm::is_contained(edge.spans, span);
    };
    return llvm::any_of(affine.maskFormOf(mask).bounds, [&](const Bound &bound) {
      return bound.isLike({axis, true, limit}) && llvm::all_of(bound.spans, isOwn);
    });
  }

  /// A value that outlives an iteration must not meet the limit of another.
  bool isFixedIn(Operation *scope) const {
    return limit == limit.termsOver([&](unsigned number) {
      return !scope->isAncestor(affine.unknown(number).getParentRegion()->getParentOp());
    });
  }

  bool reach(ValueRange values, unsigned axis) {
    for (Value value : values)
      reached.insert({value, axis});
    return true;
  }

  const Edge &edge;
  Polynomial limit;
  AffineAnalysis &affine;
  llvm::SetVector<std::pair<Value, unsigned>> reached;
};

} // namespace

bool reachesNoResult(Value block, unsigned axis, const Edge &edge, AffineAnalysis &affine) {
  return Reach(edge, affine).isContained(block, axis);
}

} // namespace tilewright
