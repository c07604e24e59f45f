// mma.sync.

#include "Instructions/TensorCore.h"
#include "Machine/Warp.h"

namespace tilewright::sim {

namespace {

struct Operands {
  std::vector<Slot> d;
  std::vector<Slot> a;
  std::vector<Slot> b;
  std::vector<Slot> c;
};

struct Mma {
  Operands operands;
  Type typeA;
  Type typeB;
  Accumulation accumulation;

  void operator()(Warp &warp, Mask) const {
    if (!warp.converge())
      return;
    LeftOperand a;
    a.read(warp.rows, operands.a, typeA, accumulation.rows, 1);
    RightTile b;
    unsigned run = 4 * 32 / typeB.bits;
    std::array<float, sizeof(Row)> values;
    for (unsigned i = 0; i < operands.b.size(); ++i) {
      decodeElements(typeB, reinterpret_cast<const std::byte *>(warp.rows + operands.b[i]),
                     values.data(), size_t{kTileColumns} * run);
      for (unsigned column = 0; column < kTileColumns; ++column)
        for (unsigned k = 0; k < run; ++k)
          b.set(i * run + k, column, values[column * run + k]);
    }
    accumulation.apply(warp, a, b, operands.c, operands.d);
  }
};

/// In f64 the GPU does a chain of fused multiply-adds in the order of k.
void multiplyDoubles(Warp &warp, const Operands &operands) {
  size_t halves = operands.d.size() / 2;
  auto at = [&](Slot slot, unsigned lane) { return readLane<double>(warp.rows + slot, lane); };
  std::array<PerLane<double>, 4> sums;
  for (size_t i = 0; i < operands.d.size(); ++i) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      unsigned column = lane % 4 * 2 + i % 2;
      double sum = at(operands.c[i], lane);
      for (unsigned k = 0; k < 4 * operands.b.size(); ++k)
        sum = std::fma(at(operands.a[k / 4 * halves + i / 2], lane / 4 * 4 + k % 4),
                       at(operands.b[k / 4], column * 4 + k % 4), sum);
      sums[i][lane] = sum;
    }
  }
  for (size_t i = 0; i < operands.d.size(); ++i)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      writeLane(warp.rows + operands.d[i], lane, sums[i][lane]);
}

void decodeMma(Decoder &d) {
  d.require(d.take("sync") && d.take("aligned") && d.expectOneOf({"row", "col"}) == 0 &&
            d.take("col"));
  auto [m, n, k] = takeShape(d);
  d.require((m == 8 || m == 16) && n == kTileColumns && k != 0 && k <= kMaxDepth);
  std::array types = {d.takeType(), d.takeType(), d.takeType(), d.takeType()};
  auto [typeD, typeA, typeB, typeC] = types;

  if (std::ranges::all_of(types, [](Type type) { return type.format == Format::F64; })) {
    d.ignore({"rn"});
    d.require(k % 4 == 0);
    Operands operands = {d.dests(0, m / 4, kF64), d.sources(1, m * k / kWarpSize, kF64),
                         d.sources(2, k / 4, kF64), d.sources(3, m / 4, kF64)};
    return d.emit([operands](Warp &warp, Mask) {
      if (warp.converge())
        multiplyDoubles(warp, operands);
    });
  }

  d.require(canMultiply(typeA, typeB, typeC) && canMultiply(typeA, typeB, typeD));
  unsigned runs = k * typeA.bytes() / kVectorBytes;
  d.require((runs == 1 || runs == 2) && k * typeA.bytes() % kVectorBytes == 0);
  Accumulation how = {typeC, typeD, k, m, d.take("satfinite"), tensorUnitOf(typeA)};
  constexpr unsigned kAda = 89;
  if (d.builder.isa.capability == kAda)
    how.narrowFor(typeA, typeB);
  d.emit(Mma{{d.dests(0, how.registersPerTile(typeD), kB32), d.sources(1, runs * m / 8, kB32),
              d.sources(2, runs, kB32), d.sources(3, how.registersPerTile(typeC), kB32)},
             typeA,
             typeB,
             how});
}

} // namespace

void addWarpMma(DecoderTable &table) { table["mma"] = decodeMma; }

} // namespace tilewright::sim
