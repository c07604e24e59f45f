#include "tilewright/Layout/Layout.h"

#include <algorithm>

namespace tilewright {

Layout Layout::fromThreads(unsigned bits, LinearMap lanes, LinearMap warps, LinearMap blocks) {
  uint32_t taken = lanes.reach() | warps.reach() | blocks.reach();
  uint32_t all = (uint32_t{1} << bits) - 1;
  return {all & ~taken, std::move(lanes), std::move(warps), std::move(blocks)};
}

Layout Layout::coalesced(std::vector<uint32_t> order, unsigned vector, Team team) {
  unsigned bits = order.size();
  std::vector<uint32_t> blocks(bitsOf(team.blocks));
  for (size_t bit = blocks.size(); bit-- > 0 && !order.empty();) {
    blocks[bit] = uint32_t{1} << (order.size() - 1);
    std::erase(order, blocks[bit]);
  }
  size_t next = std::min<size_t>(bitsOf(vector), order.size());
  auto take = [&](unsigned count) {
    std::vector<uint32_t> images(bitsOf(count));
    for (uint32_t &image : images)
      if (next < order.size())
        image = order[next++];
    return LinearMap(std::move(images));
  };
  LinearMap lanes = take(kWarpSize);
  LinearMap warps = take(team.warps);
  return fromThreads(bits, lanes, warps, LinearMap(std::move(blocks)));
}

unsigned Layout::registerOf(uint32_t index) const {
  unsigned number = 0;
  unsigned position = 0;
  for (uint32_t rest = registerMask; rest; rest &= rest - 1, ++position)
    if (index & rest & -rest)
      number |= 1U << position;
  return number;
}

Layout Layout::then(const LinearMap &map) const {
  return {map(registerMask), lanes.then(map), warps.then(map), blocks.then(map)};
}

Layout Layout::dealt(uint32_t bits, std::array<uint32_t, 3> holders) const {
  std::vector<uint32_t> images = splitBits(registerMask | threads().reach());
  for (uint32_t rest = bits; uint32_t holder : holders) {
    for (uint32_t held : splitBits(bits & holder)) {
      images[bitsOf(held)] = rest & -rest;
      rest &= rest - 1;
    }
  }
  return then(LinearMap(std::move(images)));
}

} // namespace tilewright
