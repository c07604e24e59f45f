// Turns the idiom `load(a + (rows % M)[:, None] * stride + ...)` into a masked load, where the rows
// that wrap around reach nothing but stores that mask them off.
//
//     x = load(a + (rows % M)[:, None] * K + k)        x = load(a + rows[:, None] * K + k,
//     acc = dot(x, y, acc)                       ->             rows[:, None] < M)
//     store(..., acc, rows[:, None] < M)
//
// The new load is a box, which TMA can copy. Rows that are clamped go the same way. Negative rows
// are not masked off, so they keep their remainder, behind a test of the block's first row.

#include "Utils/Polynomials.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Reach.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A remainder or a clamp among the operations behind a pointer, and how the pointer's index leads
/// to its.
struct Wrap {
  Clamp clamp;
  bool isRemainder;
  LinearMap index;
  /// From the pointer down to its user.
  SmallVector<OpOperand *> path;
};

void findWraps(OpOperand &use, Wrap wrap, SmallVectorImpl<Wrap> &found, unsigned &budget) {
  Operation *op = use.get().getDefiningOp();
  if (!tile::isBlock(use.get()) || isa<tile::WrapNegativeOp>(op) || budget == 0)
    return;
  --budget;
  wrap.path.push_back(&use);
  // Up to its divisor, a remainder is a clamp too.
  std::optional<Clamp> clamp =
      isa<arith::RemSIOp>(op) ? Clamp{op->getOperand(0), op->getOperand(1), false} : Clamp::of(op);
  if (clamp) {
    wrap.clamp = *clamp;
    wrap.isRemainder = isa<arith::RemSIOp>(op);
    found.push_back(std::move(wrap));
    return;
  }
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
    wrap.index = wrap.index.then(*sourceIndex);
  for (OpOperand &operand : op->getOpOperands())
    findWraps(operand, wrap, found, budget);
}

/// The axis of the load that runs through the wrap's indices.
std::optional<unsigned> axisOf(Wrap &wrap, tile::LoadOp load, int64_t size) {
  Shape shape = tile::shapeOf(load);
  for (unsigned axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == size && wrap.index == dropBits(indexBits(shape), ~axisMask(shape, axis)))
      return axis;
  return std::nullopt;
}

Value unwrappedIndex(const Wrap &wrap, const Edge &edge, const StrideAnalysis &strideInfo,
                     AffineAnalysis &affine) {
  Value index = wrap.clamp.index;
  if (!wrap.isRemainder || strideInfo.of(index).isNonNegative())
    return index;
  // Beside the remainder, which is outside the loop.
  Operation *remainder = wrap.path.back()->get().getDefiningOp();
  LocatedBuilder builder(remainder->getLoc(), remainder);
  Value first = evaluate(builder, edge.first, affine);
  if (Type type = tile::elementTypeOf(index); type != first.getType())
    first = builder.createOrFold<arith::TruncIOp>(type, first);
  return tile::WrapNegativeOp::create(builder, index, wrap.clamp.bound, first);
}

void replaceByMask(Wrap &wrap, Value index, tile::LoadOp load, unsigned axis) {
  LocatedBuilder builder(load.getLoc(), load);
  Value pointer = index;
  for (OpOperand *use : llvm::reverse(llvm::drop_begin(wrap.path))) {
    Operation *copy = builder.clone(*use->getOwner());
    copy->setOperand(use->getOperandNumber(), pointer);
    pointer = copy->getResult(0);
  }
  load.getPointerMutable().assign(pointer);

  SmallVector<int64_t> line(tile::shapeOf(load).size(), 1);
  line[axis] = tile::shapeOf(load)[axis];
  Value inside = arith::CmpIOp::create(
      builder, wrap.clamp.isInclusive ? arith::CmpIPredicate::sle : arith::CmpIPredicate::slt,
      wrap.clamp.index, wrap.clamp.bound);
  inside =
      tile::ReshapeOp::create(builder, RankedTensorType::get(line, builder.getI1Type()), inside);
  inside = tile::BroadcastOp::create(builder, load.getMask().getType(), inside);
  load.getMaskMutable().assign(arith::AndIOp::create(builder, load.getMask(), inside));
}

/// Drops one wrap, if there is one that may go.
bool dropOne(tile::LoadOp load, const StrideAnalysis &strideInfo, AffineAnalysis &affine) {
  constexpr unsigned kMaxSearch = 256;
  unsigned budget = kMaxSearch;
  SmallVector<Wrap> wraps;
  findWraps(load.getPointerMutable(), {{}, false, LinearMap::identity(tile::indexBitsOf(load))},
            wraps, budget);
  for (Wrap &wrap : wraps) {
    std::optional<Edge> edge = affine.edgeOf(wrap.clamp);
    std::optional<unsigned> axis = edge ? axisOf(wrap, load, edge->size) : std::nullopt;
    if (edge && axis && reachesNoResult(load, *axis, *edge, affine)) {
      replaceByMask(wrap, unwrappedIndex(wrap, *edge, strideInfo, affine), load, *axis);
      return true;
    }
  }
  return false;
}

} // namespace

void dropWrapAround(Kernel kernel, const Planning &) {
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  FormulaAnalysis formulas;
  kernel.walk([&](tile::LoadOp load) {
    Operation *loop = loopAround(load);
    bool isBesideDots = tile::isBlock(load) && loop && hasOwnDot(loop);
    if ((tile::shapeOf(load).size() < 2 && !isBesideDots) || load.getIsVolatile() ||
        !formulas.contains(load.getPointer()))
      return;
    while (dropOne(load, strideInfo, affine))
      remark(load, "dropped-wrap-around")
          << "rows that wrap around reach no result, so they are masked off instead";
  });
}

} // namespace tilewright
