#include "Boxes.h"

#include "tilewright/Analysis/Slice.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr int64_t kMaxStride = (int64_t{1} << 40) - 1;
/// An offset is two digits of this many bits, in units of 16 bytes. A negative one wraps around, as
/// TMA works out addresses modulo 2^64. No manual promises that; an H100 does it.
constexpr unsigned kDigitBits = 30;

bool hasOffset(const Box &box) { return !box.offset.isZero() || !box.slidingBounds.empty(); }

/// Adds the map to the kernel's, unless it is there.
unsigned numberOf(const TensorMapRecipe &map, tile::LaunchNeeds &needs) {
  unsigned number = llvm::find(needs.tensorMaps, map) - needs.tensorMaps.begin();
  if (number == needs.tensorMaps.size())
    needs.tensorMaps.push_back(map);
  return number;
}

unsigned addTensorMap(const Box &box, unsigned elementBytes, unsigned rows, AffineAnalysis &affine,
                      tile::LaunchNeeds &needs, ElementKind kind) {
  // What a program will replace only has to be valid.
  auto unlessResized = [&](const Polynomial &size) {
    return box.isResized ? constantExpression(kBankRowBytes) : affine.expressionOf(size);
  };
  TensorMapRecipe map{affine.expressionOf(box.base),
                      elementBytes,
                      {unlessResized(box.inner.extent), affine.expressionOf(box.outer.extent)},
                      {unlessResized(box.rowStride)},
                      {box.swizzle.panelBytes / elementBytes, rows},
                      box.swizzle.panelBytes > kBoxAlignment ? box.swizzle.panelBytes : 0,
                      kind};
  for (unsigned digit : llvm::seq(hasOffset(box) ? 2 : 0)) {
    map.extents.push_back(constantExpression(int64_t{1} << kDigitBits));
    map.strides.push_back(constantExpression(int64_t{kBoxAlignment} << digit * kDigitBits));
    map.box.push_back(1);
  }
  // `LaunchPlan::simplify` drops repeated conditions.
  needs.conditions.push_back({map.base, 1, INT64_MAX, kBoxAlignment});
  needs.conditions.push_back({map.extents[0], 1, kMaxBoxCoordinate});
  needs.conditions.push_back({map.extents[1], 1, kMaxBoxCoordinate});
  needs.conditions.push_back({map.strides[0], 1, kMaxStride, kBoxAlignment});
  return numberOf(map, needs);
}

/// Whether the limits on the box's coordinates and extents keep the span from wrapping.
bool isImplied(const Span &span, const Box &box) {
  return llvm::any_of(std::array{&box.inner, &box.outer}, [&](const Box::Axis *axis) {
    bool isFromBox = span.first == axis->start || span.first == axis->extent ||
                     (span.first == axis->extent - axis->start && !axis->clipsBelow);
    return isFromBox && span.least() <= -kMaxBoxCoordinate && span.most() >= kMaxBoxCoordinate;
  });
}

bool isSameInEachIteration(Value value, scf::ForOp loop) {
  Slice slice = Slice(loop).add(value);
  return slice.carried().empty() && !slice.values().contains(loop.getInductionVar());
}

} // namespace

BoxOperands buildBox(LocatedBuilder &builder, const Box &box, unsigned elementBytes, unsigned rows,
                     AffineAnalysis &affine, tile::LaunchNeeds &needs, ElementKind kind) {
  BoxOperands operands{addTensorMap(box, elementBytes, rows, affine, needs, kind)};
  operands.fits = boolean(builder, true);
  Type wide = builder.getI64Type();
  auto require = [&](arith::CmpIPredicate predicate, Value left, Value right) {
    operands.fits = builder.createOrFold<arith::AndIOp>(
        builder.createOrFold<arith::CmpIOp>(predicate, left, right), operands.fits);
  };
  auto requireWithin = [&](Value value, int64_t least, int64_t most) {
    operands.fits =
        builder.createOrFold<arith::AndIOp>(isWithin(builder, value, least, most), operands.fits);
  };
  auto addCoordinate = [&](Value coordinate, bool mayBeNegative) {
    requireWithin(coordinate, mayBeNegative ? -kMaxBoxCoordinate : 0, kMaxBoxCoordinate - 1);
    operands.coordinates.push_back(
        builder.createOrFold<arith::TruncIOp>(builder.getI32Type(), coordinate));
  };
  auto valueOf = [&](const Polynomial &polynomial) {
    return evaluate(builder, polynomial, affine);
  };

  Value firstRow = valueOf(box.outer.start);
  Value offset = valueOf(box.offset);
  if (!box.slidingBounds.empty()) {
    Value zero = integer(builder, wide, 0);
    Value inside = valueOf(box.outer.extent);
    for (const Bound &bound : box.slidingBounds) {
      if (bound.isUpper)
        inside = arith::MinSIOp::create(builder, inside, valueOf(bound.limit));
      else
        require(arith::CmpIPredicate::sle, valueOf(bound.limit), zero);
    }
    inside = arith::MaxSIOp::create(builder, inside, zero);
    firstRow = arith::SubIOp::create(builder, firstRow, inside);
    offset = arith::AddIOp::create(builder, offset,
                                   arith::MulIOp::create(builder, inside, valueOf(box.rowStride)));
  }
  addCoordinate(valueOf(box.inner.start), box.inner.clipsBelow);
  addCoordinate(firstRow, box.outer.clipsBelow);
  for (unsigned digit : llvm::seq(hasOffset(box) ? 2 : 0)) {
    Value shifted = arith::ShRUIOp::create(
        builder, offset, integer(builder, wide, bitsOf(kBoxAlignment) + digit * kDigitBits));
    Value narrow = arith::TruncIOp::create(builder, builder.getI32Type(), shifted);
    operands.coordinates.push_back(arith::AndIOp::create(
        builder, narrow, integerLike(builder, narrow, (1 << kDigitBits) - 1)));
  }
  SmallVector<Value> conditions = box.conditions;
  if (box.isResized) {
    Value columns = valueOf(box.inner.extent);
    require(arith::CmpIPredicate::sle, columns, integer(builder, wide, kMaxBoxCoordinate));
    requireWithin(valueOf(box.rowStride), 1, kMaxStride);
    conditions.push_back(arith::CmpIOp::create(builder, arith::CmpIPredicate::sgt, columns,
                                               integer(builder, wide, 0)));
  }

  for (const Edge &edge : box.edges) {
    needs.conditions.push_back({affine.expressionOf(edge.limit), 1, INT32_MAX, edge.size});
    require(arith::CmpIPredicate::sle, valueOf(edge.first + Polynomial(edge.size)),
            valueOf(edge.limit));
  }
  for (const Polynomial &floor : box.floors)
    if (llvm::none_of(std::array{&box.inner, &box.outer}, [&](const Box::Axis *axis) {
          return floor == axis->start && !axis->clipsBelow;
        }))
      requireWithin(valueOf(floor), 0, kMaxBoxCoordinate - 1);
  for (const Span &span : box.spans) {
    if (isImplied(span, box))
      continue;
    if (affine.isKnownAtLaunch(span.first))
      needs.conditions.push_back({affine.expressionOf(span.first), span.least(), span.most()});
    else
      requireWithin(valueOf(span.first), span.least(), span.most());
  }
  for (const Polynomial &distance : box.promisedDistances) {
    if (affine.isKnownAtLaunch(distance)) {
      needs.conditions.push_back(
          {affine.expressionOf(distance), INT64_MIN, INT64_MAX, kBoxAlignment});
      continue;
    }
    Value lowBits = integer(builder, wide, kBoxAlignment - 1);
    require(arith::CmpIPredicate::eq, arith::AndIOp::create(builder, valueOf(distance), lowBits),
            integer(builder, wide, 0));
  }

  // A block that is masked off as a whole starts past the last row.
  Value &row = operands.coordinates[1];
  for (Value condition : conditions)
    row = arith::SelectOp::create(builder, condition, row,
                                  integer(builder, row.getType(), kMaxBoxCoordinate));
  return operands;
}

tile::ResizeMapOp resizeMap(tile::PutBoxOp put, const Box &box, AffineAnalysis &affine) {
  auto isKnownBefore = [&](Operation *scope) {
    return !isa<func::FuncOp>(scope) &&
           llvm::all_of(std::array{box.inner.extent, box.rowStride}, [&](const Polynomial &size) {
             return knownBefore(scope, size, affine) == size;
           });
  };
  Operation *place = put;
  while (isKnownBefore(place->getParentOp()))
    place = place->getParentOp();
  LocatedBuilder builder(put.getLoc(), place);
  // No box is loaded from a map whose sizes were out of range, but it must still be valid.
  auto within = [&](const Polynomial &size, int64_t least, int64_t most) -> Value {
    Value value = evaluate(builder, size, affine);
    value = arith::MaxSIOp::create(builder, value, integerLike(builder, value, least));
    value = arith::MinSIOp::create(builder, value, integerLike(builder, value, most));
    return arith::AndIOp::create(builder, value, integerLike(builder, value, -least));
  };
  Value columns = arith::TruncIOp::create(builder, builder.getI32Type(),
                                          within(box.inner.extent, 1, kMaxBoxCoordinate));
  remark(put, "resized-map") << "its tensor map gets its stride and its width in the kernel";
  return tile::ResizeMapOp::create(builder, put.getRing(), columns,
                                   within(box.rowStride, kBoxAlignment, kMaxStride), put.getMap());
}

void keepZeros(tile::PutBoxOp put, const Box &box, AffineAnalysis &affine, const Tuning &tuning,
               tile::LaunchNeeds &needs) {
  auto loop = dyn_cast<scf::ForOp>(put->getParentOp());
  Shape shape = tile::shapeOf(put.getPointer());
  for (bool isOuter : {true, false}) {
    unsigned axis = box.swizzle.innerAxis ^ isOuter;
    unsigned size = shape[axis];
    Value start = put.getCoordinates()[isOuter];
    const Polynomial &extent = isOuter ? box.outer.extent : box.inner.extent;
    TensorMapRecipe parts = needs.tensorMaps[put.getMap()];
    if (isOuter && size >= tuning.pipelines.leastRowsForParts &&
        needs.tensorMaps.size() < kMaxLoadMaps)
      parts.box[1] = std::min(parts.box[1], size / tuning.pipelines.rowParts);
    bool isUnbounded = tile::isAllZero(start) && extent.asConstant() >= size;
    if (!loop || isUnbounded || parts.box[isOuter] == size || !isSameInEachIteration(start, loop))
      continue;

    LocatedBuilder builder(put.getLoc(), put);
    Value end =
        builder.createOrFold<arith::TruncIOp>(start.getType(), evaluate(builder, extent, affine));
    // This overflows only for a block that lies wholly before the matrix, and is zero anyway.
    put.getLengthMutable().assign(arith::MaxSIOp::create(
        builder, arith::SubIOp::create(builder, end, start), integer(builder, start.getType(), 0)));
    put.setAxis(axis);
    put.setPartMap(numberOf(parts, needs));
    remark(put, "kept-zeros") << "zeros past the matrix's end are loaded only once for each stage";
    return;
  }
}

} // namespace tilewright
