#include "tilewright/Runtime/Arguments.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tilewright::runtime {
namespace {

/// From this many elements on, an offset may not fit in 32 bits. Those of a tensor's last block
/// reach past its end, by up to the size of the largest block, and must not wrap into the mask.
constexpr uint64_t kHugeElements = (uint64_t(1) << 31) - (uint64_t(1) << 20);

uint16_t factsOf(int64_t value, const ArgumentUse &use) {
  const ArgumentFacts &wanted = use.wanted;
  uint64_t divisors = uint64_t(value) ^ (uint64_t(value) - 1);
  uint16_t bits = std::bit_width(uint8_t((wanted.divisor | 1) & divisors)) - 1;
  if (wanted.isOne && value == 1)
    bits |= kOne;
  if (wanted.isNonNegative && value >= 0)
    bits |= kNonNegative;
  if (value > 0 && !use.thresholds.empty())
    bits |= kFirstRange * (1 + std::ranges::count_if(use.thresholds, [&](int64_t threshold) {
                             return threshold < value;
                           }));
  return bits;
}

std::pair<unsigned, unsigned> rangeOf(uint16_t bits, const std::vector<unsigned> &thresholds) {
  if (!(bits & kRange))
    return {};
  size_t below = (bits & kRange) / kFirstRange - 1;
  return {below > 0 ? thresholds[below - 1] + 1 : 1,
          below < thresholds.size() ? thresholds[below] : kUnbounded};
}

bool isHuge(const ArgumentInfo &info) {
  return info.elementBytes != 0 && info.storage.isKnown() &&
         info.storage.end - info.storage.begin >= kHugeElements * info.elementBytes;
}

} // namespace

Span Span::of(uint64_t address, unsigned elementBytes, std::span<const int64_t> shape,
              const int64_t *strides) {
  Span span = {address, address + elementBytes};
  int64_t denseStride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 0)
      return {address, address};
    int64_t reach = (shape[axis] - 1) * (strides ? strides[axis] : denseStride) * elementBytes;
    (reach < 0 ? span.begin : span.end) += reach;
    denseStride *= shape[axis];
  }
  return span;
}

void Arguments::relocate(std::span<const Relocation> relocations) {
  for (const auto &[source, target] : relocations)
    for (size_t index = 0; index < count; ++index)
      if (const Span &storage = allInfos[index].storage;
          !storage.isEmpty() && source.contains(storage))
        allValues[index] += int64_t(target - source.begin);
}

Questions::Questions(KernelInterface interface) : asked(std::move(interface)) {
  for (unsigned index = 0; index < asked.arguments.size(); ++index)
    if (asked.arguments[index].isWritten)
      written.push_back(index);
}

bool Questions::areDisjoint(std::span<const ArgumentInfo> infos) const {
  for (unsigned target : written)
    for (unsigned other = 0; other < infos.size(); ++other)
      if (other != target && infos[target].storage.overlaps(infos[other].storage))
        return false;
  return true;
}

bool Questions::isApart(std::span<const ArgumentInfo> infos, size_t index) const {
  for (size_t other = 0; other < infos.size(); ++other)
    if (other != index && (asked.arguments[index].isWritten || asked.arguments[other].isWritten) &&
        infos[index].storage.overlaps(infos[other].storage))
      return false;
  return infos[index].elementBytes != 0;
}

void Questions::answer(const Arguments &arguments, Answers &answers) const {
  std::span<const ArgumentInfo> infos = arguments.infos();
  if (infos.size() != asked.arguments.size())
    throw std::logic_error("the launch and the compiled kernel differ in their arguments");
  for (unsigned index : written)
    if (infos[index].isReadOnly)
      throw std::invalid_argument("the kernel writes to argument '" + asked.arguments[index].name +
                                  "', which is read-only");

  uint8_t flags = asked.wantsDisjoint && areDisjoint(infos) ? Answers::kDisjoint : 0;
  for (size_t index = 0; index < infos.size(); ++index) {
    answers.data[index + 1] =
        factsOf(arguments.values()[index], asked.arguments[index]) & infos[index].usableFacts;
    if (asked.wantsDisjoint && !(flags & Answers::kDisjoint) && isApart(infos, index))
      answers.data[index + 1] |= kApart;
    if (isHuge(infos[index]))
      flags |= Answers::kHugeTensor;
  }
  answers.data[0] = flags;
  answers.size = infos.size() + 1;
}

void Questions::answer(const std::array<int64_t, 3> &grid, int64_t multiprocessors,
                       bool countsWaves, Answers &answers) const {
  if (asked.wantsManyPrograms && grid[0] >= kManyPrograms)
    answers.data[0] |= Answers::kManyPrograms;
  if (asked.wantsOneWave && countsWaves && std::ranges::max(grid) <= multiprocessors &&
      grid[0] * grid[1] * grid[2] <= multiprocessors)
    answers.data[0] |= Answers::kOneWave;
  // Any one axis may be near the limit of its type.
  if (asked.crowdingPrograms && double(grid[0]) * double(grid[1]) * double(grid[2]) >=
                                    double(asked.crowdingPrograms * multiprocessors))
    answers.data[0] |= Answers::kCrowded;
}

Facts Questions::decode(const Answers &answers) const {
  Facts facts;
  facts.disjoint = answers.data[0] & Answers::kDisjoint;
  facts.fitsOneWave = answers.data[0] & Answers::kOneWave;
  facts.hasHugeTensor = answers.data[0] & Answers::kHugeTensor;
  facts.hasManyPrograms = answers.data[0] & Answers::kManyPrograms;
  facts.isCrowded = answers.data[0] & Answers::kCrowded;
  facts.allowsSettledProvisos = !(answers.data[0] & Answers::kForbidsSettledProvisos);
  facts.allowsConditions = !(answers.data[0] & Answers::kForbidsConditions);
  for (size_t index = 0; index < asked.arguments.size(); ++index) {
    uint16_t bits = answers.data[index + 1];
    auto [least, most] = rangeOf(bits, asked.arguments[index].thresholds);
    facts.arguments.push_back({
        .divisor = 1U << (bits & kDivisible),
        .isOne = (bits & kOne) != 0,
        .isNonNegative = (bits & kNonNegative) != 0,
        .isApart = (bits & kApart) != 0,
        .least = least,
        .most = most,
    });
  }
  return facts;
}

} // namespace tilewright::runtime
