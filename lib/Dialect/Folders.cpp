#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

/// What all rearrangements of a block have in common: they leave a uniform block as it is.
OpFoldResult foldUniform(Operation *op, Attribute source) {
  auto splat = dyn_cast_or_null<SplatElementsAttr>(source);
  if (!splat)
    return {};
  return splat.resizeSplat(cast<ShapedType>(op->getResult(0).getType()));
}

/// For operations that the two types describe fully, so that two in a row are one.
template <typename Op>
OpFoldResult foldByType(Op op, Attribute source) {
  if (op.getSource().getType() == op.getType())
    return op.getSource();
  if (auto inner = op.getSource().template getDefiningOp<Op>()) {
    op.getSourceMutable().assign(inner.getSource());
    return op.getResult();
  }
  return foldUniform(op, source);
}

} // namespace

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_nonnull<IntegerAttr, FloatAttr>(adaptor.getSource()))
    return {};
  return SplatElementsAttr::get(getType(), adaptor.getSource());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return foldByType(*this, adaptor.getSource());
}

OpFoldResult SampleOp::fold(FoldAdaptor adaptor) { return foldByType(*this, adaptor.getSource()); }

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) { return foldByType(*this, adaptor.getSource()); }

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (llvm::is_sorted(getOrder()))
    return getSource();
  if (auto inner = getSource().getDefiningOp<TransposeOp>()) {
    setOrder(llvm::map_to_vector(getOrder(), [&](int32_t axis) { return inner.getOrder()[axis]; }));
    getSourceMutable().assign(inner.getSource());
    return getResult();
  }
  return foldUniform(*this, adaptor.getSource());
}

OpFoldResult AddPointerOp::fold(FoldAdaptor) {
  return isAllZero(getOffset()) ? getBase() : Value();
}

} // namespace tilewright::tile
