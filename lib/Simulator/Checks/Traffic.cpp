#include "Checks/Traffic.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

constexpr unsigned kBankBytes = 4;
constexpr unsigned kBanks = kBankRowBytes / kBankBytes;

/// The addresses of some lanes in units of `1 << unitBits` bytes, sorted and without repeats.
class Units {
public:
  Units(const Access &access, Mask mask, unsigned unitBits) {
    bool isSorted = true;
    uint64_t last = 0;
    for (unsigned lane : Lanes{mask}) {
      uint64_t unit = reinterpret_cast<uint64_t>(access.host(lane)) >> unitBits;
      isSorted = isSorted && unit >= last;
      units[size] = unit;
      size += unit != last ? 1 : 0;
      last = unit;
    }
    if (!isSorted) {
      std::sort(units.begin(), units.begin() + size);
      size = std::unique(units.begin(), units.begin() + size) - units.begin();
    }
  }

  std::span<const uint64_t> all() const { return {units.data(), size}; }

private:
  PerLane<uint64_t> units;
  size_t size = 0;
};

bool isUncoalesced(const Access &access, unsigned bytes) {
  auto countUnits = [&](unsigned unitBytes) {
    return Units(access, access.mask, std::countr_zero(std::bit_ceil(unitBytes))).all().size();
  };
  uint64_t gaps = 0;
  for (unsigned lane = 1; lane < kWarpSize; ++lane)
    gaps |= access.offsets[lane] - access.offsets[lane - 1] - bytes;
  if (gaps == 0 && access.mask == kAllLanes)
    return false;
  size_t touched = countUnits(kSectorBytes);
  size_t needed = (countUnits(bytes) * bytes + kSectorBytes - 1) / kSectorBytes;
  return touched >= 2 * needed && touched >= needed + 2;
}

/// The banks serve 128 bytes in a pass, so wide accesses go half or a quarter of a warp at a time.
uint64_t countBankConflicts(const Access &access, unsigned bytes) {
  unsigned unitBits = std::countr_zero(std::clamp(bytes, kBankBytes, kVectorBytes));
  unsigned lanesPerPass = kBankRowBytes >> unitBits;
  uint64_t conflicts = 0;
  for (unsigned first = 0; first < kWarpSize; first += lanesPerPass) {
    Mask lanes = access.mask & kAllLanes >> (kWarpSize - lanesPerPass) << first;
    uint32_t banks = 0;
    for (unsigned lane : Lanes{lanes})
      banks |= 1U << (access.offsets[lane] % kBankRowBytes >> unitBits);
    if (std::popcount(banks) == std::popcount(lanes))
      continue;
    std::array<uint8_t, kBanks> demand = {};
    Units units(access, lanes, unitBits);
    for (uint64_t unit : units.all())
      ++demand[unit & (lanesPerPass - 1)];
    conflicts += std::ranges::max(demand) - 1;
  }
  return conflicts;
}

} // namespace

void Traffic::count(uint32_t pc, const Access &access, const Request &request) {
  if (access.memory->space == Space::Global) {
    countBulk(pc, uint64_t{request.bytes} * std::popcount(access.mask), request.direction);
    byInstruction[pc].uncoalescedRequests += isUncoalesced(access, request.bytes) ? 1 : 0;
  } else if (access.memory->space == Space::Shared) {
    ++byInstruction[pc].sharedRequests;
    byInstruction[pc].bankConflicts += countBankConflicts(access, request.bytes);
  }
}

void Traffic::countBulk(uint32_t pc, uint64_t bytes, Direction direction) {
  LineStatistics &counts = byInstruction[pc];
  ++counts.globalRequests;
  (direction == Direction::Load ? counts.bytesLoaded : counts.bytesStored) += bytes;
}

std::vector<LineStatistics> Traffic::byLine() const {
  std::map<std::pair<std::string, unsigned>, LineStatistics> lines;
  for (const auto &[pc, counts] : byInstruction) {
    std::vector<SourceLine> chain = code.linesOf(pc);
    SourceLine where = chain.empty() ? SourceLine() : SourceLine{chain[0].file, chain[0].line};
    LineStatistics &total = lines[{where.file, where.line}];
    total.where = where;
    total.bytesLoaded += counts.bytesLoaded;
    total.bytesStored += counts.bytesStored;
    total.globalRequests += counts.globalRequests;
    total.uncoalescedRequests += counts.uncoalescedRequests;
    total.sharedRequests += counts.sharedRequests;
    total.bankConflicts += counts.bankConflicts;
  }
  std::vector<LineStatistics> result;
  result.reserve(lines.size());
  for (auto &[line, total] : lines)
    result.push_back(std::move(total));
  return result;
}

} // namespace tilewright::sim
