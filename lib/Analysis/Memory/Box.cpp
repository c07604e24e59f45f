#include "tilewright/Analysis/Memory/Box.h"

#include "tilewright/Analysis/Slice.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Fewer rows would start a panel in the middle of the swizzle's period.
constexpr int64_t kMinRows = 8;

/// `known` gives the terms that may go into a tensor map.
std::optional<Box::Axis> findAxis(const MaskForm &mask, unsigned axis, int64_t size,
                                  function_ref<Polynomial(const Polynomial &)> known) {
  std::optional<Polynomial> upper;
  std::optional<Polynomial> lower;
  std::optional<Polynomial> end;
  for (const Bound &bound : mask.bounds) {
    std::optional<Polynomial> &limit = bound.isUpper ? upper : lower;
    if (bound.axis != axis)
      continue;
    if (limit)
      return std::nullopt;
    limit = bound.limit;
    end = bound.end;
  }
  if (!upper)
    return lower ? std::nullopt : std::optional(Box::Axis{Polynomial(), Polynomial(size)});

  // `position < upper` is `start + position < extent`.
  Polynomial extent = lower ? *upper - *lower : known(*upper);
  // A start that falls, as in a loop that counts down, is likely to stay above zero only if it is
  // the user's own index.
  if (!lower && (extent - *upper).hasNegativeTerm())
    extent = end.value_or(Polynomial());
  if (known(extent) != extent || extent.asConstant().value_or(1) <= 0)
    return std::nullopt;
  return Box::Axis{extent - *upper, extent, lower.has_value()};
}

/// The bounds on `axis`, unless a lower one seems meant to mask rows off, which sliding cannot do.
SmallVector<Bound, 0> findSlidingBounds(const MaskForm &mask, unsigned axis) {
  SmallVector<Bound, 0> bounds;
  for (const Bound &bound : mask.bounds) {
    if (bound.axis != axis)
      continue;
    if (!bound.isUpper && (bound.limit * -1).hasNegativeTerm())
      return {};
    bounds.push_back(bound);
  }
  return bounds;
}

bool isPointerArgument(Value value) {
  while (auto promise = value.getDefiningOp<tile::PromiseOp>())
    value = promise->getOperand(0);
  return isa<BlockArgument>(value) && isa<tile::PointerType>(value.getType()) &&
         isa<func::FuncOp>(value.getParentBlock()->getParentOp());
}

/// The unknowns that are terms of the address by themselves, as its pointer is.
SmallVector<unsigned> plainTermsOf(const Polynomial &address) {
  SmallVector<unsigned> numbers;
  for (const auto &[factors, coefficient] : address.terms())
    if (factors.size() == 1 && coefficient == 1)
      numbers.push_back(factors[0]);
  return numbers;
}

std::optional<Polynomial> findPointerArgument(const Polynomial &address, AffineAnalysis &affine) {
  for (unsigned number : plainTermsOf(address))
    if (isPointerArgument(affine.unknown(number)))
      return Polynomial::unknown(number);
  return std::nullopt;
}

/// An argument from which the address's pointer was loaded.
std::optional<Polynomial> findTable(const Polynomial &address, AffineAnalysis &affine) {
  for (unsigned number : plainTermsOf(address)) {
    Value term = affine.unknown(number);
    Slice slice(term.getParentRegion()->getParentOfType<func::FuncOp>(), isPointerArgument);
    for (Value table : llvm::make_filter_range(slice.add(term).given(), isPointerArgument))
      if (std::optional<AffineForm> form = affine.formOf(table))
        return form->first;
  }
  return std::nullopt;
}

} // namespace

std::variant<Box, std::string> findBox(Value pointer, Value mask, bool isStore,
                                       AffineAnalysis &affine, Operation *loop) {
  auto atLaunch = [&](const Polynomial &terms) { return affine.knownAtLaunch(terms); };
  auto beforeLoop = [&](const Polynomial &terms) {
    return loop ? knownBefore(loop, terms, affine) : atLaunch(terms);
  };
  Shape shape = tile::shapeOf(pointer);
  int64_t bytes = tile::pointeeBytesOf(pointer);
  if (shape.size() != 2)
    return "the block is no matrix";
  std::optional<AffineForm> address =
      isStore ? affine.formOf(pointer) : affine.formWithinEdges(pointer);
  std::array<std::optional<Polynomial>, 2> strides;
  if (address)
    strides = {address->strideAlong(shape, 0), address->strideAlong(shape, 1)};
  if (!address || !strides[0] || !strides[1])
    return "the addresses are not base + row * stride + column";

  for (const Edge &edge : address->edges)
    if (!affine.isKnownAtLaunch(edge.limit) ||
        std::cmp_less(affine.divisorOf(edge.first, Trust::Promises), edge.size) ||
        edge.limit.asConstant().value_or(0) % edge.size != 0)
      return "an index may be clamped in the middle of a block";

  unsigned innerAxis = strides[1] == Polynomial(bytes) ? 1 : 0;
  unsigned outerAxis = 1 - innerAxis;
  if (strides[innerAxis] != Polynomial(bytes))
    return "neither axis is contiguous";
  if (shape[innerAxis] * bytes < kBoxAlignment || shape[outerAxis] < kMinRows)
    return "the block is too thin";
  Polynomial rowStride = strides[outerAxis].value_or(Polynomial());
  if (rowStride.isZero() ||
      (atLaunch(rowStride) != rowStride && beforeLoop(rowStride) != rowStride))
    return "the row stride is not known at launch";

  MaskForm maskForm = affine.maskFormOf(mask);
  std::optional<Box::Axis> inner = findAxis(maskForm, innerAxis, shape[innerAxis], atLaunch);
  if (!inner)
    inner = findAxis(maskForm, innerAxis, shape[innerAxis], beforeLoop);
  std::optional<Box::Axis> outer = findAxis(maskForm, outerAxis, shape[outerAxis], atLaunch);
  SmallVector<Bound, 0> slidingBounds;
  if (!outer)
    slidingBounds = findSlidingBounds(maskForm, outerAxis);
  if (!slidingBounds.empty())
    outer = {Polynomial(shape[outerAxis]), Polynomial(shape[outerAxis])};
  if (!maskForm.isComplete || !inner || !outer)
    return "the mask is not a last row, and a last column that is known at launch";

  bool isResized = !affine.isKnownAtLaunch(rowStride) || !affine.isKnownAtLaunch(inner->extent);
  if (isResized &&
      (beforeLoop(rowStride) != rowStride || beforeLoop(inner->extent) != inner->extent))
    return "the row stride or the last column is worked out within the loop";

  Polynomial corner = address->first - inner->start * bytes - outer->start * rowStride;
  std::optional<Polynomial> own = findPointerArgument(corner, affine);
  std::optional<Polynomial> base = own ? own : findTable(corner, affine);
  if (!base)
    return "the base is not one of the kernel's arguments, or loaded from one";
  Polynomial offset = corner - *base;

  // The launcher checks a table. A store clips the inner edge only to 16 bytes.
  SmallVector<Polynomial, 0> promised;
  for (const Polynomial &distance :
       {own.value_or(Polynomial()), own ? offset : corner, rowStride, inner->start * bytes,
        isStore ? inner->extent * bytes : Polynomial()}) {
    if (affine.divisorOf(distance, Trust::Promises) < kBoxAlignment)
      return "the rows are not known to be aligned to 16 bytes";
    if (affine.divisorOf(distance, Trust::Proofs) < kBoxAlignment)
      promised.push_back(distance);
  }

  Spans spans;
  for (const Bound &bound : maskForm.bounds)
    spans.append(bound.spans);
  for (const Edge &edge : address->edges)
    spans.append(edge.spans);

  return Box{*base,
             *inner,
             *outer,
             rowStride,
             offset,
             maskForm.uniform,
             TileSwizzle::widest(shape, innerAxis, bytes),
             address->edges,
             address->floors,
             spans,
             promised,
             slidingBounds,
             isResized};
}

} // namespace tilewright
