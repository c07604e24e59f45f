// Instructions in which the lanes of a warp exchange values.

#include "Instructions/Lanewise.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

/// Emits `body(warp, mask, members)`, to run once the lanes that the last operand names are there.
template <class F>
void emitCollective(Decoder &d, size_t maskIndex, F body) {
  d.require(d.take("sync"));
  d.emit([body, slot = d.source(maskIndex, kB32)](Warp &warp, Mask mask) {
    Row members = warp.rows[slot];
    Mask all = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      all |= (mask & kLaneMasks[lane]) != 0 ? members[lane] : 0;
    if (warp.converge(all))
      body(warp, mask, members);
  });
}

void decodeShuffle(Decoder &d) {
  enum Mode : uint8_t { Up, Down, Butterfly, Index };
  auto mode = static_cast<Mode>(d.expectOneOf({"up", "down", "bfly", "idx"}));
  d.require(d.take("b32"));
  std::pair<Slot, Slot> to = d.destAndPredicate(0, kB32);
  std::array from = {d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)};
  emitCollective(d, 4, [=](Warp &warp, Mask mask, const Row &) {
    const Row &values = warp.rows[from[0]];
    Row result;
    Row isInRange;
    for (int lane = 0; lane < static_cast<int>(kWarpSize); ++lane) {
      auto step = static_cast<int>(warp.rows[from[1]][lane] % kWarpSize);
      uint32_t control = warp.rows[from[2]][lane];
      auto segment = static_cast<int>(control >> 8 & 31);
      int bound = (lane & segment) | (static_cast<int>(control % 32) & ~segment);
      std::array sources = {lane - step, lane + step, lane ^ step,
                            (lane & segment) | (step & ~segment)};
      int source = sources[mode];
      bool isValid = mode == Up ? source >= bound : source <= bound;
      result[lane] = values[isValid ? source : lane];
      writeLane(&isInRange, lane, isValid);
    }
    writeRow(warp.rows[to.first], result, mask);
    writeRow(warp.rows[to.second], isInRange, mask);
  });
}

void decodeVote(Decoder &d) {
  unsigned mode = d.expectOneOf({"all", "any", "uni", "ballot"});
  Type type = d.takeType();
  Slot to = d.dest(0, type);
  Slot from = d.source(1, kPredicate);
  emitCollective(d, 2, [=](Warp &warp, Mask mask, const Row &members) {
    Mask votes = trueLanes(warp.rows[from]);
    for (unsigned lane : Lanes{mask}) {
      Mask voters = members[lane] & mask;
      Mask yes = votes & voters;
      std::array answers = {yes == voters, yes != 0, yes == voters || yes == 0};
      if (mode < answers.size())
        writeLane(warp.rows + to, lane, answers[mode]);
      else
        writeLane(warp.rows + to, lane, yes);
    }
  });
}

void decodeMatch(Decoder &d) {
  bool wantsAll = d.expectOneOf({"any", "all"}) == 1;
  Type type = d.takeType();
  d.require(type.bits == 32 || type.bits == 64);
  std::pair<Slot, Slot> to = d.destAndPredicate(0, kB32);
  Slot from = d.source(1, type);
  emitCollective(d, 2, [=](Warp &warp, Mask mask, const Row &members) {
    std::array values = {warp.rows[from], warp.rows[from + type.rows() - 1]};
    for (unsigned lane : Lanes{mask}) {
      Mask same = 0;
      for (unsigned peer : Lanes{members[lane] & mask})
        if (values[0][peer] == values[0][lane] && values[1][peer] == values[1][lane])
          same |= kLaneMasks[peer];
      bool isUnanimous = same == (members[lane] & mask);
      writeLane(warp.rows + to.first, lane, wantsAll && !isUnanimous ? 0 : same);
      writeLane(warp.rows + to.second, lane, isUnanimous);
    }
  });
}

void decodeReduce(Decoder &d) {
  unsigned op = d.expectOneOf({"add", "min", "max", "and", "or", "xor"});
  Type type = d.takeType();
  d.require(type.isInteger() && type.bits == 32);
  auto combine = [op, sign = type.isSigned() ? 1U << 31 : 0U](uint32_t a, uint32_t b) {
    bool isLess = (a ^ sign) < (b ^ sign);
    return std::array{a + b, isLess ? a : b, isLess ? b : a, a & b, a | b, a ^ b}[op];
  };
  Slot to = d.dest(0, type);
  Slot from = d.source(1, type);
  emitCollective(d, 2, [=](Warp &warp, Mask mask, const Row &members) {
    for (Mask rest = mask; rest != 0;) {
      unsigned first = firstLane(rest);
      Mask peers = members[first] & rest & ~kLaneMasks[first];
      uint32_t total = warp.rows[from][first];
      for (unsigned peer : Lanes{peers})
        total = combine(total, warp.rows[from][peer]);
      for (unsigned lane : Lanes{peers | kLaneMasks[first]})
        warp.rows[to][lane] = total;
      rest &= ~(peers | kLaneMasks[first]);
    }
  });
}

void decodeElect(Decoder &d) {
  std::pair<Slot, Slot> to = d.destAndPredicate(0, kB32);
  emitCollective(d, 1, [=](Warp &warp, Mask mask, const Row &members) {
    for (unsigned lane : Lanes{mask}) {
      unsigned leader = firstLane(members[lane] & mask);
      writeLane(warp.rows + to.first, lane, leader);
      writeLane(warp.rows + to.second, lane, lane == leader);
    }
  });
}

void decodeActiveMask(Decoder &d) {
  d.require(d.take("b32"));
  d.emit([to = d.dest(0, kB32)](Warp &warp, Mask mask) {
    for (unsigned lane : Lanes{mask})
      warp.rows[to][lane] = mask;
  });
}

} // namespace

void addWarpCollectives(DecoderTable &table) {
  table["shfl"] = decodeShuffle;
  table["vote"] = decodeVote;
  table["match"] = decodeMatch;
  table["redux"] = decodeReduce;
  table["elect"] = decodeElect;
  table["activemask"] = decodeActiveMask;
}

} // namespace tilewright::sim
