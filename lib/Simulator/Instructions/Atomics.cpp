// atom, red and the fences.

#include "Checks/Races.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

enum class Op : uint8_t {
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Exchange,
  CompareAndSwap,
  Increment,
  Decrement
};

struct Atomic {
  Op op;
  Type type;
  Semantics semantics;
  Address address;
  std::vector<Slot> results;
  std::vector<Slot> operands;
  /// The value that a compare-and-swap stores.
  Slot swapped = kNoSlot;

  void operator()(Warp &warp, Mask mask) const;

private:
  bool updateLane(Warp &warp, unsigned lane, const Access &access) const;
  uint64_t combine(uint64_t old, uint64_t operand, uint64_t replacement, Space space) const;
  uint64_t combineFloats(uint64_t old, uint64_t operand, Space space) const;
  uint64_t read(const Warp &warp, Slot slot, unsigned lane) const {
    return type.bits == 64 ? readLane<uint64_t>(warp.rows + slot, lane)
                           : warp.rows[slot][lane] & ~0U >> (32 - type.bits);
  }
};

uint64_t Atomic::combineFloats(uint64_t old, uint64_t operand, Space space) const {
  double a = decodeFloat(type.format, old);
  double b = decodeFloat(type.format, operand);
  if (type.format == Format::F64)
    return std::bit_cast<uint64_t>(a + b);
  if (op == Op::Add && space != Space::Shared)
    return addBesideL2(type.format, old, operand);
  double chosen = op == Op::Min ? minimum(a, b) : maximum(a, b);
  return encodeFloat(type.format, op == Op::Add ? addToOdd(a, b) : chosen);
}

uint64_t Atomic::combine(uint64_t old, uint64_t operand, uint64_t replacement, Space space) const {
  if (type.isFloat() && op <= Op::Max)
    return combineFloats(old, operand, space) |
           (type.isPair ? combineFloats(old >> 16, operand >> 16, space) << 16 : 0);
  uint64_t signBit = type.isSigned() ? uint64_t{1} << (type.bits - 1) : 0;
  switch (op) {
  case Op::Add:
    return old + operand;
  case Op::Min:
    return std::min(old ^ signBit, operand ^ signBit) ^ signBit;
  case Op::Max:
    return std::max(old ^ signBit, operand ^ signBit) ^ signBit;
  case Op::And:
    return old & operand;
  case Op::Or:
    return old | operand;
  case Op::Xor:
    return old ^ operand;
  case Op::Exchange:
    return operand;
  case Op::CompareAndSwap:
    return old == operand ? replacement : old;
  case Op::Increment:
    return old >= operand ? 0 : old + 1;
  case Op::Decrement:
    return old == 0 || old > operand ? operand : old - 1;
  }
  return old;
}

void acquireObserved(Warp &warp) {
  warp.clock.acquired =
      warp.machine.history.join(warp.clock.acquired, std::exchange(warp.observed, 0));
}

/// Returns whether the memory changed.
bool Atomic::updateLane(Warp &warp, unsigned lane, const Access &access) const {
  Suspects *suspects = access.suspects();
  auto bytesOf = [&](uint64_t &value) {
    return std::as_writable_bytes(std::span(&value, 1)).first(type.bytes());
  };
  bool hasChanged = false;
  std::array<uint64_t, 8> before = {};
  for (size_t i = 0; i < operands.size(); ++i) {
    std::byte *host = access.host(lane) + i * type.bytes();
    Element element = {access.region, access.element(lane).address + i * type.bytes()};
    std::memcpy(&before[i], host, type.bytes());
    if (suspects != nullptr)
      suspects->noteLoad(warp, element, bytesOf(before[i]));
    uint64_t after =
        combine(before[i], read(warp, operands[i], lane),
                swapped != kNoSlot ? read(warp, swapped, lane) : 0, access.memory->space);
    if (suspects != nullptr)
      suspects->noteStore(warp, element, bytesOf(after));
    hasChanged |= std::memcmp(host, &after, type.bytes()) != 0;
    std::memcpy(host, &after, type.bytes());
  }
  for (size_t i = 0; i < results.size(); ++i)
    for (unsigned row = 0; row < type.rows(); ++row)
      warp.rows[results[i] + row][lane] = static_cast<uint32_t>(before[i] >> 32 * row);
  return hasChanged;
}

void Atomic::operator()(Warp &warp, Mask mask) const {
  auto bytes = static_cast<unsigned>(operands.size() * type.bytes());
  // A program that ignores the old value cannot tell whom it came after, so any order that it
  // gained would be this run's luck. It acquires only what it has already seen.
  bool learns = warp.code.infos[warp.current].isResultRead;
  if (!learns && semantics.acquires)
    acquireObserved(warp);
  Access access(warp, mask, address, {address.space, bytes, Direction::Store});
  while (access.next()) {
    for (unsigned lane : Lanes{learns ? access.mask : 0})
      observe(warp, access.host(lane), semantics);
    RaceCheck check(warp, true);
    bool hasChanged = false;
    for (unsigned lane : Lanes{access.mask}) {
      Place place = {access.memory, access.offsets[lane]};
      if (access.memory->space == Space::Shared)
        check.read(place, bytes, lane);
      check.write(place, bytes, lane, nullptr);
      hasChanged |= updateLane(warp, lane, access);
    }
    Node node = prepareRelease(warp, semantics);
    for (unsigned lane : Lanes{access.mask})
      publish(warp, access.host(lane), node, true);
    warp.machine.hasChanged |= hasChanged && access.memory->space != Space::Shared;
    if (!results.empty())
      warp.notePoll(access.host(firstLane(access.mask)), hasChanged);
  }
  for (Slot result : results)
    for (unsigned row = 0; row < type.rows() && access.dropped != 0; ++row)
      blendRow(warp.rows[result + row], {}, access.dropped);
}

void decodeAtomic(Decoder &d) {
  d.ignoreCacheHints();
  d.ignore({"noftz"});
  Atomic atomic = {static_cast<Op>(d.expectOneOf(
                       {"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"})),
                   d.takeType(), Semantics::take(d)};
  Type type = atomic.type;
  unsigned length = d.takeVectorLength();
  d.require(type.bits >= 16 && type.bits <= 64 && length * type.bytes() <= kVectorBytes);
  d.require((!type.isPair || type.isHalf()) &&
            (type.format != Format::F64 || atomic.op == Op::Add));
  size_t first = d.name() == "atom" ? 1 : 0;
  if (first == 1)
    atomic.results = d.dests(0, length, type);
  atomic.address = d.address(first, d.takeSpace());
  atomic.operands = d.sources(first + 1, length, type);
  if (atomic.op == Op::CompareAndSwap)
    atomic.swapped = d.source(first + 2, type);
  d.flow.kind = Flow::Load;
  d.flow.origins = kLoaded;
  d.info.mayWriteGlobal = atomic.address.isWide;
  d.emit(std::move(atomic));
}

void fenceAsyncProxy(Warp &warp, Mask) {
  warp.clock.advance(warp.agent, 0);
  for (Clock::Entry &entry : warp.clock.entries)
    entry.fenced = std::max(entry.fenced, entry.seen);
  warp.clock.entries[warp.agent].fenced = warp.epoch++;
}

void decodeFence(Decoder &d) {
  Semantics semantics = Semantics::take(d);
  if (d.take("proxy")) {
    d.takeSpace();
    if (d.take("async"))
      return d.emit(Operation::of(fenceAsyncProxy));
    // Aliases are read from the one memory that there is here.
    if (d.expectOneOf({"alias", "tensormap::generic"}) == 1 && d.operandCount() > 0)
      decodeMapAcquire(d);
    return;
  }
  // The cluster barrier that follows this one counts as a release even when it is relaxed.
  if (d.take("mbarrier_init"))
    return;
  if (!semantics.isStrong)
    semantics.acquires = semantics.releases = true;
  d.emit([semantics](Warp &warp, Mask) {
    if (semantics.acquires)
      acquireObserved(warp);
    if (semantics.releases) {
      Node node = prepareRelease(warp, semantics);
      warp.fenced = semantics.isLocal ? warp.machine.history.join(warp.fenced, node) : node;
    }
  });
}

} // namespace

void addAtomics(DecoderTable &table) {
  table["atom"] = table["red"] = decodeAtomic;
  table["fence"] = table["membar"] = decodeFence;
}

} // namespace tilewright::sim
