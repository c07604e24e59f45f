// wgmma.
//
// The four warps meet at each one, and the last to come computes it for all. Its operands in
// shared memory count as being read, and its result as unfinished, until a wait covers its group.

#include "Checks/Races.h"
#include "Instructions/TensorCore.h"
#include "Instructions/TensorMap.h"
#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

constexpr unsigned kRowsPerWarp = 16;
constexpr unsigned kMaxColumns = 256;
constexpr unsigned kDepthBytes = 32;

/// A matrix in shared memory, as its descriptor lays it out. A *line* is a row of A or a column
/// of B. Memory is made of core matrices: eight chunks of 16 bytes, one swizzle width apart.
class SharedMatrix {
public:
  SharedMatrix(uint64_t descriptor, Type type, bool isTransposed)
      : start(fieldOf(descriptor, 0)), leading(fieldOf(descriptor, 16)),
        stride(fieldOf(descriptor, 32)), patternOffset((descriptor >> 49 & 7) * kBankRowBytes),
        swizzleBytes(std::array{0U, 128U, 64U, 32U}[descriptor >> 62]),
        pitch(std::max(swizzleBytes, kVectorBytes)), type(type), isTransposed(isTransposed) {}

  /// Calls `set(line - first, k, value)` for every element of the eight lines from `first` on.
  template <class F>
  void read(Warp &warp, RaceCheck &check, unsigned first, F set) {
    constexpr unsigned kChunks = 8 * kDepthBytes / kVectorBytes;
    constexpr unsigned kBytes = kChunks * kVectorBytes;
    std::array<std::byte, kBytes> bytes;
    for (unsigned chunk = 0; chunk < kChunks; ++chunk) {
      uint32_t address =
          isTransposed ? alongLines(first, chunk) : alongK(first + chunk / 2, chunk % 2);
      address = swizzle(address - patternOffset, swizzleBytes) + patternOffset;
      if (!window.holds(address, kVectorBytes))
        window = locate(warp, address, {Space::Shared, kVectorBytes}, 0);
      std::byte *to = &bytes[size_t{chunk} * kVectorBytes];
      if (window.memory == nullptr) {
        std::fill_n(to, kVectorBytes, std::byte{0});
        continue;
      }
      check.read(window.placeOf(address), kVectorBytes);
      std::memcpy(to, window.placeOf(address).host(), kVectorBytes);
    }

    unsigned depth = kDepthBytes / type.bytes();
    std::array<float, kBytes> values;
    decodeElements(type, bytes.data(), values.data(), size_t{8} * depth);
    unsigned lineStep = isTransposed ? 1 : depth;
    unsigned kStep = isTransposed ? 8 : 1;
    for (unsigned k = 0; k < depth; ++k)
      for (unsigned line = 0; line < 8; ++line)
        set(line, k, values[line * lineStep + k * kStep]);
  }

private:
  static uint32_t fieldOf(uint64_t descriptor, unsigned bit) {
    return (descriptor >> bit & 0x3FFF) * kVectorBytes;
  }

  /// The first or second chunk of a line whose k is contiguous.
  uint32_t alongK(unsigned line, unsigned chunk) const {
    return start + line / 8 * stride + line % 8 * pitch +
           chunk * (swizzleBytes != 0 ? kVectorBytes : leading);
  }

  /// The chunk that holds one k of eight contiguous lines of 16-bit elements.
  uint32_t alongLines(unsigned line, unsigned k) const {
    unsigned byte = 2 * line;
    auto [lineStride, kStride] =
        swizzleBytes != 0 ? std::pair(leading, stride) : std::pair(stride, leading);
    return start + byte / pitch * lineStride + byte % pitch + k / 8 * kStride + k % 8 * pitch;
  }

  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t patternOffset;
  unsigned swizzleBytes;
  unsigned pitch;
  Type type;
  bool isTransposed;
  Window window;
};

struct WarpgroupMma {
  Accumulation accumulation;
  Type typeA;
  Type typeB;
  unsigned tiles = 0;
  std::vector<Slot> accumulator;
  /// Four registers, or one descriptor.
  std::vector<Slot> a;
  Slot b = kNoSlot;
  Slot accumulates = kNoSlot;
  float sign = 1;
  bool transposesA = false;
  bool transposesB = false;

  void operator()(Warp &warp, Mask) const {
    if (!warp.converge())
      return;
    unsigned number = warp.index / kWarpsPerGroup;
    if (number >= warp.block.warpgroups.size() || warp.live != kAllLanes)
      warp.fail(FaultKind::IllegalInstruction, "a wgmma needs all 128 threads of a warpgroup");
    if (!warp.hasFencedMma && warp.machine.wants(FaultKind::MissingFence, warp.current))
      warp.machine.raise(makeFault(FaultKind::MissingFence,
                                   "a warp's first wgmma has no wgmma.fence before it",
                                   warp.site()));
    Warpgroup &group = warp.block.warpgroups[number];
    if (group.arrived != 0 && group.pc != warp.current)
      warp.fail(FaultKind::IllegalInstruction, "the warps of a warpgroup issue different wgmmas");
    group.pc = warp.current;
    if (++group.arrived < kWarpsPerGroup)
      return warp.suspend();
    group.arrived = 0;
    multiply(std::span(warp.block.warps).subspan(size_t{number} * kWarpsPerGroup, kWarpsPerGroup),
             group.agent);
  }

private:
  using Warps = std::span<const std::unique_ptr<Warp>>;

  static uint64_t descriptorOf(Warps warps, Slot slot) {
    auto descriptor = readLane<uint64_t>(warps[0]->rows + slot, 0);
    uint64_t difference = 0;
    for (const auto &warp : warps)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        difference |= readLane<uint64_t>(warp->rows + slot, lane) ^ descriptor;
    if (difference != 0)
      warps[0]->fail(FaultKind::IllegalInstruction,
                     "the threads of a warpgroup give different descriptors to a wgmma");
    return descriptor;
  }

  void multiply(Warps warps, Agent agent) const {
    Warp &leader = *warps[0];
    Epoch group = leader.committedMmas + 1;
    // The instruction is aligned, so it comes after what any lane of its own warp has done.
    for (const auto &warp : warps)
      warp->synchronizeLanes();

    Clock common = leader.clock;
    for (const auto &warp : warps)
      common.intersect(warp->clock);
    std::array<RightTile, kMaxColumns / kTileColumns> right;
    RaceCheck check(leader, common, agent, group);
    SharedMatrix matrixB(descriptorOf(warps, b), typeB, transposesB);
    bool reads = !leader.machine.launch.skipsProducts;
    for (unsigned tile = 0; tile < tiles && reads; ++tile)
      matrixB.read(leader, check, tile * kTileColumns, [&](unsigned line, unsigned k, float value) {
        right[tile].set(k, line, value);
      });

    uint64_t descriptorA = a.size() == 1 ? descriptorOf(warps, a[0]) : 0;
    for (const auto &warp : warps) {
      LeftOperand left;
      if (reads && a.size() == 1)
        readLeft(*warp, descriptorA, RaceCheck(*warp, warp->clock, agent, group), left);
      else if (reads)
        left.read(warp->rows, a, typeA, kRowsPerWarp, sign);
      bool adds = warp->rows[accumulates][0] != 0;
      size_t perTile = accumulator.size() / tiles;
      for (unsigned tile = 0; tile < tiles; ++tile) {
        auto slots = std::span(accumulator).subspan(tile * perTile, perTile);
        accumulation.apply(*warp, left, right[tile], slots.first(adds ? perTile : 0), slots);
      }
      for (Slot slot : accumulator)
        warp->busyUntil[slot] = group;
      warp->isBlocked = false;
    }
  }

  void readLeft(Warp &warp, uint64_t descriptor, RaceCheck check, LeftOperand &left) const {
    SharedMatrix matrix(descriptor, typeA, transposesA);
    for (unsigned first = 0; first < kRowsPerWarp; first += 8)
      matrix.read(
          warp, check, warp.index % kWarpsPerGroup * kRowsPerWarp + first,
          [&](unsigned line, unsigned k, float value) { left.set(first + line, k, sign * value); });
  }
};

void decodeMultiply(Decoder &d) {
  auto [m, n, k] = takeShape(d);
  WarpgroupMma mma;
  Type typeD = d.takeType();
  mma.typeA = d.takeType();
  mma.typeB = d.takeType();
  d.require(canMultiply(mma.typeA, mma.typeB, typeD) && m == kWarpsPerGroup * kRowsPerWarp &&
            n != 0 && n % kTileColumns == 0 && n <= kMaxColumns &&
            k == kDepthBytes / mma.typeA.bytes());
  mma.accumulation = {typeD, typeD, k, kRowsPerWarp, d.take("satfinite"), tensorUnitOf(mma.typeA)};
  mma.accumulation.narrowFor(mma.typeA, mma.typeB);
  mma.tiles = n / kTileColumns;
  mma.accumulator = d.dests(0, size_t{mma.tiles} * mma.accumulation.registersPerTile(typeD), kB32);
  bool hasRegisters = d.operand(1).kind == Operand::Vector;
  mma.a = hasRegisters ? d.sources(1, 4, kB32) : d.sources(1, 1, kB64);
  mma.b = d.source(2, kB64);
  mma.accumulates = d.source(3, kPredicate);

  size_t next = 4;
  auto choose = [&](int64_t no, int64_t yes) {
    auto value = static_cast<int64_t>(d.immediate(next++));
    if (value != no && value != yes)
      d.fail("has a bad value for operand " + std::to_string(next));
    return value == yes;
  };
  if (mma.typeA.isFloat()) {
    auto ofA = choose(1, -1);
    mma.sign = ofA != choose(1, -1) ? -1 : 1;
  }
  if (mma.typeA.bits == 16) {
    mma.transposesA = !hasRegisters && choose(0, 1);
    mma.transposesB = choose(0, 1);
  }
  d.flow.kind = Flow::WarpgroupMma;
  d.emit(std::move(mma));
}

void wait(Warp &warp, uint64_t spared) {
  if (warp.committedMmas <= spared)
    return;
  warp.finishedMmas = std::max<uint32_t>(warp.finishedMmas, warp.committedMmas - spared);
  if (unsigned number = warp.index / kWarpsPerGroup; number < warp.block.warpgroups.size())
    warp.clock.advance(warp.block.warpgroups[number].agent, warp.finishedMmas);
}

template <class F>
void emitAligned(Decoder &d, F body) {
  d.emit([body](Warp &warp, Mask) {
    if (warp.converge())
      body(warp);
  });
}

void decodeWarpgroup(Decoder &d) {
  d.require(d.take("sync") && d.take("aligned"));
  if (d.take("mma_async"))
    decodeMultiply(d);
  else if (d.take("fence"))
    emitAligned(d, [](Warp &warp) { warp.hasFencedMma = true; });
  else if (d.take("commit_group"))
    emitAligned(d, [](Warp &warp) { ++warp.committedMmas; });
  else if (d.take("wait_group"))
    emitAligned(d, [spared = d.immediate(0)](Warp &warp) { wait(warp, spared); });
  else
    d.unsupported();
}

/// A kernel that sets its own limits starts with all the registers that its bounds allow.
uint64_t registersAtLaunch(const Machine &machine) {
  const Function &entry = machine.entry;
  uint64_t threads = std::max<uint64_t>(machine.launch.threads, entry.maxThreads);
  uint64_t fitting = kRegistersPerMultiprocessor / entry.minResidentBlocks / threads;
  return std::min(fitting / 8 * 8,
                  entry.maxRegisters / 8 * 8 + (entry.maxRegisters % 8 != 0 ? 8 : 0));
}

void setRegisterLimit(Warp &warp, uint64_t count, bool grows) {
  uint64_t held = warp.registerLimit != 0 ? warp.registerLimit : registersAtLaunch(warp.machine);
  if (grows ? count < held : count > held)
    warp.fail(FaultKind::IllegalInstruction, "setmaxnreg goes the wrong way, from " +
                                                 std::to_string(held) + " registers to " +
                                                 std::to_string(count));
  if (count > held + warp.block.spareRegisters) {
    warp.spinsAt = warp.current;
    warp.branch(warp.active, warp.current);
    return warp.yield();
  }
  warp.block.spareRegisters += held - count;
  warp.registerLimit = count;
}

void decodeRegisterLimit(Decoder &d) {
  bool grows = d.expectOneOf({"dec", "inc"}) == 1;
  d.require(d.take("sync") && d.take("aligned") && d.take("u32"));
  uint64_t count = d.immediate(0);
  if (count < 24 || count > 256 || count % 8 != 0)
    d.fail("expects a multiple of 8 from 24 to 256");
  emitAligned(d, [=](Warp &warp) { setRegisterLimit(warp, count, grows); });
}

} // namespace

void addWarpgroupMma(DecoderTable &table) {
  table["wgmma"] = decodeWarpgroup;
  table["setmaxnreg"] = decodeRegisterLimit;
}

} // namespace tilewright::sim
