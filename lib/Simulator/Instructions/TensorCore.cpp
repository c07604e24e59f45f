#include "Instructions/TensorCore.h"

#include "Machine/Machine.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <functional>
#include <limits>

namespace tilewright::sim {

namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Tile = std::array<Row, 4>;

/// Products of these types are exact in f32, so it changes nothing whether the add is fused.
[[gnu::always_inline]] inline void multiplyTile(const LeftOperand &a, const RightTile &b,
                                                unsigned depth, unsigned halves, Tile &sums) {
#ifdef __clang__
#pragma clang fp contract(fast)
#endif
  constexpr unsigned kParts = kWarpSize / 8;
  for (size_t half = 0; half < halves; ++half) {
    std::array<Floats8, size_t{2} * kParts> sum;
    std::memcpy(sum.data(), &sums[2 * half], sizeof sum);
    for (unsigned k = 0; k < depth; ++k) {
      std::array<Floats4, 2> columns;
      std::memcpy(columns.data(), b.columns[k].data(), sizeof columns);
      Floats8 even = __builtin_shufflevector(columns[0], columns[0], 0, 1, 2, 3, 0, 1, 2, 3);
      Floats8 odd = __builtin_shufflevector(columns[1], columns[1], 0, 1, 2, 3, 0, 1, 2, 3);
#pragma GCC unroll 4
      for (size_t part = 0; part < kParts; ++part) {
        Floats8 rows;
        std::memcpy(&rows, &a.lanes[half][k][8 * part], sizeof rows);
        sum[part] += rows * even;
        sum[kParts + part] += rows * odd;
      }
    }
    std::memcpy(&sums[2 * half], sum.data(), sizeof sum);
  }
}

using Words8 = int32_t __attribute__((vector_size(32)));

/// The narrow sum keeps this many bits below the leading one of its largest term.
constexpr int kNarrowFractionBits = 13;
constexpr int32_t kExponentMask = 0x7F800000;

/// As bits, the power of two that each number's exponent stands for, or zero for zero.
[[gnu::always_inline]] inline void findUnits(const Floats8 &numbers, float least, Floats8 &units) {
  Words8 exponents = __builtin_bit_cast(Words8, numbers) & kExponentMask;
  Words8 floor = (numbers != 0) & std::bit_cast<int32_t>(least);
  units = __builtin_bit_cast(Floats8, exponents > floor ? exponents : floor);
}

/// Aligns the products and the accumulator to the largest of their exponents, where that of a
/// product is the sum of its factors'. Each is cut off toward zero, and so is their sum.
[[gnu::always_inline]] inline void addNarrowly(const Accumulation &how,
                                               std::span<const Floats8> rows,
                                               std::span<const Floats8> columns, Floats8 &sum) {
  // Far below any product, and large enough for its reciprocal not to overflow.
  constexpr float kLeastUnit = 0x1p-100F;
  Floats8 largest;
  findUnits(sum, kLeastUnit, largest);
  largest = largest > kLeastUnit ? largest : Floats8{} + kLeastUnit;
  Floats8 plain = sum;
  for (unsigned k = 0; k < how.depth; ++k) {
    std::array<Floats8, 2> units;
    findUnits(rows[k], how.leastNormal[0], units[0]);
    findUnits(columns[k], how.leastNormal[1], units[1]);
    Floats8 unit = units[0] * units[1];
    largest = unit > largest ? unit : largest;
    plain += rows[k] * columns[k];
  }
  Words8 isFinite = (__builtin_bit_cast(Words8, plain) & kExponentMask) != kExponentMask;
  Floats8 scale = float{1 << kNarrowFractionBits} / largest;
  Words8 total = __builtin_convertvector(isFinite ? sum * scale : Floats8{}, Words8);
  for (unsigned k = 0; k < how.depth; ++k)
    total += __builtin_convertvector(isFinite ? rows[k] * columns[k] * scale : Floats8{}, Words8);
  Words8 bits = __builtin_bit_cast(Words8, __builtin_convertvector(total, Floats8) / scale);
  bits &= -(1 << (std::numeric_limits<float>::digits - 1 - kNarrowFractionBits));
  sum = isFinite ? __builtin_bit_cast(Floats8, bits) : plain;
}

[[gnu::always_inline]] inline void multiplyTileNarrowly(const Accumulation &how,
                                                        const LeftOperand &a, const RightTile &b,
                                                        Tile &sums) {
  std::array<Floats8, kMaxDepth> rows;
  std::array<Floats8, kMaxDepth> columns;
  for (size_t number = 0; number < sums.size(); ++number) {
    for (unsigned k = 0; k < how.depth; ++k) {
      Floats4 four;
      std::memcpy(&four, &b.columns[k][number % 2 * 4], sizeof four);
      columns[k] = __builtin_shufflevector(four, four, 0, 1, 2, 3, 0, 1, 2, 3);
    }
    for (size_t lane = 0; lane < kWarpSize; lane += 8) {
      for (unsigned k = 0; k < how.depth; ++k)
        std::memcpy(&rows[k], &a.lanes[number / 2][k][lane], sizeof(Floats8));
      Floats8 sum;
      std::memcpy(&sum, &sums[number][lane], sizeof sum);
      addNarrowly(how, rows, columns, sum);
      std::memcpy(&sums[number][lane], &sum, sizeof sum);
    }
  }
}

template <class Bits, class F>
[[gnu::always_inline]] inline void decodeAll(const std::byte *from, float *to, size_t count, F f) {
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, from + i * sizeof bits, sizeof bits);
    to[i] = static_cast<float>(f(bits));
  }
}

int32_t addIntegers(int32_t sum, float products, bool saturates) {
  int64_t exact = sum + static_cast<int64_t>(products);
  return static_cast<int32_t>(saturates ? std::clamp<int64_t>(exact, INT32_MIN, INT32_MAX) : exact);
}

[[gnu::always_inline]] inline void accumulate(const Accumulation &how, Row *registers,
                                              const LeftOperand &a, const RightTile &b,
                                              std::span<const Slot> in, std::span<const Slot> out) {
  // A sum of 32 products of bytes is exact in f32, so integers take the same path.
  Tile sums = {};
  for (size_t i = 0; i < in.size() && how.from.isFloat(); ++i) {
    if (how.from.bits == 32)
      sums[i] = registers[in[i]];
    else
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        for (unsigned odd = 0; odd < 2; ++odd)
          writeLane(&sums[2 * i + odd], lane, halfToFloat(registers[in[i]][lane] >> 16 * odd));
  }
  if (how.leastNormal[0] > 0)
    multiplyTileNarrowly(how, a, b, sums);
  else
    multiplyTile(a, b, how.depth, how.rows / 8, sums);

  Tile results;
  for (size_t i = 0; i < out.size(); ++i) {
    auto sum = [&](size_t index, unsigned lane) { return readLane<float>(&sums[index], lane); };
    if (how.to.format == Format::F32)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        writeLane(&results[i], lane, canonical(sum(i, lane)));
    else if (how.to.isFloat())
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        results[i][lane] = floatToHalf(sum(2 * i, lane)) | floatToHalf(sum(2 * i + 1, lane)) << 16;
    else
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        results[i][lane] = addIntegers(in.empty() ? 0 : readLane<int32_t>(registers + in[i], lane),
                                       sum(i, lane), how.saturates);
  }
  for (size_t i = 0; i < out.size(); ++i)
    registers[out[i]] = results[i];
}

/// Halves come in pairs.
Type asRegister(Type element) { return {element.kind, 32, element.format, element.bits == 16}; }

/// For each of a lane's four sums, the lanes in which one of its terms is a NaN already.
std::array<Mask, 4> findInheritedNans(const Accumulation &how, const Row *registers,
                                      const LeftOperand &a, const RightTile &b,
                                      std::span<const Slot> in) {
  std::array<Mask, 4> inherited = {};
  Type held = asRegister(how.from);
  unsigned perRegister = held.isPair ? 2 : 1;
  for (unsigned sum = 0; sum < how.rows / 4; ++sum) {
    if (!in.empty())
      inherited[sum] = findNans(registers + in[sum / perRegister], held, sum % perRegister);
    for (unsigned k = 0; k < how.depth; ++k)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        if (std::isunordered(a.lanes[sum / 2][k][lane], b.columns[k][sum % 2 * 4 + lane % 4]))
          inherited[sum] |= kLaneMasks[lane];
  }
  return inherited;
}

} // namespace

void decodeElements(Type type, const std::byte *from, float *to, size_t count) {
  runVectorized([&]() __attribute__((always_inline)) {
    if (type.format == Format::F16)
      decodeAll<uint16_t>(from, to, count, [](uint16_t bits) { return halfToFloat(bits); });
    else if (type.format == Format::BF16)
      decodeAll<uint16_t>(from, to, count, [](uint16_t bits) { return bfloatToFloat(bits); });
    else if (type.format == Format::TF32)
      decodeAll<uint32_t>(from, to, count,
                          [](uint32_t bits) { return std::bit_cast<float>(bits & ~0x1FFFU); });
    else if (type.isFloat())
      decodeAll<uint8_t>(from, to, count,
                         [&](uint8_t bits) { return decodeFloat(type.format, bits); });
    else if (type.isSigned())
      decodeAll<int8_t>(from, to, count, std::identity());
    else
      decodeAll<uint8_t>(from, to, count, std::identity());
  });
}

void LeftOperand::read(const Row *registers, std::span<const Slot> slots, Type type, unsigned rows,
                       float sign) {
  // Each register holds a run of k for eight rows, one row in every four lanes.
  unsigned run = 4 * 32 / type.bits;
  unsigned halves = rows / 8;
  std::array<float, sizeof(Row)> values;
  for (unsigned i = 0; i < slots.size(); ++i) {
    decodeElements(type, reinterpret_cast<const std::byte *>(registers + slots[i]), values.data(),
                   size_t{8} * run);
    for (unsigned row = 0; row < 8; ++row)
      for (unsigned k = 0; k < run; ++k)
        set(i % halves * 8 + row, i / halves * run + k, sign * values[row * run + k]);
  }
}

void Accumulation::narrowFor(Type a, Type b) {
  auto leastOf = [](Type type) { return type.format == Format::E4M3 ? 0x1p-6F : 0x1p-14F; };
  if (a.isFloat() && a.bits == 8)
    leastNormal = {leastOf(a), leastOf(b)};
}

void Accumulation::apply(Warp &warp, const LeftOperand &a, const RightTile &b,
                         std::span<const Slot> in, std::span<const Slot> out) const {
  Machine &machine = warp.machine;
  Row *registers = warp.rows;
  if (machine.meter)
    machine.meter->count(unit, uint64_t{2} * rows * kTileColumns * depth);
  if (machine.launch.skipsProducts) {
    for (Slot slot : out)
      registers[slot] = {};
    return;
  }

  bool tracesNans = machine.tracesNans() && to.isFloat();
  std::array<Mask, 4> inherited = {};
  if (tracesNans)
    inherited = findInheritedNans(*this, registers, a, b, in);
  runVectorized(
      [&]() __attribute__((always_inline)) { accumulate(*this, registers, a, b, in, out); });
  Type held = asRegister(to);
  unsigned perRegister = held.isPair ? 2 : 1;
  for (unsigned sum = 0; sum < rows / 4 && tracesNans; ++sum) {
    Slot slot = out[sum / perRegister];
    Mask made = findNans(registers + slot, held, sum % perRegister) & ~inherited[sum];
    machine.suspects->noteMade(warp, made, slot, held, sum % perRegister);
  }
}

Unit tensorUnitOf(Type operand) {
  return operand.bits == 8 ? Unit::Tensor8 : (operand.bits == 16 ? Unit::Tensor16 : Unit::Tensor32);
}

std::array<unsigned, 3> takeShape(Decoder &decoder) {
  std::string_view text = decoder.takeNumbered("m").value_or("");
  std::array<unsigned, 3> shape = {};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text.remove_prefix(std::from_chars(text.begin(), text.end(), shape[axis]).ptr - text.begin());
    std::string_view separator = std::array{"n", "k", ""}[axis];
    decoder.require(text.substr(0, 1) == separator);
    text.remove_prefix(separator.size());
  }
  return shape;
}

bool canMultiply(Type a, Type b, Type accumulator) {
  if (a.bits != b.bits || a.isFloat() != b.isFloat() || a.isPair || b.isPair || accumulator.isPair)
    return false;
  if (!a.isFloat())
    return a.bits == 8 && accumulator.isSigned() && accumulator.bits == 32;
  if (a.format > Format::TF32 || (a.bits > 8 && a.format != b.format))
    return false;
  return accumulator.format == Format::F32 ||
         (accumulator.format == Format::F16 && a.format <= Format::F16);
}

} // namespace tilewright::sim
