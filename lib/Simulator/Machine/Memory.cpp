#include "Machine/Memory.h"

#include "Machine/Machine.h"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace tilewright::sim {

namespace {

uint64_t endOf(const Region &region) { return region.begin + region.bytes; }

std::string hex(uint64_t value) {
  std::ostringstream text;
  text << "0x" << std::hex << value;
  return text.str();
}

int64_t elementOf(const Region &region, uint64_t address) {
  auto distance = static_cast<int64_t>(address - region.address);
  int64_t size = std::max(region.elementBytes, 1U);
  return distance / size - (distance % size < 0 ? 1 : 0);
}

std::string verbOf(const Request &request) {
  return request.direction == Direction::Load ? "load from " : "store to ";
}

void reportStrayGlobal(Warp &warp, uint64_t address, const Request &request, Origins origins) {
  if (!warp.machine.wants(FaultKind::OutOfBounds, warp.current))
    return;
  Fault fault = makeFault(FaultKind::OutOfBounds, "out-of-bounds " + verbOf(request), warp.site());
  if (const Region *region = warp.machine.global.nearest(origins, address)) {
    // A vector may start inside the storage. Name its first element outside.
    bool startsInside = address - region->begin < region->bytes;
    fault.message += nameElement(*region, startsInside ? endOf(*region) : address, fault);
    fault.message += region->bytes == 0
                         ? ": its storage is empty"
                         : ": its storage holds elements " +
                               std::to_string(elementOf(*region, region->begin)) + " to " +
                               std::to_string(elementOf(*region, endOf(*region) - 1));
  } else {
    fault.message += "address " + hex(address) + ", which is in no argument's storage";
  }
  warp.machine.raise(std::move(fault));
}

/// A kernel that over-reads on purpose still needs the elements that share a vector with the edge.
/// The rest of an aligned vector lies in the same page, so the host can read it.
Window locateEdge(const GlobalMemory &global, uint64_t address, const Request &request,
                  Origins origins) {
  uint64_t last = address + request.bytes - 1;
  if (address / kVectorBytes != last / kVectorBytes)
    return {};
  for (uint64_t byte = address; byte - address < request.bytes; ++byte) {
    if (const Region *region = global.find(origins, byte, 1)) {
      const Window &storage = global.windowOf(*region);
      return {storage.memory, address, request.bytes, storage.zero};
    }
  }
  return {};
}

Window locateGlobal(Warp &warp, uint64_t address, const Request &request, Origins origins) {
  Machine &machine = warp.machine;
  warp.cluster.hasReadGlobal = true;
  const Region *region = machine.global.find(origins, address, request.bytes);
  if (region == nullptr) {
    reportStrayGlobal(warp, address, request, origins);
    return request.direction == Direction::Load
               ? locateEdge(machine.global, address, request, origins)
               : Window();
  }
  if (region->isReadOnly && request.direction == Direction::Store) {
    if (machine.wants(FaultKind::ReadOnly, warp.current)) {
      Fault fault = makeFault(FaultKind::ReadOnly, "", warp.site());
      fault.message = "store to " + nameElement(*region, address, fault) + ", which is read-only";
      machine.raise(std::move(fault));
    }
    return {};
  }
  return machine.global.windowOf(*region);
}

Window sharedWindow(Warp &warp, uint64_t address) {
  uint32_t tag = static_cast<uint32_t>(address) >> kRankShift;
  if (tag > warp.cluster.blocks.size())
    return {};
  Block &owner = tag == 0 ? warp.block : warp.cluster.blocks[tag - 1];
  if (owner.liveWarps == 0)
    warp.fail(FaultKind::SharedRace, "access to the shared memory of a block that has exited");
  if (&owner != &warp.block)
    owner.visits[&warp] = {.epoch = warp.epoch, .pc = warp.current};
  uint64_t zero = address >> kRankShift << kRankShift;
  return {&owner.shared, zero + kSharedBase, owner.sharedBytes.size() - kSharedBase, zero};
}

Space spaceOf(uint64_t generic) {
  for (Space space : {Space::Shared, Space::Local, Space::Constant})
    if (generic >> 32 == windowOf(space) >> 32)
      return space;
  return Space::Global;
}

void reportMisaligned(Warp &warp, Place place, const Request &request) {
  if (!warp.machine.wants(FaultKind::Misaligned, warp.current))
    return;
  Fault fault = makeFault(FaultKind::Misaligned, "", warp.site());
  fault.message = "misaligned " + verbOf(request) + nameLocation(warp, place, fault) +
                  ": the address must be a multiple of " + std::to_string(request.alignment) +
                  " bytes";
  warp.machine.raise(std::move(fault));
}

/// Each lane has a frame of its own behind the same local address.
uint64_t frameOffset(const Warp &warp, const Memory &memory, unsigned lane) {
  return memory.space == Space::Local ? uint64_t{lane} * warp.code.frameBytes : 0;
}

} // namespace

template <class F>
void GlobalMemory::forEachCandidate(Origins origins, F visitor) const {
  if ((origins & pointers) == 0 || (origins & (kLoaded | kOpaque)) != 0) {
    std::ranges::for_each(regions, visitor);
    return;
  }
  for (Origins rest = origins & pointers; rest != 0; rest &= rest - 1)
    visitor(*regionOfParameter[std::countr_zero(rest)]);
}

GlobalMemory::GlobalMemory(const Code &code, const Function &entry, const Launch &launch,
                           bool tracksRaces)
    : regions(launch.regions), windows(regions.size()) {
  // Several arguments may have one address. They take the regions at that address in turn.
  for (size_t i = 0; i < std::min<size_t>(entry.parameters.size(), kTracedParameters); ++i) {
    uint64_t value = 0;
    if (entry.parameters[i].bytes == sizeof value)
      std::memcpy(&value, launch.parameters[i], sizeof value);
    auto isTaken = [&](const Region *region) {
      return std::ranges::count(regionOfParameter, region);
    };
    for (const Region &region : regions)
      if (value != 0 && region.address == value &&
          (regionOfParameter[i] == nullptr || isTaken(regionOfParameter[i]) > 1))
        regionOfParameter[i] = &region;
    pointers |= regionOfParameter[i] != nullptr ? Origins{1} << i : 0;
  }

  if (launch.checks.views != Severity::Off)
    views = std::vector<View>(regions.begin(), regions.end());

  std::vector<bool> isWritten(regions.size());
  std::unordered_set<Origins> stores;
  for (const InstructionInfo &info : code.infos)
    if (info.mayWriteGlobal && stores.insert(info.origins).second)
      forEachCandidate(info.origins,
                       [&](const Region &r) { isWritten[&r - regions.data()] = true; });

  for (const Region &region : regions)
    furthest.emplace_back(region.begin, &region);
  std::ranges::sort(furthest);

  // Regions that overlap share one memory, so that races between them are seen.
  for (size_t first = 0, last = 0; first < furthest.size(); first = last) {
    const Region *reach = furthest[first].second;
    uint64_t zero = reach->begin / kVectorBytes * kVectorBytes;
    Memory &memory = memories.emplace_back();
    memory.data = reach->host(zero);
    memory.address = zero;
    bool mayRace = false;
    do {
      const Region &region = *furthest[last].second;
      windows[&region - regions.data()] = {&memory, region.begin, region.bytes, zero, &region};
      mayRace = mayRace || isWritten[&region - regions.data()];
      reach = endOf(region) > endOf(*reach) ? &region : reach;
      furthest[last].second = reach;
    } while (++last < furthest.size() && furthest[last].first < endOf(*reach));
    if (tracksRaces && mayRace)
      memory.shadow = std::make_unique<Shadow>(endOf(*reach) - zero);
  }
}

Origins GlobalMemory::originsOf(uint64_t base) const {
  Origins origins = 0;
  for (Origins rest = pointers; rest != 0; rest &= rest - 1)
    if (regionOfParameter[std::countr_zero(rest)]->address == base)
      origins |= rest & -rest;
  return origins;
}

const Region *GlobalMemory::find(Origins origins, uint64_t address, uint64_t bytes) const {
  const Region *found = nullptr;
  auto consider = [&](const Region &region) {
    if ((found == nullptr || found->isReadOnly) && windowOf(region).holds(address, bytes))
      found = &region;
  };
  // A pointer table may declare thousands of regions, too many to try one by one.
  if ((origins & (kLoaded | kOpaque)) != 0) {
    auto after = std::ranges::upper_bound(furthest, address, {},
                                          &std::pair<uint64_t, const Region *>::first);
    if (after != furthest.begin())
      consider(*std::prev(after)->second);
  }
  if (found == nullptr || found->isReadOnly)
    forEachCandidate(origins, consider);
  return found;
}

const Region *GlobalMemory::nearest(Origins origins, uint64_t address) const {
  // Further than this from any storage, an address of unknown origin says nothing of arguments.
  constexpr uint64_t kNear = 4096;
  bool isTraced = (origins & pointers) != 0 && (origins & (kLoaded | kOpaque)) == 0;
  uint64_t least = isTraced ? ~uint64_t{0} : kNear;
  const Region *found = nullptr;
  forEachCandidate(origins, [&](const Region &region) {
    uint64_t distance = address - region.begin < region.bytes
                            ? 0
                            : std::min(region.begin - address, address - endOf(region) + 1);
    if (distance < least) {
      least = distance;
      found = &region;
    }
  });
  return found;
}

bool GlobalMemory::isInView(const Region &likeliest, Origins origins, uint64_t address) const {
  auto holds = [&](const Region &region) { return views[&region - regions.data()].holds(address); };
  bool isHeld = holds(likeliest);
  if (!isHeld)
    forEachCandidate(origins, [&](const Region &region) { isHeld = isHeld || holds(region); });
  return isHeld;
}

void inspectGlobal(Warp &warp, Element start, const Request &request, Origins origins) {
  Machine &machine = warp.machine;
  if (machine.meter)
    machine.meter->count(start, request.bytes, request.direction);
  if (machine.launch.checks.views == Severity::Off)
    return;
  const Region &region = *start.region;
  for (unsigned at = 0; at < request.bytes; at += std::max(region.elementBytes, 1U)) {
    if (machine.global.isInView(region, origins, start.address + at) ||
        !machine.wants(FaultKind::OutOfView, warp.current))
      continue;
    Fault fault = makeFault(FaultKind::OutOfView, verbOf(request), warp.site());
    fault.message += nameElement(region, start.address + at, fault) +
                     ", which is in its storage but outside the view that was passed";
    machine.raise(std::move(fault));
  }
}

std::string nameElement(const Region &region, uint64_t address, Fault &fault) {
  fault.argument = region.name;
  fault.offset = elementOf(region, address);
  return region.name + "[" + std::to_string(*fault.offset) + "]";
}

std::string nameLocation(const Warp &warp, Place place, Fault &fault) {
  if (place.memory->space == Space::Shared)
    return "shared memory at byte " + std::to_string(place.offset - kSharedBase);
  if (place.memory->space == Space::Local)
    return "local memory";
  uint64_t address = place.globalAddress();
  const GlobalMemory &global = warp.machine.global;
  const Region *region = global.find(warp.code.infos[warp.current].origins, address, 1);
  return region != nullptr ? nameElement(*region, address, fault) : "a variable of the module";
}

Window locate(Warp &warp, uint64_t address, const Request &request, Origins origins) {
  bool isWide = windowOf(request.space) == 0;
  Space space = isWide ? spaceOf(address) : request.space;
  if (space == Space::Global || (request.space == Space::Global && space != Space::Constant))
    return locateGlobal(warp, address, request, origins);

  Machine &machine = warp.machine;
  uint64_t zero = isWide ? windowOf(space) : 0;
  Window window = {&machine.image, zero, machine.imageBytes.size(), zero};
  if (space == Space::Shared) {
    window = sharedWindow(warp, address);
  } else if (space == Space::Local) {
    machine.frames.data = warp.frames.data();
    window = {&machine.frames, zero, warp.code.frameBytes, zero};
  }
  if (window.holds(address, request.bytes))
    return window;

  if (machine.wants(FaultKind::OutOfBounds, warp.current)) {
    std::string name = space == Space::Local ? "local" : "constant";
    machine.raise(makeFault(FaultKind::OutOfBounds,
                            "out-of-bounds " + verbOf(request) +
                                (space == Space::Shared ? "shared" : name) + " memory at byte " +
                                std::to_string(static_cast<int32_t>(address - window.begin)) +
                                " of " + std::to_string(window.bytes),
                            warp.site()));
  }
  return {};
}

uint64_t addressOf(const Warp &warp, const Address &address, unsigned lane) {
  const Row *base = warp.rows + address.base;
  return address.isWide ? readLane<uint64_t>(base, lane) + address.offset
                        : static_cast<uint32_t>((*base)[lane] + address.offset);
}

Place placeOf(Warp &warp, unsigned lane, uint64_t address, const Request &request) {
  Window window = locate(warp, address, request, warp.code.infos[warp.current].origins);
  if (window.memory == nullptr)
    return {};
  if (address % request.alignment != 0)
    reportMisaligned(warp, window.placeOf(address), request);
  return window.placeOf(address + frameOffset(warp, *window.memory, lane));
}

Access::Access(Warp &warp, Mask mask, const Address &address, const Request &request)
    : warp(warp), request(request), rest(mask) {
  const Row *base = warp.rows + address.base;
  uint64_t offset = address.offset;
  if (address.isWide)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      addresses[lane] = readLane<uint64_t>(base, lane) + offset;
  else
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      addresses[lane] = static_cast<uint32_t>((*base)[lane] + offset);
}

Suspects *Access::suspects() const { return region != nullptr ? warp.machine.suspects : nullptr; }

bool Access::next() {
  while (rest != 0) {
    Window window =
        locate(warp, addresses[firstLane(rest)], request, warp.code.infos[warp.current].origins);
    if (window.memory == nullptr) {
      dropped |= rest & -rest;
      rest &= rest - 1;
      continue;
    }

    memory = window.memory;
    region = window.region;
    uint64_t lastStart = window.bytes - request.bytes;
    uint64_t lowBits = 0;
    Mask inside = rest;
    for (unsigned lane : Lanes{rest}) {
      if (addresses[lane] - window.begin > lastStart) [[unlikely]]
        inside &= ~kLaneMasks[lane];
      lowBits |= addresses[lane];
    }
    mask = inside;
    rest &= ~inside;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      offsets[lane] = addresses[lane] - window.zero;

    if ((lowBits & (request.alignment - 1)) != 0)
      for (unsigned lane : Lanes{mask})
        if (addresses[lane] % request.alignment != 0)
          reportMisaligned(warp, {memory, offsets[lane]}, request);
    if (memory->space == Space::Local)
      for (unsigned lane : Lanes{mask})
        offsets[lane] += frameOffset(warp, *memory, lane);
    if (region != nullptr &&
        (warp.machine.meter || warp.machine.launch.checks.views != Severity::Off))
      for (unsigned lane : Lanes{mask})
        inspectGlobal(warp, element(lane), request, warp.code.infos[warp.current].origins);
    if (warp.machine.traffic)
      warp.machine.traffic->count(warp.current, *this, request);
    return true;
  }
  return false;
}

} // namespace tilewright::sim
