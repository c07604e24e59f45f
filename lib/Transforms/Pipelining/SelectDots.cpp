// Turns each `dot` into an `mma`: chooses the unit that runs it and the accumulator's layout, and
// stages in shared memory the operands that come from memory or that the unit wants there.
//
//     dot(load(a), transpose(load(b)), c)  ->  mma(stage(load(a)), view(stage(load(b))), c)
//
// `wgmma` takes only its first operand from registers. If the second has to pass through them, as
// quantised weights do, the two trade places: `a b` is the transpose of `b' a'`.
//
// A loop's `total += dot(a, b) * scales` becomes one `wgmma` with factors, which can add each
// product up while the next is under way.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A dot's operand, seen from before its transposition.
struct Operand {
  Operand(Value value, bool isFirst, const StrideAnalysis &strideInfo) : source(value) {
    unsigned rank = tile::shapeOf(value).size();
    axisOfK = isFirst ? rank - 1 : rank - 2;
    transpose = value.getDefiningOp<tile::TransposeOp>();
    if (transpose && rank == 3 && transpose.getOrder().front() != 0)
      transpose = {};
    if (transpose) {
      source = transpose.getSource();
      axisOfK = transpose.getOrder()[axisOfK];
    }
    innerAxis = naturalInnerAxis(source, strideInfo);
  }

  bool isLoaded() const { return source.getDefiningOp<tile::LoadOp>(); }
  /// `wgmma` transposes only 16-bit operands.
  bool suitsWarpgroup() const { return innerAxis == axisOfK || tile::elementBytesOf(source) == 2; }

  Value source;
  tile::TransposeOp transpose;
  unsigned axisOfK;
  unsigned innerAxis;
};

/// What a loop does to a product on its way into a total.
struct Scaling {
  static std::optional<Scaling> of(tile::DotOp dot) {
    Scaling scaling;
    Value product = dot;
    while (!isa_and_nonnull<math::FmaOp>(product.getDefiningOp())) {
      if (!product.hasOneUse())
        return std::nullopt;
      OpOperand &use = *product.use_begin();
      Operation *user = use.getOwner();
      if (!isa<arith::MulFOp, math::FmaOp>(user) || use.getOperandNumber() > 1 ||
          user->getBlock() != dot->getBlock())
        return std::nullopt;
      Value factor = user->getOperand(1 - use.getOperandNumber());
      if (!isa_and_nonnull<tile::BroadcastOp, tile::SplatOp>(factor.getDefiningOp()))
        return std::nullopt;
      scaling.factors.push_back(factor);
      product = user->getResult(0);
    }
    scaling.sum = product.getDefiningOp<math::FmaOp>();
    bool isTotal = isa<BlockArgument>(scaling.sum.getC()) &&
                   llvm::all_of(product.getUsers(), llvm::IsaPred<scf::YieldOp>);
    return isTotal && tile::isAllZero(dot.getAccumulator()) ? std::optional(scaling) : std::nullopt;
  }

  SmallVector<Value> factors;
  math::FmaOp sum;
};

class Selector {
public:
  Selector(Kernel kernel, const Planning &planning)
      : gpu(planning.options.gpu), budget(planning.budget),
        fusesMultiplyAdd(planning.options.fuseMultiplyAdd),
        warps(tile::Schedule::of(kernel).team.warps), strideInfo(kernel) {
    // A reduction of something else, such as a row of scales, is no concern of a dot's.
    unsigned crossings = 0;
    kernel.walk([&](Operation *op) {
      if (isa<tile::DotOp>(op) || (isa<tile::ReduceOp>(op) &&
                                   llvm::any_of(Slice(kernel).add(op->getOperands()).operations(),
                                                llvm::IsaPred<tile::DotOp>)))
        ++crossings;
    });
    wholeRows = crossings > 1;
  }

  void select(tile::DotOp dot) {
    if (gainsFromTransposing(dot))
      dot = withOperandsSwapped(dot);
    LocatedBuilder builder(dot.getLoc(), dot);
    Operand a(dot.getA(), true, strideInfo);
    Operand b(dot.getB(), false, strideInfo);
    Shape result = tile::shapeOf(dot.getResult());
    auto [unit, description] = unitFor(dot, result[result.size() - 2], result.back());
    if (unit == tile::Unit::Warpgroup && tile::elementTypeOf(b.source).isF32() && b.isLoaded() &&
        !b.suitsWarpgroup()) {
      unit = tile::Unit::Warp;
      description = "mma.sync, as wgmma needs a tf32 operand that is contiguous along K";
    }
    remark(dot, "dot") << "dot: " << description;

    if (fusesMultiplyAdd && needsPromotion(dot, unit))
      fuseScaledAccumulator(dot);
    bool promotes = needsPromotion(dot, unit);
    std::optional<Scaling> scaling =
        unit == tile::Unit::Warpgroup && !promotes ? Scaling::of(dot) : std::nullopt;
    if (scaling)
      builder.setInsertionPoint(scaling->sum);
    Layout layout = accumulatorFor(dot, unit);
    Value first = dot.getA();
    Value second = dot.getB();
    if (unit == tile::Unit::Warpgroup) {
      // Registers suit a first operand that was just computed in them, and one that needs turning.
      // Between dots, though, warpgroups that divide the columns would each need the other's part.
      bool dividesColumns = layout.warps.reach() & axisMask(result, result.size() - 1);
      bool isFresh = !a.isLoaded() && a.source.getParentBlock() == dot->getBlock() &&
                     !(wholeRows && (a.transpose || dividesColumns));
      if (!a.isLoaded() || loopAround(a.source.getDefiningOp()) != loopAround(dot))
        transposeForWarpgroup(a);
      transposeForWarpgroup(b);
      if (!isFresh && a.suitsWarpgroup())
        first = toShared(builder, a);
      second = toShared(builder, b);
    } else {
      if (isFloat8(first) && !takesFloat8(dot, unit)) {
        a = Operand(first = toHalf(builder, first), true, strideInfo);
        b = Operand(second = toHalf(builder, second), false, strideInfo);
      }
      bool mayStage = tile::bytesOf(a.source) > budget.mostHeldBytes ||
                      a.source.getParentBlock() == dot->getBlock();
      if (unit == tile::Unit::Fma || (a.isLoaded() && mayStage))
        first = toShared(builder, a);
      if (unit == tile::Unit::Fma || b.isLoaded() || crowdsRegisters(dot, b, layout))
        second = toShared(builder, b);
    }
    IntegerAttr terms = promotes ? dot.getImpreciseTermsAttr() : nullptr;
    if (scaling)
      terms = builder.getI32IntegerAttr(static_cast<int32_t>(tile::shapeOf(first).back()));
    auto mma = tile::MmaOp::create(builder, first, second,
                                   scaling ? scaling->sum.getC() : Value(dot.getAccumulator()),
                                   scaling ? ValueRange(scaling->factors) : ValueRange(), unit,
                                   tile::LayoutAttr::get(dot.getContext(), layout), terms);
    mma->setDiscardableAttrs(dot->getDiscardableAttrDictionary());
    (scaling ? Value(scaling->sum) : Value(dot)).replaceAllUsesWith(mma.getResult());
    // What led to the sum goes with the rest of the dead code.
    if (!scaling)
      dot.erase();
  }

private:
  /// A dot whose result goes into other dots or reductions keeps its rows together instead.
  bool gainsFromTransposing(tile::DotOp dot) const {
    Shape result = tile::shapeOf(dot.getResult());
    if (result.size() != 2 || result[0] < kWarpgroupRows)
      return false;
    Operand a(dot.getA(), true, strideInfo);
    Operand b(dot.getB(), false, strideInfo);
    bool needsRegisters =
        b.isLoaded() ? !b.suitsWarpgroup() : b.source.getParentBlock() == dot->getBlock();
    if (!needsRegisters || !a.isLoaded() || !a.suitsWarpgroup() ||
        unitFor(dot, result[1], result[0]).first != tile::Unit::Warpgroup)
      return false;
    if (wholeRows)
      remark(dot, "no-transposed-dot")
          << "its second operand goes through shared memory, as its result meets another dot or a "
             "reduction. Swap the operands, and transpose them";
    return !wholeRows;
  }

  /// In a chain, the warps divide the rows, so that each would compute and hold most of the second
  /// operand. One that is only widened is still cheaper that way.
  bool crowdsRegisters(tile::DotOp dot, Operand b, const Layout &accumulator) const {
    auto cast = b.source.getDefiningOp<tile::CastFloatOp>();
    if (!wholeRows || !loopAround(dot) || b.source.getParentBlock() != dot->getBlock() ||
        tile::bytesOf(b.source) <= budget.mostHeldBytes ||
        (cast && cast.getSource().getDefiningOp<tile::LoadOp>()))
      return false;
    unsigned bytes = tile::elementBytesOf(b.source);
    Layout held = operandB(accumulator, tile::shapeOf(dot), tile::shapeOf(dot.getB()), bytes);
    return held.warps.ignoredBits() &&
           held.numRegisters() * bytes >= gpu.tuning().dots.leastStagedBytesPerThread;
  }

  static tile::DotOp withOperandsSwapped(tile::DotOp dot) {
    LocatedBuilder builder(dot.getLoc(), dot);
    auto transpose = [&](Value matrix) { return transposed(builder, matrix); };
    auto swapped = tile::DotOp::create(builder, transpose(dot.getB()), transpose(dot.getA()),
                                       transpose(dot.getAccumulator()), dot.getPrecision(),
                                       dot.getImpreciseTermsAttr());
    remark(dot, "transposed-dot")
        << "dot: transposed, so that its second operand can come from registers";
    dot.replaceAllUsesWith(transpose(swapped));
    dot.erase();
    return swapped;
  }

  /// Only `wgmma` would keep a sum in too few bits from one instruction to the next.
  static bool needsPromotion(tile::DotOp dot, tile::Unit unit) {
    std::optional<uint32_t> terms = dot.getImpreciseTerms();
    return terms && unit == tile::Unit::Warpgroup &&
           (*terms < tile::shapeOf(dot.getA()).back() || !tile::isAllZero(dot.getAccumulator()));
  }

  /// One partial sum is added outside the tensor cores anyway, and that can also scale what it is
  /// added to, as attention does: `dot(a, b, x * y)` becomes `fma(x, y, dot(a, b))`.
  static void fuseScaledAccumulator(tile::DotOp dot) {
    auto scaled = dot.getAccumulator().getDefiningOp<arith::MulFOp>();
    if (!scaled || !scaled->hasOneUse() ||
        dot.getImpreciseTerms() < tile::shapeOf(dot.getA()).back())
      return;
    LocatedBuilder builder(dot.getLoc(), dot);
    dot.getAccumulatorMutable().assign(floatLike(builder, scaled, 0));
    builder.setInsertionPointAfter(dot);
    auto sum = math::FmaOp::create(builder, scaled.getLhs(), scaled.getRhs(), dot);
    dot.getResult().replaceAllUsesExcept(sum, sum);
  }

  static bool isFloat8(Value value) {
    return isa<FloatType>(tile::elementTypeOf(value)) && tile::elementBytesOf(value) == 1;
  }

  /// Without an instruction for them, bytes are still best widened after `ldmatrix` has read them.
  /// That takes K in another order, so strides, which change with the batch, must have no say.
  bool takesFloat8(tile::DotOp dot, tile::Unit unit) const {
    return unit == tile::Unit::Warp && gpu.has(Feature::Mma) &&
           tile::shapeOf(dot.getA()).back() >= kFragmentBytesOfK;
  }

  static Value toHalf(LocatedBuilder &builder, Value value) {
    return tile::CastFloatOp::create(
        builder, tile::withElementType(value.getType(), builder.getF16Type()), value);
  }

  static void transposeForWarpgroup(Operand &operand) {
    if (!operand.suitsWarpgroup())
      operand.innerAxis = operand.axisOfK;
  }

  std::pair<tile::Unit, StringRef> unitFor(tile::DotOp dot, int64_t rows, int64_t columns) const {
    using enum tile::Unit;
    Type element = tile::elementTypeOf(dot.getA());
    if (!gpu.has(Feature::ShallowMma))
      return {Fma, "FMA, as tensor cores are used from sm_75 on"};
    if (!gpu.has(Feature::Mma) && (element.isBF16() || element.isF32()))
      return {Fma, "FMA, as tensor cores take this type from sm_80 on"};
    if (element.isF64() || (element.isF32() && dot.getPrecision() == tile::Precision::Ieee))
      return {Fma, "FMA, for the full precision"};
    if (tile::shapeOf(dot.getA()).back() * tile::elementBytesOf(element) < kFragmentBytesOfK)
      return {Fma, "FMA, as tensor cores need rows of 32 bytes"};
    if (!gpu.has(Feature::WarpgroupMma))
      return {Warp, "mma.sync"};
    if (rows < kWarpgroupRows || columns < 2 * kFragmentColumns)
      return {Warp, "mma.sync, as wgmma needs 64 rows and 16 columns"};
    if (warps < kWarpsPerGroup)
      return {Warp, "mma.sync, as wgmma needs 4 warps"};
    return {Warpgroup, "wgmma"};
  }

  Layout accumulatorFor(tile::DotOp dot, tile::Unit unit) const {
    Shape result = tile::shapeOf(dot.getResult());
    if (unit == tile::Unit::Fma)
      return patchAccumulator(result, warps);
    return unit == tile::Unit::Warp ? warpAccumulator(result, warps, wholeRows)
                                    : warpgroupAccumulator(result, warps);
  }

  static Value toShared(LocatedBuilder &builder, const Operand &operand) {
    tile::SharedType type = tileTypeFor(operand.source, operand.innerAxis);
    Value shared = tile::ToSharedOp::create(builder, type, operand.source);
    tile::TransposeOp transpose = operand.transpose;
    if (!transpose)
      return shared;
    LinearMap offsets =
        transposeMap(tile::shapeOf(shared), transpose.getOrder()).then(type.getOffsets());
    return tile::ViewOp::create(
        builder, tile::SharedType::get(builder.getContext(), transpose.getType(), offsets), shared);
  }

  const Gpu &gpu;
  Budget budget;
  bool fusesMultiplyAdd;
  unsigned warps;
  StrideAnalysis strideInfo;
  bool wholeRows;
};

} // namespace

void selectDots(Kernel kernel, const Planning &planning) {
  SmallVector<tile::DotOp> dots;
  kernel.walk([&](tile::DotOp dot) { dots.push_back(dot); });
  if (dots.empty())
    return;
  Selector selector(kernel, planning);
  for (tile::DotOp dot : dots)
    selector.select(dot);
  simplify(kernel, planning);
}

} // namespace tilewright
