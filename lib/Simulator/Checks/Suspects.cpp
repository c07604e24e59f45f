#include "Checks/Suspects.h"

#include "Machine/Machine.h"

#include <cstring>

namespace tilewright::sim {

namespace {

/// As halves, floats and doubles, these bytes are NaNs that no arithmetic makes.
constexpr std::array<uint8_t, 4> kUnwritten = {0xB3, 0x7F, 0xF6, 0x7F};

bool hasPattern(const Region &region, uint64_t begin, uint64_t end) {
  end = std::min(end, region.begin + region.bytes);
  for (uint64_t at = std::max(begin, region.begin); at < end; ++at)
    if (*region.host(at) != std::byte{kUnwritten[at % kUnwritten.size()]})
      return false;
  return true;
}

/// An integer or an 8-bit float may be equal to the pattern by chance, so its neighbours count too.
bool isUnwritten(const Region &region, uint64_t address) {
  uint64_t end = address + region.elementBytes;
  if (!hasPattern(region, address, end))
    return false;
  if (region.format >= Format::F16)
    return true;
  bool before = hasPattern(region, address - kUnwritten.size(), address);
  bool after = hasPattern(region, end, end + kUnwritten.size());
  return region.elementBytes < kUnwritten.size() ? before && after : before || after;
}

bool isNan(Format format, uint64_t bits) {
  switch (format) {
  case Format::None:
    return false;
  case Format::F32:
    return std::isnan(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  default:
    return std::isnan(decodeFloat(format, bits));
  }
}

bool isNan(const Region &region, const std::byte *element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, std::min<size_t>(region.elementBytes, sizeof bits));
  return isNan(region.format, bits);
}

uint64_t oneOf(Format format) {
  return format == Format::F64 ? std::bit_cast<uint64_t>(1.0) : encodeFloat(format, 1);
}

/// Calls `visit(address, offset)` for each whole element among the bytes from `start` on.
template <class F>
void forEachElement(Element start, size_t bytes, F visit) {
  size_t size = start.region->elementBytes;
  if (start.region->isScratch || !std::has_single_bit(size))
    return;
  for (size_t at = (start.region->address - start.address) % size; at + size <= bytes; at += size)
    visit(start.address + at, at);
}

unsigned elementBitsOf(Type type) { return type.bits / (type.isPair ? 2 : 1); }

} // namespace

void markUnwritten(std::span<std::byte> memory) {
  for (std::byte &byte : memory)
    byte = std::byte{kUnwritten[reinterpret_cast<uint64_t>(&byte) % kUnwritten.size()]};
}

Mask findNans(const Row *rows, Type type, unsigned element) {
  unsigned first = element * elementBitsOf(type);
  Mask found = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    uint64_t bits = type.format == Format::F64 ? readLane<uint64_t>(rows, lane)
                                               : rows[first / 32][lane] >> first % 32;
    found |= isNan(type.format, bits) ? kLaneMasks[lane] : 0;
  }
  return found;
}

bool Suspects::keepsNan(const Warp &warp, Element element) {
  if (++nans == trial.nans)
    lastNan = {warp.site(), element};
  return nans <= trial.nans;
}

void Suspects::noteLoad(const Warp &warp, Element from, std::span<std::byte> data) {
  const Region &region = *from.region;
  forEachElement(from, data.size(), [&](uint64_t address, size_t at) {
    if (tracesUnwritten && isUnwritten(region, address)) {
      if (++unwritten == trial.filled)
        lastFilled = {warp.site(), {&region, address}};
      std::fill_n(&data[at], region.elementBytes,
                  unwritten <= trial.filled ? trial.filler : std::byte{0});
    } else if (tracesNans && isNan(region, &data[at]) && !keepsNan(warp, {&region, address})) {
      uint64_t one = oneOf(region.format);
      std::memcpy(&data[at], &one, std::min<size_t>(region.elementBytes, sizeof one));
    }
  });
}

void Suspects::noteStore(const Warp &warp, Element to, std::span<const std::byte> data) {
  journal.save(*to.region, to.address, data.size());
  if (!tracesNans || storedNan)
    return;
  forEachElement(to, data.size(), [&](uint64_t address, size_t at) {
    if (!storedNan && isNan(*to.region, &data[at]))
      storedNan = {warp.site(), {to.region, address}};
  });
  if (storedNan && stopsAtNan)
    warp.fail(FaultKind::Nan, "a NaN is stored");
}

void Suspects::noteOperands(const Warp &warp, const FloatStatement &statement) {
  inherited = {};
  for (auto [slot, type] : statement.operands)
    for (unsigned element = 0; element < (type.isPair ? 2 : 1); ++element)
      inherited[element] |= findNans(warp.rows + slot, type, element);
}

void Suspects::noteResult(Warp &warp, Mask mask, const FloatStatement &statement) {
  auto [slot, type] = statement.result;
  for (unsigned element = 0; element < (type.isPair ? 2 : 1); ++element)
    noteMade(warp, findNans(warp.rows + slot, type, element) & mask & ~inherited[element], slot,
             type, element);
}

void Suspects::noteMade(Warp &warp, Mask made, Slot slot, Type type, unsigned element) {
  unsigned bits = elementBitsOf(type);
  unsigned shift = element * bits % 32;
  Row *rows = warp.rows + slot + element * bits / 32;
  for (unsigned lane : Lanes{made}) {
    if (keepsNan(warp, {}))
      continue;
    if (type.format == Format::F64)
      writeLane(rows, lane, 1.0);
    else
      writeLane(rows, lane,
                static_cast<uint32_t>(((*rows)[lane] & ~(~0U >> (32 - bits) << shift)) |
                                      oneOf(type.format) << shift));
  }
}

void Suspects::spendTurn() {
  if (++turns > trial.turns)
    throw OutOfTurns();
}

} // namespace tilewright::sim
