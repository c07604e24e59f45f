// From addresses to host memory, with the checks of bounds and alignment.

#pragma once

#include "Checks/Journal.h"
#include "Checks/Shadow.h"
#include "Checks/Views.h"
#include "Parser/Decoder.h"
#include "tilewright/Simulator/Simulator.h"

namespace tilewright::sim {

class Suspects;
class Warp;

/// Fills memory that holds no defined value. It is a NaN in every float format.
constexpr std::byte kPoison{0xFF};

/// Contiguous host memory: a block's shared memory, the image, a warp's frames, or the storage
/// behind one or more arguments.
struct Memory {
  Space space = Space::Global;
  std::byte *data = nullptr;
  /// Absent where no race can happen, or none is looked for.
  std::unique_ptr<Shadow> shadow;
  /// In global memory, the address of `data`.
  uint64_t address = 0;
};

/// A place in a memory.
struct Place {
  Memory *memory = nullptr;
  uint64_t offset = 0;

  std::byte *host() const { return memory->data + offset; }
  uint64_t globalAddress() const { return memory->address + offset; }
};

/// Addresses that lie in one memory.
struct Window {
  Memory *memory = nullptr;
  uint64_t begin = 0;
  uint64_t bytes = 0;
  /// The address of the memory's first byte.
  uint64_t zero = 0;
  /// If they are an argument's storage.
  const Region *region = nullptr;

  bool holds(uint64_t address, uint64_t length) const {
    return address - begin < bytes && length <= bytes - (address - begin);
  }
  Place placeOf(uint64_t address) const { return {memory, address - zero}; }
};

/// The regions of one launch.
class GlobalMemory {
public:
  GlobalMemory(const Code &code, const Function &entry, const Launch &launch, bool tracksRaces);

  /// The origins of an address that was computed from this one.
  Origins originsOf(uint64_t base) const;
  /// The region that holds the bytes, among those that an address of these origins may reach.
  const Region *find(Origins origins, uint64_t address, uint64_t bytes) const;
  /// The region to name in a report about this address, if there is any.
  const Region *nearest(Origins origins, uint64_t address) const;
  /// Whether the byte is in an element of an argument that an address of these origins may reach.
  bool isInView(const Region &likeliest, Origins origins, uint64_t address) const;
  const Window &windowOf(const Region &region) const { return windows[&region - regions.data()]; }

private:
  template <class F>
  void forEachCandidate(Origins origins, F visitor) const;

  std::span<const Region> regions;
  /// One for each region.
  std::vector<Window> windows;
  /// The same, if views are checked.
  std::vector<View> views;
  std::deque<Memory> memories;
  /// The regions in the order of their first bytes, and the one that reaches furthest so far.
  std::vector<std::pair<uint64_t, const Region *>> furthest;
  /// The parameters that are a region's address, and those regions.
  Origins pointers = 0;
  std::array<const Region *, kTracedParameters> regionOfParameter = {};
};

enum class Direction : uint8_t { Load, Store };

/// One instruction's access, apart from its addresses.
struct Request {
  Space space = Space::Generic;
  unsigned bytes = 0;
  Direction direction = Direction::Load;
  unsigned alignment = bytes;
};

/// Where an address of one lane leads. After a fault that is no error, there may be no memory.
Window locate(Warp &warp, uint64_t address, const Request &request, Origins origins);
Place placeOf(Warp &warp, unsigned lane, uint64_t address, const Request &request);
uint64_t addressOf(const Warp &warp, const Address &address, unsigned lane);

/// The optional checks and counts of an access that lies in an argument's storage.
void inspectGlobal(Warp &warp, Element start, const Request &request, Origins origins);

/// "x[3]". Also makes that the element that the fault is about.
std::string nameElement(const Region &region, uint64_t address, Fault &fault);
/// Says which argument and element, or which byte of shared memory, a fault is about.
std::string nameLocation(const Warp &warp, Place place, Fault &fault);

/// The lanes of one instruction in groups, each within one memory. There is seldom more than one.
class Access {
public:
  Access(Warp &warp, Mask mask, const Address &address, const Request &request);

  /// Moves to the next group. Lanes whose address is bad belong to none.
  bool next();
  std::byte *host(unsigned lane) const { return memory->data + offsets[lane]; }
  Element element(unsigned lane) const { return {region, memory->address + offsets[lane]}; }
  /// What is to be shown the data of this group, if anything is.
  Suspects *suspects() const;

  Memory *memory = nullptr;
  const Region *region = nullptr;
  Mask mask = 0;
  PerLane<uint64_t> offsets;
  /// The lanes that were passed over so far.
  Mask dropped = 0;

private:
  Warp &warp;
  Request request;
  Mask rest;
  PerLane<uint64_t> addresses;
};

} // namespace tilewright::sim
