#include "tilewright/Layout/Fragments.h"

namespace tilewright {
namespace {

/// Four lanes share a row and take `perLane` neighbours each; eight such quads take eight rows.
LinearMap quadLanes(Shape shape, unsigned quadAxis, unsigned perLane, unsigned rowAxis) {
  return {along(shape, quadAxis, perLane), along(shape, quadAxis, 2 * perLane),
          along(shape, rowAxis, 1), along(shape, rowAxis, 2), along(shape, rowAxis, 4)};
}

Layout accumulator(Shape result, std::vector<uint32_t> warps) {
  unsigned columnAxis = result.size() - 1;
  return Layout::fromThreads(indexBits(result), quadLanes(result, columnAxis, 2, columnAxis - 1),
                             LinearMap(std::move(warps)));
}

/// What is left of a result for one warp or thread, as it is halved again and again.
struct Share {
  explicit Share(Shape result)
      : shape(result), batch(result.size() == 3 ? result[0] : 1), rows(result[result.size() - 2]),
        columns(result.back()) {}

  // Each returns the index bit that tells the halves apart.
  uint32_t halveBatch() { return along(shape, 0, batch /= 2); }
  uint32_t halveRows() { return along(shape, shape.size() - 2, rows /= 2); }
  uint32_t halveColumns() { return along(shape, shape.size() - 1, columns /= 2); }

  Shape shape;
  uint32_t batch;
  uint32_t rows;
  uint32_t columns;
};

Layout operand(const Layout &accumulator, Shape result, Shape shape, unsigned axisOfK,
               unsigned otherAxis, unsigned elementBytes) {
  return Layout::fromThreads(indexBits(shape),
                             quadLanes(shape, axisOfK, 4 / elementBytes, otherAxis),
                             accumulator.warps.then(operandMap(result, shape, axisOfK)));
}

} // namespace

Layout warpAccumulator(Shape result, unsigned warps, bool wholeRows) {
  Share share(result);
  std::vector<uint32_t> images(bitsOf(warps));
  for (uint32_t &image : images) {
    bool canSplitColumns = share.columns > kFragmentColumns;
    if (share.batch > 1)
      image = share.halveBatch();
    else if (share.rows > kFragmentRows &&
             (wholeRows || share.rows >= share.columns || !canSplitColumns))
      image = share.halveRows();
    else if (canSplitColumns)
      image = share.halveColumns();
  }
  return accumulator(result, std::move(images));
}

Layout warpgroupAccumulator(Shape result, unsigned warps) {
  Share share(result);
  unsigned rowAxis = result.size() - 2;
  std::vector<uint32_t> images = {along(result, rowAxis, kFragmentRows),
                                  along(result, rowAxis, 2 * kFragmentRows)};
  for (unsigned groups = warps / kWarpsPerGroup; groups > 1; groups /= 2) {
    if (share.batch > 1)
      images.push_back(share.halveBatch());
    else if (share.rows > kWarpgroupRows)
      images.push_back(share.halveRows());
    else
      images.push_back(share.columns > 2 * kFragmentColumns ? share.halveColumns() : 0);
  }
  return accumulator(result, std::move(images));
}

Layout operandA(const Layout &accumulator, Shape result, Shape a, unsigned elementBytes) {
  return operand(accumulator, result, a, a.size() - 1, a.size() - 2, elementBytes);
}

Layout operandB(const Layout &accumulator, Shape result, Shape b, unsigned elementBytes) {
  return operand(accumulator, result, b, b.size() - 2, b.size() - 1, elementBytes);
}

Layout patchAccumulator(Shape result, unsigned warps) {
  Share share(result);
  auto take = [&](unsigned count) {
    std::vector<uint32_t> images(bitsOf(count));
    for (size_t bit = images.size(); bit-- > 0;) {
      if (share.batch > 1)
        images[bit] = share.halveBatch();
      else if (share.rows > 1 && share.rows >= share.columns)
        images[bit] = share.halveRows();
      else if (share.columns > 1)
        images[bit] = share.halveColumns();
    }
    return LinearMap(std::move(images));
  };
  LinearMap warpImages = take(warps);
  return Layout::fromThreads(indexBits(result), take(kWarpSize), warpImages);
}

LinearMap operandMap(Shape result, Shape operand, unsigned axisOfK) {
  std::vector<uint32_t> images;
  for (unsigned axis = result.size(); axis-- > 0;)
    for (uint32_t position = 1; position < result[axis]; position *= 2)
      images.push_back(axis == axisOfK ? 0 : along(operand, axis, position));
  return LinearMap(std::move(images));
}

} // namespace tilewright
