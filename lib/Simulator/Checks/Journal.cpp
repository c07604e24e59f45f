#include "Checks/Journal.h"

#include <algorithm>
#include <utility>

namespace tilewright::sim {

namespace {

constexpr uint64_t kPageBytes = 1024;

} // namespace

void Journal::save(const Region &region, uint64_t address, uint64_t bytes) {
  for (uint64_t page = address / kPageBytes; page * kPageBytes < address + bytes; ++page) {
    Key key = {&region, page};
    if (std::exchange(last, key) == key || !numbers.try_emplace(key, pages.size()).second)
      continue;
    uint64_t begin = std::max(page * kPageBytes, region.begin);
    uint64_t end = std::min((page + 1) * kPageBytes, region.begin + region.bytes);
    pages.push_back({{&region, begin}, {region.host(begin), region.host(end)}});
  }
}

void Journal::Page::write() const { std::ranges::copy(bytes, start.region->host(start.address)); }

void Journal::keepResults() {
  results = pages;
  for (Page &page : results)
    std::copy_n(page.start.region->host(page.start.address), page.bytes.size(), page.bytes.begin());
}

void Journal::undo() const {
  std::for_each(pages.rbegin(), pages.rend(), std::mem_fn(&Page::write));
}

void Journal::redo() const { std::ranges::for_each(results, &Page::write); }

std::optional<Element> Journal::Page::findDifference() const {
  auto at = std::mismatch(bytes.begin(), bytes.end(), start.region->host(start.address)).first;
  if (at == bytes.end() || start.region->isScratch)
    return std::nullopt;
  return Element{start.region, start.address + (at - bytes.begin())};
}

std::optional<Element> Journal::findDifference(const Journal &other) const {
  for (const auto &[key, number] : other.numbers)
    if (std::optional<Element> found = other.results[number].findDifference())
      return found;
  // What only this run wrote, the other left as it was.
  for (const auto &[key, number] : numbers)
    if (!other.numbers.contains(key))
      if (std::optional<Element> found = pages[number].findDifference())
        return found;
  return std::nullopt;
}

} // namespace tilewright::sim
