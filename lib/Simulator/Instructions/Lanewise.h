// Instructions that apply one function to each lane. The function's signature gives the types.

#pragma once

#include "Machine/Warp.h"
#include "Parser/Decoder.h"

#include <tuple>

namespace tilewright::sim {

template <class T>
constexpr Type typeOf() {
  if constexpr (std::is_same_v<T, bool>)
    return kPredicate;
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? kF32 : kF64;
  else
    return {std::is_signed_v<T> ? Type::Signed : Type::Unsigned, sizeof(T) * 8};
}

template <class F, class Signature = decltype(&F::operator())>
struct Lanewise;

template <class F, class Result, class... Arguments>
struct Lanewise<F, Result (F::*)(Arguments...) const> {
  static constexpr Type kResult = typeOf<Result>();
  static constexpr std::array kArguments = {typeOf<Arguments>()...};
  using Sources = std::array<Slot, sizeof...(Arguments)>;

  F function;
  Slot to;
  Sources from;

  [[gnu::always_inline]] void operator()(Warp &warp, Mask mask) const {
    apply(warp.rows, mask, std::index_sequence_for<Arguments...>());
  }

  template <size_t... I>
  [[gnu::always_inline]] void apply(Row *rows, Mask mask, std::index_sequence<I...>) const {
    std::array<Row, sizeof(Result) == 8 ? 2 : 1> result;
    std::array sources = {static_cast<const Row *>(rows + from[I])...};
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      writeLane(result.data(), lane, function(readLane<Arguments>(sources[I], lane)...));
    for (unsigned row = 0; row < result.size(); ++row)
      writeRow(rows[to + row], result[row], mask);
  }
};

/// `function` also runs on the stale values of inactive lanes, so it must be total.
template <class F>
void emitLanewise(Decoder &decoder, Slot to, typename Lanewise<F>::Sources from, F function) {
  decoder.emit(Operation::vectorized(Lanewise<F>{function, to, from}));
}

/// For `op d, a, b, ...`, with the operands as they stand.
template <class F>
void emitLanewise(Decoder &decoder, F function) {
  typename Lanewise<F>::Sources from;
  for (size_t i = 0; i < from.size(); ++i)
    from[i] = decoder.source(i + 1, Lanewise<F>::kArguments[i]);
  emitLanewise(decoder, decoder.dest(0, Lanewise<F>::kResult), from, function);
}

/// Calls `body` with a zero of the unsigned type that holds `type`. Narrow types count as 32 bits.
template <class F>
void withWidth(Decoder &decoder, Type type, F body) {
  decoder.require(type.bits <= 64);
  if (type.bits == 64)
    body(uint64_t{});
  else
    body(uint32_t{});
}

/// The same, with the signedness of `type`.
template <class F>
void withInteger(Decoder &decoder, Type type, F body) {
  withWidth(decoder, type, [&]<class T>(T) {
    if (type.isSigned())
      body(std::make_signed_t<T>{});
    else
      body(T{});
  });
}

template <class F>
void withFloat(Decoder &decoder, Type type, F body) {
  decoder.require(!type.isPair && (type.format == Format::F32 || type.format == Format::F64));
  if (type.format == Format::F64)
    body(double{});
  else
    body(float{});
}

/// An integer operand, extended to 32 bits if it is narrower.
Slot extendedSource(Decoder &decoder, size_t index, Type type);

/// A float operand, with subnormals flushed to zero if `flushes`.
Slot flushedSource(Decoder &decoder, Slot from, Type type, bool flushes);

/// The f16 or bf16 at bit `shift` of an operand, as an f32.
Slot halfAsFloat(Decoder &decoder, Slot from, Format format, unsigned shift);

/// Makes the operation that was last emitted round in this direction.
void applyRounding(Decoder &decoder, Rounding rounding);

/// `.rn`, `.rz`, `.rm` or `.rp`; to nearest if there is none.
Rounding takeRounding(Decoder &decoder);

void decodeFloatArithmetic(Decoder &decoder, Type type);

} // namespace tilewright::sim
