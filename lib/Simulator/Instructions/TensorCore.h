// One warp's share of a matrix product, for mma and wgmma alike.
//
// Both keep the accumulator in tiles of 16 x 8, as four values in each lane: lane `l` has columns
// `2 * (l % 4)` and the next, of rows `l / 4` and eight below. The operands are spread out so that
// the product can be taken in that layout, without moving the accumulator.
//
// Products are exact and are added in f32, in the order of k. The GPU adds them with more bits
// and truncates, so the last bits of a sum differ. But `wgmma` adds those of 8-bit floats with far
// fewer bits, and that is imitated bit for bit. Ada's `mma` is reported to keep as few, and gets
// the same model.

#pragma once

#include "Parser/Decoder.h"

#include <span>

namespace tilewright::sim {

/// A product is 32 bytes deep at most.
constexpr unsigned kMaxDepth = 32;
constexpr unsigned kTileColumns = 8;

/// Converts packed elements of at most 32 bits.
void decodeElements(Type type, const std::byte *from, float *to, size_t count);

/// 16 rows of A.
struct LeftOperand {
  /// For the upper and the lower eight rows, and each k, the element of each lane's row.
  alignas(32) std::array<std::array<PerLane<float>, kMaxDepth>, 2> lanes;

  void set(unsigned row, unsigned k, float value) {
    std::fill_n(&lanes[row / 8][k][size_t{row % 8} * 4], 4, value);
  }
  /// From registers that hold `rows` rows between them.
  void read(const Row *registers, std::span<const Slot> slots, Type type, unsigned rows,
            float sign);
};

/// Eight columns of B.
struct RightTile {
  /// For each k, the even columns and then the odd.
  alignas(32) std::array<std::array<float, kTileColumns>, kMaxDepth> columns;

  void set(unsigned k, unsigned column, float value) {
    columns[k][column % 2 * 4 + column / 2] = value;
  }
};

struct Accumulation {
  Type from;
  Type to;
  unsigned depth = 0;
  /// 8 or 16.
  unsigned rows = 16;
  bool saturates = false;
  Unit unit = Unit::Tensor16;
  /// For the narrow sum: the smallest normal numbers of the two operands' types. Otherwise zero.
  std::array<float, 2> leastNormal = {};

  /// Makes it the narrow sum, if the operands are 8-bit floats.
  void narrowFor(Type a, Type b);
  unsigned registersPerTile(Type type) const { return rows / 4 * type.bits / 32; }
  /// `out = a * b + in` for one tile. An empty `in` is zero.
  void apply(Warp &warp, const LeftOperand &a, const RightTile &b, std::span<const Slot> in,
             std::span<const Slot> out) const;
};

/// The unit that multiplies operands of this type.
Unit tensorUnitOf(Type operand);

/// The M, N and K of a modifier such as `.m16n8k16`.
std::array<unsigned, 3> takeShape(Decoder &decoder);

/// Whether tensor cores multiply these types and add the products to that one.
bool canMultiply(Type a, Type b, Type accumulator);

} // namespace tilewright::sim
