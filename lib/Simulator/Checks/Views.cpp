#include "Checks/Views.h"

#include <algorithm>

namespace tilewright::sim {

View::View(const Region &region) : lowest(region.axes ? region.address : region.begin) {
  std::vector<Axis> given = {{region.axes ? region.elementBytes : region.bytes, 1}};
  for (auto [size, stride] : region.axes.value_or(std::vector<Region::Axis>())) {
    lowest += stride < 0 ? (size - 1) * stride : 0;
    if (size == 0 || (size > 1 && stride != 0))
      given.push_back({size, static_cast<uint64_t>(std::abs(stride))});
  }
  if (std::ranges::count(given, 0U, &Axis::size) != 0) {
    axes = {{0, 1}};
    return;
  }

  std::ranges::sort(given, {}, &Axis::stride);
  uint64_t reach = 0;
  for (Axis axis : given) {
    // Axes that leave no gap between them are one, which keeps sliding windows quick to search.
    if (!axes.empty() && axis.stride % axes.back().stride == 0 &&
        axis.stride / axes.back().stride <= axes.back().size)
      axes.back().size += (axis.size - 1) * (axis.stride / axes.back().stride);
    else
      axes.push_back({axis.size, axis.stride, reach});
    reach += (axis.size - 1) * axis.stride;
  }
  std::ranges::reverse(axes);
}

bool View::reaches(uint64_t offset, std::span<const Axis> axes) {
  if (axes.empty())
    return offset == 0;
  auto [size, stride, restReach] = axes.front();
  // Unless the view overlaps itself, at most one index leaves a rest that can be reached.
  for (uint64_t count = std::min(size, offset / stride + 1); count-- > 0;) {
    uint64_t rest = offset - count * stride;
    if (rest > restReach)
      return false;
    if (reaches(rest, axes.subspan(1)))
      return true;
  }
  return false;
}

} // namespace tilewright::sim
