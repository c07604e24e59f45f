#include "tilewright/Layout/SharedAccess.h"

#include <algorithm>
#include <set>

namespace tilewright {
namespace {

constexpr unsigned kWordBytes = 4;
constexpr unsigned kMatrixRowBits = 3;
constexpr unsigned kMaxMatrixBits = 2;
constexpr uint32_t kWithinRow = kVectorBytes - 1;

/// Where each bit of a layout leads, in bytes.
struct Placement {
  Placement(const Layout &layout, const LinearMap &offsets, unsigned elementBytes,
            const LinearMap &leading)
      : elementBytes(elementBytes) {
    for (uint32_t bit : leading)
      if (bit & layout.registerMask)
        order = order.concat({layout.registerOf(bit)});
    order = order.concat(LinearMap(splitBits((layout.numRegisters() - 1) & ~order.reach())));
    std::vector<uint32_t> scaled(offsets.begin(), offsets.end());
    for (uint32_t &offset : scaled)
      offset *= elementBytes;
    LinearMap bytes(std::move(scaled));
    registers = layout.registers().then(bytes);
    lanes = layout.lanes.then(bytes);
    aboveLanes = layout.warps.concat(layout.blocks).then(bytes);
    uint32_t leftOut = (bytes.size() - 1) & ~layout.registerMask & ~layout.threads().reach();
    sharedByWarp = aboveLanes.reach() | LinearMap(splitBits(leftOut)).then(bytes).reach();
  }

  /// The registers that hold a run of up to `limit` bytes, as far as there are such.
  LinearMap run(unsigned limit) const {
    LinearMap group;
    for (unsigned bytes = elementBytes; bytes < limit; bytes *= 2) {
      std::optional<uint32_t> reg = registers.preimage(bytes);
      if (!reg)
        break;
      group = group.concat({*reg});
    }
    return group;
  }

  unsigned elementBytes;
  LinearMap registers;
  /// The bits of a register's number, in the order in which an instruction should take them.
  LinearMap order;
  LinearMap lanes;
  LinearMap aboveLanes;
  /// The address bits that may be set alike for all lanes of a warp.
  uint32_t sharedByWarp;
};

/// Lists an instruction for each group of registers, starting from the one at an aligned address.
/// Fails if some group has none.
bool listInstructions(SharedAccess &access, const Placement &placement, unsigned alignment) {
  std::vector<bool> isCovered(placement.registers.size());
  for (uint32_t reg = 0; reg < isCovered.size(); ++reg) {
    uint32_t offset = placement.registers(reg);
    if (isCovered[reg] || offset % alignment != 0)
      continue;
    access.instructions.push_back({reg, offset});
    for (uint32_t position = 0; position < access.group.size(); ++position)
      isCovered[reg ^ access.group(position)] = true;
  }
  return access.instructions.size() * access.group.size() == isCovered.size();
}

SharedAccess planVector(const Placement &placement) {
  uint32_t unaligned = placement.lanes.reach() | placement.sharedByWarp | kVectorBytes;
  SharedAccess access{SharedAccess::Kind::Vector, placement.elementBytes,
                      placement.run(unaligned & -unaligned),
                      placement.lanes.concat(placement.aboveLanes)};
  listInstructions(access, placement, access.bytes());
  return access;
}

/// `word` gives the registers in one word of a lane, and `rows` the offsets of a matrix's rows.
std::optional<SharedAccess> planMatrices(const Placement &placement, SharedAccess::Kind kind,
                                         const LinearMap &word, LinearMap rows) {
  if (word.size() * placement.elementBytes != kWordBytes ||
      (rows.reach() | placement.sharedByWarp) & kWithinRow)
    return std::nullopt;
  SharedAccess access{kind, placement.elementBytes, word};
  for (uint32_t reg : placement.order) {
    uint32_t offset = placement.registers(reg);
    if (rows.bits() < kLaneBits && !(offset & kWithinRow) && !access.group.preimage(reg)) {
      access.group = access.group.concat({reg});
      rows = rows.concat({offset});
    }
  }
  static_assert(kMatrixRowBits + kMaxMatrixBits == kLaneBits);
  while (rows.bits() < kLaneBits)
    rows = rows.concat({0});
  access.threadOffsets = rows.concat(placement.aboveLanes);
  if (!listInstructions(access, placement, kVectorBytes))
    return std::nullopt;
  return access;
}

std::optional<SharedAccess> planMatrices(const Placement &placement) {
  const LinearMap &lanes = placement.lanes;
  if (lanes[0] == kWordBytes && lanes[1] == 2 * kWordBytes)
    return planMatrices(placement, SharedAccess::Kind::Matrix, placement.run(kWordBytes),
                        {lanes[2], lanes[3], lanes[4]});
  if (placement.elementBytes == 2 && placement.registers.bits() > 0 && lanes[2] == 2 &&
      lanes[3] == 4 && lanes[4] == 8)
    return planMatrices(placement, SharedAccess::Kind::TransposedMatrix, {placement.order[0]},
                        {placement.registers(placement.order[0]), lanes[0], lanes[1]});
  return std::nullopt;
}

} // namespace

SharedAccess SharedAccess::plan(const Layout &layout, const LinearMap &offsets,
                                unsigned elementBytes, Direction direction, const Gpu &gpu,
                                const LinearMap &leading) {
  Placement placement(layout, offsets, elementBytes, leading);
  SharedAccess vector = planVector(placement);
  // Every lane takes part in a matrix store, so none may hold a copy.
  bool hasMatrices = direction == Direction::Load
                         ? gpu.has(Feature::LoadMatrix)
                         : gpu.has(Feature::StoreMatrix) && !layout.lanes.ignoredBits();
  std::optional<SharedAccess> matrices = hasMatrices ? planMatrices(placement) : std::nullopt;
  return matrices && matrices->bytes() > vector.bytes() ? *matrices : vector;
}

unsigned SharedAccess::passLaneBits() const {
  return kind == Kind::Vector ? bitsOf(kBankRowBytes / std::max(bytes(), kWordBytes))
                              : kMatrixRowBits;
}

unsigned SharedAccess::conflicts() const {
  // All banks that are used get equally many words, so counting those of bank 0 is enough.
  std::set<uint32_t> rows;
  for (uint32_t lane = 0; lane < 1U << passLaneBits(); ++lane)
    if (uint32_t offset = threadOffsets(lane); offset % kBankRowBytes < kWordBytes)
      rows.insert(offset / kBankRowBytes);
  return rows.size();
}

unsigned SharedAccess::passes() const {
  return instructions.size() * std::max(bytes() / kWordBytes, 1U) * conflicts();
}

} // namespace tilewright
