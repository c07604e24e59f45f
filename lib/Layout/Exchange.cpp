#include "tilewright/Layout/Exchange.h"

#include "tilewright/Layout/SharedAccess.h"

#include <algorithm>

namespace tilewright {
namespace {

using Bits = std::vector<uint32_t>;

constexpr unsigned kWordBytes = 4;
/// More scratch than this would keep other thread blocks off the multiprocessor.
constexpr unsigned kWantedScratchBytes = 32 * 1024;
/// Rounds within a warp cost no barrier, so they may be small.
constexpr unsigned kWantedBytesPerWarp = 2048;
/// Each choice costs a select for every register. Beyond this many, shared memory is faster.
constexpr unsigned kMaxShuffleChoices = 2;
/// A thread reads up to this many bits' worth of partial results itself before lanes share them.
constexpr unsigned kPartialBitsInRegisters = 3;

/// The nonzero bits of the lists that are in `allowed`, each once, in order.
Bits merge(std::initializer_list<Bits> lists, uint32_t allowed) {
  Bits merged;
  for (const Bits &list : lists)
    for (uint32_t bit : list)
      if (bit & allowed) {
        merged.push_back(bit);
        allowed &= ~bit;
      }
  return merged;
}

Bits first(Bits bits, size_t count) {
  bits.resize(std::min(bits.size(), count));
  return bits;
}

uint32_t maskOf(const Bits &bits) { return LinearMap(bits).reach(); }

/// The index bits that have a place in one thread block's shared memory.
uint32_t storedBits(const Layout &source, const Layout &target) {
  return (source.registerMask | source.threads().reach()) &
         ~(source.blocks.reach() & target.blocks.reach());
}

/// The search for a swizzle. An offset's lowest bits, the *chunk*, decide which instructions each
/// side can use. The bits above them up to 128 bytes choose the bank.
class Swizzler {
public:
  Swizzler(const Layout &source, const Layout &target, unsigned elementBytes, const Gpu &gpu)
      : source(source), target(target), elementBytes(elementBytes), gpu(gpu),
        stored(storedBits(source, target)),
        indexBits(std::bit_width(source.registerMask | source.threads().reach())) {}

  LinearMap bestOffsets() const {
    LinearMap best;
    unsigned leastCost = UINT32_MAX;
    for (const Bits &chunk : chunks()) {
      LinearMap offsets = swizzle(chunk);
      unsigned cost = costOf(store(offsets)) + costOf(load(offsets));
      if (cost < leastCost) {
        best = std::move(offsets);
        leastCost = cost;
      }
    }
    return best;
  }

private:
  std::vector<Bits> chunks() const {
    size_t vectorBits = bitsOf(kVectorBytes / elementBytes);
    size_t wordBits = bitsOf(std::max(kWordBytes / elementBytes, 1U));
    Bits common = splitBits(source.registerMask & target.registerMask);
    std::vector<Bits> chunks;
    // Lanes that share a word never conflict, so a chunk has at least a word.
    auto add = [&](const Bits &wanted) {
      Bits chunk = first(merge({wanted}, stored), vectorBits);
      chunk = first(merge({chunk, splitBits(source.registerMask), splitBits(stored)}, stored),
                    std::max(chunk.size(), wordBits));
      if (std::ranges::find(chunks, chunk) == chunks.end())
        chunks.push_back(std::move(chunk));
    };
    add(common);
    if (common.size() >= vectorBits)
      return chunks;
    for (const Layout *side : {&source, &target}) {
      const LinearMap &lanes = side->lanes;
      Bits registers = merge({common, splitBits(side->registerMask)}, stored);
      add(registers);
      add(merge({first(registers, wordBits), {lanes[0], lanes[1]}}, stored));
      add({lanes[2], lanes[3], lanes[4]});
    }
    return chunks;
  }

  SharedAccess store(const LinearMap &offsets) const {
    return SharedAccess::plan(source, offsets, elementBytes, Direction::Store, gpu);
  }
  SharedAccess load(const LinearMap &offsets) const {
    return SharedAccess::plan(target, offsets, elementBytes, Direction::Load, gpu);
  }

  unsigned costOf(const SharedAccess &access) const {
    // Narrow elements that are not neighbours in the registers must be packed first.
    bool repacks = elementBytes < kWordBytes && access.group.bits() > 0 && access.group[0] != 1;
    return 2 * (access.passes() + access.instructions.size()) + (repacks ? 1 : 0);
  }

  /// The offsets that put the index bits in this order.
  Bits offsetsInOrder(const Bits &order) const {
    Bits offsets(indexBits);
    for (size_t place = 0; place < order.size(); ++place)
      offsets[bitsOf(order[place])] = 1U << place;
    return offsets;
  }

  /// The index bits outside the chunk in which the addresses of one pass differ.
  Bits passBits(const SharedAccess &access, const Bits &order, const Bits &chunk) const {
    Bits bits;
    for (unsigned bit = 0; bit < access.passLaneBits(); ++bit)
      bits.push_back(LinearMap(order)(access.threadOffsets[bit] / elementBytes));
    return merge({bits}, stored & ~maskOf(chunk));
  }

  /// The writers' bits choose the bank. A reader's bit that finds no room there also flips a bank
  /// bit which the readers do not use.
  LinearMap swizzle(const Bits &chunk) const {
    Bits lanes(source.lanes.begin(), source.lanes.end());
    Bits plainOrder = merge({chunk, lanes, splitBits(stored)}, stored);
    LinearMap plain(offsetsInOrder(plainOrder));
    Bits writers = passBits(store(plain), plainOrder, chunk);
    Bits readers = passBits(load(plain), plainOrder, chunk);

    Bits order = merge({chunk, writers, readers, splitBits(stored)}, stored);
    Bits offsets = offsetsInOrder(order);
    uint32_t inBankRow = maskOf(first(order, bitsOf(kBankRowBytes / elementBytes)));
    Bits spare = splitBits(inBankRow & ~maskOf(chunk) & ~maskOf(readers));
    for (uint32_t reader : first(merge({readers}, ~inBankRow), spare.size())) {
      offsets[bitsOf(reader)] ^= offsets[bitsOf(spare.back())];
      spare.pop_back();
    }
    return LinearMap(std::move(offsets));
  }

  const Layout &source;
  const Layout &target;
  unsigned elementBytes;
  const Gpu &gpu;
  uint32_t stored;
  unsigned indexBits;
};

LinearMap withoutBits(const LinearMap &map, uint32_t indexBits) {
  Bits images(map.begin(), map.end());
  for (uint32_t &image : images)
    image &= ~indexBits;
  return LinearMap(std::move(images));
}

/// `inRegisters` of the open bits go to registers, if there are as many, and the others to the
/// lanes that have become free, as far as those last.
Partials gather(const Layout &source, uint32_t axis, uint32_t open, unsigned inRegisters) {
  Layout scattered = withoutBits(source, axis & ~open);
  Layout gathered = withoutBits(scattered, open & ~source.lanes.reach());
  Bits lanes(gathered.lanes.begin(), gathered.lanes.end());
  Bits moving = splitBits(open & ~source.lanes.reach());
  for (size_t lane = lanes.size(); lane-- > 0 && moving.size() > inRegisters;)
    if (!lanes[lane]) {
      lanes[lane] = moving.back();
      moving.pop_back();
    }
  gathered.lanes = LinearMap(std::move(lanes));
  gathered.registerMask |= maskOf(moving);
  return {open, std::move(scattered), std::move(gathered)};
}

uint32_t bitsAboveLanes(const Layout &layout) {
  return layout.warps.reach() | layout.blocks.reach();
}

} // namespace

Layout withoutBits(const Layout &layout, uint32_t indexBits) {
  return {layout.registerMask & ~indexBits, withoutBits(layout.lanes, indexBits),
          withoutBits(layout.warps, indexBits), withoutBits(layout.blocks, indexBits)};
}

Exchange Exchange::between(const Layout &source, const Layout &target, unsigned elementBytes,
                           unsigned wantedBytes) {
  Exchange exchange;
  exchange.bytes = elementBytes << std::popcount(storedBits(source, target));
  Bits common = splitBits(source.registerMask & target.registerMask);
  // The lowest common bits are spared, to fill a word.
  size_t wordBits = bitsOf(std::max(kWordBytes / elementBytes, 1U));
  while (common.size() > wordBits && exchange.bytes > wantedBytes) {
    exchange.rounds |= common.back();
    exchange.bytes /= 2;
    common.pop_back();
  }
  exchange.isWarpLocal =
      source.warps == target.warps && !source.warps.ignoredBits() && source.blocks == target.blocks;
  return exchange;
}

LinearMap swizzleBetween(const Layout &source, const Layout &target, unsigned elementBytes,
                         const Gpu &gpu) {
  return Swizzler(source, target, elementBytes, gpu).bestOffsets();
}

Conversion planConversion(const Layout &source, const Layout &target, unsigned elementBytes) {
  std::optional<ShufflePlan> plan = ShufflePlan::between(source, target);
  if (plan && plan->swapAfter.size() + plan->keepAfter.size() <= kMaxShuffleChoices)
    return *plan;
  unsigned wanted = source.warps == target.warps ? kWantedBytesPerWarp * source.warps.size()
                                                 : kWantedScratchBytes;
  return Exchange::between(source, target, elementBytes, std::min(wanted, kWantedScratchBytes));
}

unsigned Partials::bytes(unsigned elementBytes) const {
  return open ? std::max(Exchange::between(scattered, gathered, elementBytes).bytes, kVectorBytes)
              : 0;
}

Partials Partials::ofReduction(const Layout &source, uint32_t axis, bool fromTheTop) {
  uint32_t open = axis & bitsAboveLanes(source);
  if (uint32_t acrossWarps = axis & source.warps.reach(); fromTheTop && acrossWarps)
    open |= axis & (std::bit_floor(acrossWarps) - 1);
  unsigned results = std::popcount(source.registerMask & ~axis);
  bool fitsRegisters = results + std::popcount(open) <= kPartialBitsInRegisters;
  return gather(source, axis, open, fitsRegisters ? kPartialBitsInRegisters : 1);
}

Partials Partials::ofScan(const Layout &source, uint32_t axis) {
  uint32_t acrossWarps = axis & bitsAboveLanes(source);
  uint32_t open = axis & -(acrossWarps & -acrossWarps);
  return gather(source, axis, open, 0);
}

} // namespace tilewright
