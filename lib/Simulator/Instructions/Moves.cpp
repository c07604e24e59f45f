// Copies between registers, and conversions of addresses.

#include "Instructions/Lanewise.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

Type partOf(Decoder &d, Type whole, size_t count) {
  d.require((count == 1 || count == 2 || count == 4) && whole.bits >= 8 * count);
  return {Type::Bits, static_cast<unsigned>(whole.bits / count)};
}

void decodePack(Decoder &d, Type type, size_t count) {
  Type part = partOf(d, type, count);
  std::vector<Slot> parts = d.sources(1, count, part);
  Slot to = d.dest(0, type);
  d.flow.origins = kLoaded;
  for (size_t i = 0; i < count; ++i) {
    Slot row = to + i * part.bits / 32;
    unsigned shift = i * part.bits % 32;
    if (shift == 0)
      d.emitCopy(row, parts[i], part.rows());
    else
      emitLanewise(d, row, {row, parts[i]}, [shift](uint32_t low, uint32_t high) {
        return (low & ((1U << shift) - 1)) | high << shift;
      });
  }
}

void decodeUnpack(Decoder &d, Type type, size_t count) {
  Type part = partOf(d, type, count);
  std::vector<Slot> parts = d.dests(0, count, part);
  Slot from = d.source(1, type);
  for (size_t i = 0; i < count; ++i) {
    Slot row = from + i * part.bits / 32;
    unsigned shift = i * part.bits % 32;
    if (shift == 0)
      d.emitCopy(parts[i], row, part.rows());
    else
      emitLanewise(d, parts[i], {row}, [shift](uint32_t a) { return a >> shift; });
  }
}

void decodeMove(Decoder &d) {
  Type type = d.takeType();
  d.flow.kind = Flow::Copy;
  if (d.operand(0).kind == Operand::Vector)
    decodeUnpack(d, type, d.operand(0).elements.size());
  else if (d.operand(1).kind == Operand::Vector)
    decodePack(d, type, d.operand(1).elements.size());
  else
    d.emitCopy(d.dest(0, type), d.source(1, type), type.rows());
}

void decodeConvertAddress(Decoder &d) {
  bool toSpace = d.take("to");
  Space space = d.takeSpace();
  Type type = d.takeType();
  d.require(space != Space::Generic && (type.bits == 64 || (toSpace && type.bits == 32)));
  Slot to = d.dest(0, type);
  if (space == Space::Global)
    return d.emitCopy(to, d.source(1, type), type.rows());
  d.emitCopy(to, d.source(1, kB32));
  if (type.bits == 64)
    d.emitCopy(to + 1, d.constant(toSpace ? 0 : windowOf(space) >> 32));
}

void decodeIsSpace(Decoder &d) {
  emitLanewise(d, [space = d.takeSpace()](uint64_t address) {
    return space == Space::Global ? address < windowOf(Space::Shared)
                                  : address >> 32 == windowOf(space) >> 32;
  });
}

void decodeMapAddress(Decoder &d) {
  d.takeSpace();
  Type type = d.takeType();
  d.require(type.bits == 32 || type.bits == 64);
  Slot from = d.source(1, type);
  Slot to = d.dest(0, type);
  emitLanewise(d, to, {from, d.source(2, kB32)}, [](uint32_t address, uint32_t rank) {
    return address % (1U << kRankShift) | (std::min(rank, 254U) + 1) << kRankShift;
  });
  d.emitCopy(to + 1, from + 1, type.rows() - 1);
}

void decodeReadClock(Decoder &d) {
  d.emit([to = d.dest(0, kB64)](Warp &warp, Mask) {
    // Fast enough that a wait of some milliseconds takes few turns of a loop.
    constexpr uint64_t kTicksPerReading = 1024;
    warp.machine.ticks += kTicksPerReading;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      writeLane(warp.rows + to, lane, warp.machine.ticks);
  });
}

} // namespace

void addMoves(DecoderTable &table) {
  table["mov"] = decodeMove;
  table["cvta"] = decodeConvertAddress;
  table["isspacep"] = decodeIsSpace;
  table["mapa"] = decodeMapAddress;
  table[kReadClock] = decodeReadClock;
}

} // namespace tilewright::sim
