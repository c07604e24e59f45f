// ld, st and their matrix forms.

#include "Checks/Races.h"
#include "Instructions/Lanewise.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

constexpr unsigned kMaxAccessBytes = 32;
using LaneBytes = std::array<std::byte, kMaxAccessBytes>;

/// An access as a run of pieces, each of which is one row or narrower.
struct Transfer {
  Address address;
  Request request;
  Semantics semantics;
  Type type;
  bool isNonCoherent = false;
  unsigned pieces = 0;
  std::array<Slot, 8> rows = {};

  void addRegisters(const std::vector<Slot> &slots) {
    for (Slot slot : slots)
      for (unsigned row = 0; row < type.rows(); ++row)
        rows[pieces++] = slot + row;
  }
};

Transfer takeTransfer(Decoder &d, size_t addressIndex, Direction direction, unsigned &length) {
  Transfer t = {
      .semantics = Semantics::take(d), .type = d.takeType(), .isNonCoherent = d.take("nc")};
  d.ignoreCacheHints();
  length = d.takeVectorLength();
  t.address = d.address(addressIndex, d.takeSpace());
  t.request = {t.address.space, length * t.type.bytes(), direction};
  d.require(t.request.bytes != 0 && t.request.bytes <= kMaxAccessBytes);
  return t;
}

template <class Piece>
void loadSuspects(Warp &warp, const Access &access, const Transfer &t) {
  for (unsigned lane : Lanes{access.mask}) {
    LaneBytes data;
    std::copy_n(access.host(lane), t.request.bytes, data.begin());
    access.suspects()->noteLoad(warp, access.element(lane), {data.data(), t.request.bytes});
    for (unsigned piece = 0; piece < t.pieces; ++piece) {
      Piece value;
      std::memcpy(&value, &data[piece * sizeof value], sizeof value);
      writeLane(warp.rows + t.rows[piece], lane, value);
    }
  }
}

template <class Piece>
void load(Warp &warp, Mask mask, const Transfer &t) {
  Access access(warp, mask, t.address, t.request);
  while (access.next()) {
    if (t.semantics.isStrong) {
      warp.notePoll(access.host(firstLane(access.mask)), false);
      for (unsigned lane : Lanes{access.mask})
        observe(warp, access.host(lane), t.semantics);
    }
    if (access.memory->shadow) {
      RaceCheck check(warp, t.semantics.isStrong);
      check.isNonCoherent = t.isNonCoherent;
      for (unsigned lane : Lanes{access.mask})
        check.read({access.memory, access.offsets[lane]}, t.request.bytes, lane);
    }
    if (access.suspects() != nullptr) {
      loadSuspects<Piece>(warp, access, t);
      continue;
    }
    for (unsigned piece = 0; piece < t.pieces; ++piece) {
      Row &row = warp.rows[t.rows[piece]];
      const std::byte *data = access.memory->data + piece * sizeof(Piece);
      for (unsigned lane : Lanes{access.mask}) {
        Piece value;
        std::memcpy(&value, data + access.offsets[lane], sizeof value);
        writeLane(&row, lane, value);
      }
    }
  }
  if (access.dropped != 0)
    for (unsigned piece = 0; piece < t.pieces; ++piece)
      blendRow(warp.rows[t.rows[piece]], {}, access.dropped);
}

template <class Piece>
LaneBytes gather(const Warp &warp, const Transfer &t, unsigned lane) {
  LaneBytes data;
  for (unsigned piece = 0; piece < t.pieces; ++piece) {
    auto value = static_cast<Piece>(warp.rows[t.rows[piece]][lane]);
    std::memcpy(&data[piece * sizeof value], &value, sizeof value);
  }
  return data;
}

/// Returns whether that changed the memory.
template <class Piece>
bool scatter(std::byte *to, const LaneBytes &data, unsigned pieces) {
  Piece difference = 0;
  for (size_t at = 0; at < pieces * sizeof(Piece); at += sizeof(Piece)) {
    Piece before;
    Piece after;
    std::memcpy(&before, to + at, sizeof before);
    std::memcpy(&after, &data[at], sizeof after);
    std::memcpy(to + at, &after, sizeof after);
    difference |= before ^ after;
  }
  return difference != 0;
}

template <class Piece>
void store(Warp &warp, Mask mask, const Transfer &t) {
  for (Access access(warp, mask, t.address, t.request); access.next();) {
    RaceCheck check(warp, t.semantics.isStrong);
    Suspects *suspects = access.suspects();
    bool hasChanged = false;
    for (unsigned lane : Lanes{access.mask}) {
      LaneBytes data = gather<Piece>(warp, t, lane);
      check.write({access.memory, access.offsets[lane]}, t.request.bytes, lane, data.data());
      if (suspects != nullptr)
        suspects->noteStore(warp, access.element(lane), {data.data(), t.request.bytes});
      hasChanged |= scatter<Piece>(access.host(lane), data, t.pieces);
    }
    if (hasChanged && access.memory->space != Space::Shared)
      warp.machine.hasChanged |= access.memory->space != Space::Local;
    if (t.semantics.isStrong) {
      Node node = prepareRelease(warp, t.semantics);
      for (unsigned lane : Lanes{access.mask})
        publish(warp, access.host(lane), node, false);
    }
  }
}

template <void (*Run)(Warp &, Mask, const Transfer &)>
void emitTransfer(Decoder &d, Transfer t) {
  d.emit([t](Warp &warp, Mask mask) { Run(warp, mask, t); });
}

/// The origins of what a load gives: a parameter's bit if it reads just that parameter.
Origins originsOfLoad(Decoder &d, const Transfer &t) {
  const Operand &base = d.operand(1).elements[0];
  if (base.kind != Operand::Symbol || base.variable.space != Space::Constant || t.pieces > 2)
    return kLoaded;
  const std::vector<Variable> &parameters = d.function.parameters;
  for (size_t i = 0; i < std::min<size_t>(parameters.size(), kTracedParameters); ++i)
    if (d.function.isEntry && parameters[i].address == base.variable.address &&
        parameters[i].bytes == sizeof(uint64_t))
      return Origins{1} << i;
  return kLoaded;
}

void decodeLoad(Decoder &d) {
  unsigned length = 0;
  Transfer t = takeTransfer(d, 1, Direction::Load, length);
  t.addRegisters(d.dests(0, length, t.type));
  d.flow.kind = Flow::Load;
  d.flow.origins = originsOfLoad(d, t);
  if (t.type.bits >= 32)
    emitTransfer<load<uint32_t>>(d, t);
  else if (t.type.bits == 16)
    (t.type.isSigned() ? emitTransfer<load<int16_t>> : emitTransfer<load<uint16_t>>)(d, t);
  else
    (t.type.isSigned() ? emitTransfer<load<int8_t>> : emitTransfer<load<uint8_t>>)(d, t);
  for (const Operand &to : d.elements(0, length))
    d.fillUpperRow(to, t.type);
}

/// `st.async`: the store lands when someone waits for the mbarrier that counts its bytes.
void storeAsync(Warp &warp, Mask mask, const Transfer &t, const Address &barrierAddress) {
  for (unsigned lane : Lanes{mask}) {
    MemoryBarrier &barrier =
        findMemoryBarrier(warp, lane, addressOf(warp, barrierAddress, lane), barrierAddress.space);
    Place place = placeOf(warp, lane, addressOf(warp, t.address, lane), t.request);
    if (place.memory == nullptr)
      continue;
    if (place.memory->space != Space::Shared)
      warp.fail(FaultKind::IllegalInstruction, "st.async must write shared memory");
    RaceCheck check(warp);
    check.record.epoch = kInFlight;
    check.write(place, t.request.bytes, lane, nullptr);
    std::fill_n(place.host(), t.request.bytes, kPoison);
    Clock released;
    warp.release(released);
    barrier.inFlight.emplace_back([=, &machine = warp.machine, bytes = t.request.bytes,
                                   record = check.record,
                                   data = gather<uint32_t>(warp, t, lane)](MemoryBarrier &self) {
      std::copy_n(data.begin(), bytes, place.host());
      RaceCheck::land(place, bytes, self.landing(record, machine));
      self.arrivals.merge(released, machine.history);
      self.addBytes(-int64_t{bytes});
    });
  }
}

void decodeStore(Decoder &d) {
  unsigned length = 0;
  Transfer t = takeTransfer(d, 0, Direction::Store, length);
  t.addRegisters(d.sources(1, length, t.type));
  d.require(t.address.space != Space::Constant);
  d.info.mayWriteGlobal = t.address.isWide;
  if (d.take("async")) {
    d.require(d.take("mbarrier::complete_tx::bytes") && t.type.bits >= 32);
    d.emit([t, barrier = d.address(2, t.address.space)](Warp &warp, Mask mask) {
      storeAsync(warp, mask, t, barrier);
    });
  } else if (t.type.bits >= 32) {
    emitTransfer<store<uint32_t>>(d, t);
  } else {
    (t.type.bits == 16 ? emitTransfer<store<uint16_t>> : emitTransfer<store<uint8_t>>)(d, t);
  }
}

/// An 8 x 8 matrix of 16-bit elements in row-major order, which is also how a row of registers
/// holds one.
Row transposed(const Row &matrix) {
  auto elements = std::bit_cast<std::array<uint16_t, 64>>(matrix);
  Row result;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    unsigned at = lane % 4 * 16 + lane / 4;
    result[lane] = elements[at] | uint32_t{elements[at + 8]} << 16;
  }
  return result;
}

/// Lane `8 * m + r` gives the address of row `r` of matrix `m`.
struct MatrixTransfer {
  Address address;
  std::vector<Slot> rows;
  bool transposes;
  Direction direction;

  void operator()(Warp &warp, Mask) const {
    if (!warp.converge())
      return;
    bool loads = direction == Direction::Load;
    std::array<Row, 4> matrices = {};
    for (size_t m = 0; m < rows.size() && !loads; ++m)
      matrices[m] = transposes ? transposed(warp.rows[rows[m]]) : warp.rows[rows[m]];

    Mask lanes = kAllLanes >> (kWarpSize - 8 * rows.size());
    for (Access access(warp, lanes, address, {address.space, kVectorBytes, direction});
         access.next();) {
      RaceCheck check(warp);
      for (unsigned lane : Lanes{access.mask}) {
        Place place = {access.memory, access.offsets[lane]};
        auto *row = reinterpret_cast<std::byte *>(&matrices[lane / 8][size_t{lane % 8} * 4]);
        if (loads) {
          check.read(place, kVectorBytes, lane);
          std::memcpy(row, place.host(), kVectorBytes);
        } else {
          check.write(place, kVectorBytes, lane, row);
          std::memcpy(place.host(), row, kVectorBytes);
        }
      }
    }

    for (size_t m = 0; m < rows.size() && loads; ++m)
      warp.rows[rows[m]] = transposes ? transposed(matrices[m]) : matrices[m];
  }
};

void decodeMatrixTransfer(Decoder &d) {
  d.require(d.take("sync") && d.take("aligned") && d.take("m8n8") && d.take("b16"));
  unsigned count = 1U << d.expectOneOf({"x1", "x2", "x4"});
  bool transposes = d.take("trans");
  Space space = d.takeSpace();
  if (d.name() == "ldmatrix")
    d.emit(
        MatrixTransfer{d.address(1, space), d.dests(0, count, kB32), transposes, Direction::Load});
  else
    d.emit(MatrixTransfer{d.address(0, space), d.sources(1, count, kB32), transposes,
                          Direction::Store});
}

void decodeMoveMatrix(Decoder &d) {
  d.require(d.take("sync") && d.take("aligned") && d.take("m8n8") && d.take("trans") &&
            d.take("b16"));
  d.emit([to = d.dest(0, kB32), from = d.source(1, kB32)](Warp &warp, Mask) {
    if (warp.converge())
      warp.rows[to] = transposed(warp.rows[from]);
  });
}

/// Instructions that only steer caches.
void decodeCacheHint(Decoder &d) {
  d.takeSpace();
  d.ignoreCacheHints();
  d.ignore({"L1", "L2", "tensormap", "fractional", "range", "cvt", "L2::evict_unchanged", "b64"});
  for (size_t i = 0; i < d.operandCount(); ++i)
    d.operand(i);
  if (d.name() == "createpolicy")
    d.emitCopy(d.dest(0, kB64), d.constant(0, 2), 2);
}

} // namespace

void addLoadsAndStores(DecoderTable &table) {
  table["ld"] = table["ldu"] = decodeLoad;
  table["st"] = decodeStore;
  table["ldmatrix"] = table["stmatrix"] = decodeMatrixTransfer;
  table["movmatrix"] = decodeMoveMatrix;
  table["prefetch"] = table["prefetchu"] = table["createpolicy"] = decodeCacheHint;
}

} // namespace tilewright::sim
