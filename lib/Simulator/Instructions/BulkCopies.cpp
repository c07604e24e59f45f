// cp.async.bulk, with and without a tensor map, and cp.reduce.async.bulk's sums of floats.
//
// A load poisons its destination at once and lands when someone waits for its mbarrier. A store
// reads shared memory, and then writes global memory, at the last wait that allows each.

#include "Checks/Races.h"
#include "Instructions/TensorMap.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

constexpr unsigned kBoxAlignment = 128;

Element elementOf(const BulkPiece &piece) {
  return {piece.region, piece.global->address + piece.globalOffset};
}

struct BulkCopy {
  Direction direction = Direction::Load;
  Address shared;
  /// The data, or the tensor map if there are coordinates.
  Address global;
  std::vector<Slot> coordinates;
  Slot size = kNoSlot;
  Address barrier;
  Slot multicast = kNoSlot;
  bool adds = false;

  void operator()(Warp &warp, Mask mask) const {
    for (unsigned lane : Lanes{mask}) {
      auto start = static_cast<uint32_t>(addressOf(warp, shared, lane));
      std::vector<BulkPiece> pieces =
          coordinates.empty() ? splitRange(warp, lane, start) : splitBox(warp, lane, start);
      if (warp.machine.traffic) {
        uint64_t bytes = 0;
        for (const BulkPiece &piece : pieces)
          bytes += piece.bytes;
        warp.machine.traffic->countBulk(warp.current, bytes, direction);
      }
      if (direction == Direction::Load)
        startLoad(warp, lane, start, pieces);
      else
        startStore(warp, lane, std::move(pieces));
    }
  }

private:
  /// The shared memory that a copy of this many bytes uses. Nothing sensible can follow a miss.
  static Place sharedPlace(Warp &warp, uint32_t address, uint64_t bytes, unsigned alignment) {
    if (address % alignment != 0)
      warp.fail(FaultKind::Misaligned, "the shared address of a bulk copy must be a multiple of " +
                                           std::to_string(alignment) + " bytes");
    auto length = static_cast<unsigned>(std::min<uint64_t>(bytes, 1U << kRankShift));
    Window window = locate(warp, address, {Space::Shared, length}, 0);
    if (window.memory == nullptr)
      warp.fail(FaultKind::OutOfBounds, "a bulk copy leaves shared memory");
    return window.placeOf(address);
  }

  BulkPiece pieceOf(Warp &warp, Window &window, Origins origins, uint64_t address, uint32_t bytes,
                    uint32_t sharedAddress) const {
    if (bytes != 0 && !window.holds(address, bytes))
      window = locate(warp, address, {Space::Global, bytes, direction}, origins);
    if (window.memory == nullptr)
      bytes = 0;
    if (bytes != 0 && window.region != nullptr)
      inspectGlobal(warp, {window.region, address}, {Space::Global, bytes, direction}, origins);
    return {window.memory, address - window.zero, sharedAddress % (1U << kRankShift), bytes,
            window.region};
  }

  std::vector<BulkPiece> splitRange(Warp &warp, unsigned lane, uint32_t start) const {
    uint64_t address = addressOf(warp, global, lane);
    uint32_t bytes = warp.rows[size][lane];
    if ((address | bytes) % kVectorBytes != 0)
      warp.fail(FaultKind::Misaligned,
                "the address and size of a bulk copy must be multiples of 16");
    sharedPlace(warp, start, bytes, kVectorBytes);
    std::vector<BulkPiece> pieces;
    Window window;
    for (uint32_t at = 0; at < bytes; at += kVectorBytes)
      pieces.push_back(pieceOf(warp, window, warp.code.infos[warp.current].origins, address + at,
                               kVectorBytes, start + at));
    return pieces;
  }

  using Corner = std::array<int64_t, kMaxTensorRank>;

  Corner readCorner(Warp &warp, unsigned lane, const TensorMap &map) const {
    auto refuse = [&](const std::string &why) { warp.fail(FaultKind::IllegalInstruction, why); };
    if (map.rank != coordinates.size())
      refuse("a copy in " + std::to_string(coordinates.size()) +
             " dimensions uses a tensor map of " + std::to_string(map.rank));
    if (map.swizzleBytes > map.box[0] * map.strides[0])
      refuse("the simulator does not model a box whose inner side is narrower than its swizzle");
    Corner corner = {};
    for (unsigned axis = 0; axis < map.rank; ++axis) {
      corner[axis] = readLane<int32_t>(warp.rows + coordinates[axis], lane);
      if (corner[axis] < 0 && direction == Direction::Store)
        refuse("a tensor store starts at a negative coordinate");
    }
    if (corner[0] * map.strides[0] % kVectorBytes != 0)
      refuse(
          "the inner coordinate of a tensor copy must be a multiple of 16 bytes, found element " +
          std::to_string(corner[0]));
    return corner;
  }

  std::vector<BulkPiece> splitBox(Warp &warp, unsigned lane, uint32_t start) const {
    TensorMap map = TensorMap::read(warp, lane, addressOf(warp, global, lane));
    Corner corner = readCorner(warp, lane, map);
    uint64_t total = map.boxBytes();
    sharedPlace(warp, start, total, kBoxAlignment);
    const GlobalMemory &memory = warp.machine.global;
    Origins origins = memory.originsOf(map.base);
    // The GPU reads the base in place of what it fills with zeros.
    if (direction == Direction::Load && origins == 0 && !memory.find(kOpaque, map.base, 1))
      warp.fail(FaultKind::OutOfBounds, "a load's tensor map starts outside every array");
    // Coordinates that are worked out from the base are a distance to some other memory.
    if ((origins & warp.code.infos[warp.current].origins) != 0)
      origins = kOpaque;
    auto elementBytes = static_cast<int64_t>(map.strides[0]);
    int64_t rowBytes = map.box[0] * elementBytes;
    int64_t rowEnd = static_cast<int64_t>(map.extents[0]) * elementBytes;

    std::vector<BulkPiece> pieces;
    pieces.reserve(total / kVectorBytes);
    Window window;
    for (uint64_t row = 0; row < total / rowBytes; ++row) {
      uint64_t address = map.base;
      bool isInside = true;
      for (uint64_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
        uint64_t index = corner[axis] + rest % map.box[axis];
        isInside = isInside && index < map.extents[axis];
        address += index * map.strides[axis];
      }
      for (int64_t at = 0; at < rowBytes; at += kVectorBytes) {
        int64_t column = corner[0] * elementBytes + at;
        int64_t bytes =
            isInside && column >= 0 ? std::clamp<int64_t>(rowEnd - column, 0, kVectorBytes) : 0;
        // The GPU clips a store's rows only to whole pieces.
        if (direction == Direction::Store && bytes != 0)
          bytes = kVectorBytes;
        uint32_t to = swizzle(start + row * rowBytes + at, map.swizzleBytes);
        pieces.push_back(pieceOf(warp, window, origins, address + column, bytes, to));
      }
    }
    return pieces;
  }

  void startLoad(Warp &warp, unsigned lane, uint32_t start,
                 const std::vector<BulkPiece> &pieces) const {
    RaceCheck sourceCheck(warp, warp.clock, warp.agent, warp.epoch);
    std::vector<std::byte> data(pieces.size() * kVectorBytes);
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (Place from = {pieces[i].global, pieces[i].globalOffset}; pieces[i].bytes != 0) {
        sourceCheck.read(from, pieces[i].bytes, lane);
        std::memcpy(&data[i * kVectorBytes], from.host(), pieces[i].bytes);
        if (warp.machine.suspects != nullptr && pieces[i].region != nullptr)
          warp.machine.suspects->noteLoad(warp, elementOf(pieces[i]),
                                          {&data[i * kVectorBytes], pieces[i].bytes});
      }
    }

    auto signal = static_cast<uint32_t>(addressOf(warp, barrier, lane));
    if (multicast == kNoSlot)
      return deliver(warp, lane, start, signal, pieces, std::move(data));
    for (unsigned rank : Lanes{warp.rows[multicast][lane] & 0xFFFF}) {
      auto inPeer = [&](uint32_t at) { return at % (1U << kRankShift) | (rank + 1) << kRankShift; };
      deliver(warp, lane, inPeer(start), inPeer(signal), pieces, data);
    }
  }

  void deliver(Warp &warp, unsigned lane, uint32_t start, uint32_t signal,
               const std::vector<BulkPiece> &pieces, std::vector<std::byte> data) const {
    Memory *memory = sharedPlace(warp, start, data.size(), kVectorBytes).memory;
    MemoryBarrier &barrier = findMemoryBarrier(warp, lane, signal, Space::Shared);
    RaceCheck check(warp, warp.clock, warp.agent, kInFlight);
    for (const BulkPiece &piece : pieces) {
      check.write({memory, piece.sharedOffset}, kVectorBytes, lane, nullptr);
      std::fill_n(memory->data + piece.sharedOffset, kVectorBytes, kPoison);
    }
    // A peer that sees the data knows that the copy was issued, and may then exit.
    Epoch issued = memory != &warp.block.shared ? warp.epoch++ : 0;
    barrier.inFlight.emplace_back([memory, issued, isAlone = multicast == kNoSlot,
                                   issuer = warp.agent, &machine = warp.machine,
                                   record = check.record, pieces,
                                   data = std::move(data)](MemoryBarrier &self) {
      Record landed = self.landing(record, machine);
      for (size_t i = 0; i < pieces.size(); ++i) {
        const BulkPiece &piece = pieces[i];
        std::memcpy(memory->data + piece.sharedOffset, &data[i * kVectorBytes], kVectorBytes);
        RaceCheck::land({memory, piece.sharedOffset}, kVectorBytes, landed);
        if (isAlone && piece.bytes != 0)
          RaceCheck::finishRead({piece.global, piece.globalOffset}, piece.bytes, record, landed);
      }
      self.arrivals.advance(issuer, issued);
      self.addBytes(-static_cast<int64_t>(data.size()));
    });
  }

  Format addendsOf(Warp &warp, unsigned lane) const {
    TensorMap map = TensorMap::read(warp, lane, addressOf(warp, global, lane));
    if (map.kind == ElementKind::Unsigned)
      warp.fail(FaultKind::IllegalInstruction, "the simulator models bulk sums only of floats");
    if (map.kind == ElementKind::BFloat)
      return Format::BF16;
    return map.strides[0] == 2 ? Format::F16 : Format::F32;
  }

  void startStore(Warp &warp, unsigned lane, std::vector<BulkPiece> pieces) const {
    auto [entry, isNew] = warp.bulkStores.try_emplace(lane);
    BulkStores &stores = entry->second;
    if (isNew) {
      stores.reader = warp.cluster.addAgent();
      stores.writer = warp.cluster.addAgent();
    }
    std::erase_if(pieces, [](const BulkPiece &piece) { return piece.bytes == 0; });
    uint32_t group = stores.committed + 1;
    RaceCheck reads(warp, warp.clock, stores.reader, group);
    RaceCheck writes(warp, warp.clock, stores.writer, group);
    writes.record.isStrong = adds;
    for (const BulkPiece &piece : pieces) {
      Place from = {&warp.block.shared, piece.sharedOffset};
      reads.read(from, piece.bytes, lane);
      writes.write({piece.global, piece.globalOffset}, piece.bytes, lane, from.host());
      if (warp.machine.suspects != nullptr && piece.region != nullptr && !adds)
        warp.machine.suspects->noteStore(warp, elementOf(piece), {from.host(), piece.bytes});
    }
    stores.pending.push_back({std::move(pieces), group, warp.current,
                              adds ? std::optional(addendsOf(warp, lane)) : std::nullopt});
  }
};

void addTo(Warp &warp, const BulkPiece &piece, const std::byte *addends, Format format) {
  Suspects *suspects = piece.region != nullptr ? warp.machine.suspects : nullptr;
  std::byte *target = piece.global->data + piece.globalOffset;
  std::vector<std::byte> sums(target, target + piece.bytes);
  if (suspects != nullptr)
    suspects->noteLoad(warp, elementOf(piece), sums);
  unsigned size = format == Format::F32 ? 4 : 2;
  for (unsigned at = 0; at < piece.bytes; at += size) {
    uint64_t old = 0;
    uint64_t addend = 0;
    std::memcpy(&old, &sums[at], size);
    std::memcpy(&addend, addends + at, size);
    uint64_t sum = addBesideL2(format, old, addend);
    std::memcpy(&sums[at], &sum, size);
  }
  if (suspects != nullptr)
    suspects->noteStore(warp, elementOf(piece), sums);
  std::ranges::copy(sums, target);
}

/// Finishes the reads of the groups up to `last`, and their writes too if `writes`.
void finish(Warp &warp, BulkStores &stores, uint32_t last, bool writes) {
  for (BulkStores::Store &store : stores.pending) {
    if (store.group > last || std::exchange(store.hasRead, true))
      continue;
    for (const BulkPiece &piece : store.pieces) {
      const std::byte *from = warp.block.shared.data + piece.sharedOffset;
      store.data.insert(store.data.end(), from, from + kVectorBytes);
    }
  }
  warp.clock.advance(stores.reader, last);
  if (!writes)
    return;
  for (; !stores.pending.empty() && stores.pending.front().group <= last;
       stores.pending.pop_front()) {
    const BulkStores::Store &store = stores.pending.front();
    const std::byte *data = store.data.data();
    for (const BulkPiece &piece : store.pieces) {
      if (store.addends)
        addTo(warp, piece, data, *store.addends);
      else
        std::memcpy(piece.global->data + piece.globalOffset, data, piece.bytes);
      data += kVectorBytes;
    }
    warp.machine.hasChanged = true;
  }
  warp.clock.advance(stores.writer, last);
}

void decodeGroups(Decoder &d, bool commits) {
  bool writes = !commits && !d.take("read");
  uint64_t spared = commits ? 0 : d.immediate(0);
  d.emit([=](Warp &warp, Mask mask) {
    for (auto &[lane, stores] : warp.bulkStores) {
      if ((mask & kLaneMasks[lane]) == 0)
        continue;
      if (commits)
        ++stores.committed;
      else if (stores.committed > spared)
        finish(warp, stores, stores.committed - spared, writes);
    }
  });
}

} // namespace

void finishBulkStores(Warp &warp) {
  Machine &machine = warp.machine;
  for (auto &[lane, stores] : warp.bulkStores) {
    for (const BulkStores::Store &store : stores.pending)
      if (!store.hasRead && machine.wants(FaultKind::MissingWait, store.pc))
        machine.raise(makeFault(FaultKind::MissingWait,
                                "a thread exits before its bulk store has read shared memory",
                                machine.siteOf(store.pc, warp.program)));
    finish(warp, stores, stores.committed + 1, true);
  }
}

void decodeBulkCopy(Decoder &d) {
  if (std::optional<unsigned> kind = d.takeOneOf({"commit_group", "wait_group"}))
    return decodeGroups(d, *kind == 0);
  d.ignoreCacheHints();
  d.ignore({"tile"});
  unsigned rank = d.take("tensor") ? d.expectOneOf({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  if (d.take("prefetch")) {
    d.require(d.take("L2") && d.take("global"));
    d.operand(rank != 0 ? 0 : 1);
    return;
  }

  bool loads = d.takeSpace() == Space::Shared;
  d.require(d.takeSpace() == (loads ? Space::Global : Space::Shared));
  d.require(d.take(loads ? "mbarrier::complete_tx::bytes" : "bulk_group"));
  size_t globalIndex = loads ? 1 : 0;
  BulkCopy copy = {loads ? Direction::Load : Direction::Store,
                   d.address(1 - globalIndex, Space::Shared),
                   d.address(globalIndex, rank != 0 ? Space::Generic : Space::Global)};
  copy.adds = d.take("reduce");
  d.require(!copy.adds || (d.take("add") && rank != 0 && !loads));
  size_t next = 2;
  if (rank == 0) {
    copy.size = d.source(next++, kB32);
  } else {
    const std::vector<Operand> &parts = d.operand(globalIndex).elements;
    if (parts.size() != 2 || parts[1].elements.size() != rank)
      d.fail("expects a tensor map and " + std::to_string(rank) + " coordinates");
    for (const Operand &coordinate : parts[1].elements)
      copy.coordinates.push_back(d.source(coordinate, kB32));
    d.flow.address = kNoSlot;
    d.flow.coordinates = copy.coordinates;
  }
  if (loads)
    copy.barrier = d.address(next++, Space::Shared);
  if (loads && d.take("multicast::cluster"))
    copy.multicast = d.source(next, kB32);
  d.info.mayWriteGlobal = !loads;
  d.emit(std::move(copy));
}

} // namespace tilewright::sim
