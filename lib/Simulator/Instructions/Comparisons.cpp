// Comparisons and selections.

#include "Instructions/Lanewise.h"

namespace tilewright::sim {

namespace {

/// A comparison is the set of relations for which it holds.
enum Relation : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

unsigned takeRelations(Decoder &d) {
  // The position of each name is its set of relations.
  if (auto named = d.takeOneOf({"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                "leu", "gtu", "neu", "geu"}))
    return *named;
  constexpr std::array<unsigned, 4> kUnsigned = {Less, Less | Equal, Greater, Greater | Equal};
  return kUnsigned[d.expectOneOf({"lo", "ls", "hi", "hs"})];
}

template <class T>
void emitCompare(Decoder &d, unsigned relations, Slot to, Slot a, Slot b) {
  auto when = [&](Relation relation) { return (relations & relation) != 0 ? ~0U : 0U; };
  emitLanewise(d, to, {a, b},
               [less = when(Less), equal = when(Equal), greater = when(Greater),
                unordered = when(Unordered)](T x, T y) {
                 return x < y ? less : (x == y ? equal : (x > y ? greater : unordered));
               });
}

/// The predicates of `setp` or `set`. The second is for the upper halves of pairs, and otherwise
/// for the opposite comparison; it is computed only if `wantsSecond`.
void emitPredicates(Decoder &d, Type type, std::array<Slot, 2> to, bool wantsSecond) {
  unsigned relations = takeRelations(d);
  std::optional<unsigned> logic = d.takeOneOf({"and", "or", "xor"});
  bool flushes = d.take("ftz");
  auto operand = [&](size_t index) {
    return type.isFloat() ? flushedSource(d, d.source(index, type), type, flushes)
                          : extendedSource(d, index, type);
  };
  Slot a = operand(1);
  Slot b = operand(2);
  Slot with = kNoSlot;
  if (logic) {
    with = d.scratch();
    d.emitCopy(with, d.source(3, kPredicate));
  }

  for (unsigned second = 0; second < (wantsSecond ? 2 : 1); ++second) {
    unsigned wanted = second != 0 && !type.isPair ? ~relations : relations;
    Slot result = logic ? d.scratch() : to[second];
    auto compare = [&]<class T>(T) { emitCompare<T>(d, wanted, result, a, b); };
    if (type.isHalf()) {
      unsigned shift = type.isPair ? 16 * second : 0;
      Slot x = halfAsFloat(d, a, type.format, shift);
      emitCompare<float>(d, wanted, result, x, halfAsFloat(d, b, type.format, shift));
    } else if (type.isFloat()) {
      withFloat(d, type, compare);
    } else {
      d.require(!type.isPair);
      withInteger(d, type, compare);
    }
    if (logic)
      emitLanewise(d, to[second], {result, with}, [logic = *logic](uint32_t x, uint32_t y) {
        return logic == 0 ? x & y : (logic == 1 ? x | y : x ^ y);
      });
  }
}

void decodeSetPredicate(Decoder &d) {
  auto [first, second] = d.destAndPredicate(0, kPredicate);
  emitPredicates(d, d.takeType(), {first, second}, d.operand(0).kind == Operand::Pair);
}

void decodeSet(Decoder &d) {
  Type result = d.takeType();
  Type type = d.takeType();
  d.require(result.bits <= 32);
  std::array<Slot, 2> predicates = {d.scratch(), d.scratch()};
  emitPredicates(d, type, predicates, type.isPair);
  uint32_t one = result.isFloat() ? encodeFloat(result.format, 1) : ~0U;
  emitLanewise(d, d.dest(0, result), predicates, [one, type](uint32_t low, uint32_t high) {
    return type.isPair ? (low & one & 0xFFFF) | (high & one) << 16 : low & one;
  });
}

void emitSelect(Decoder &d, Type type, Slot predicate) {
  d.require(type.bits <= 64);
  Slot a = d.source(1, type);
  Slot b = d.source(2, type);
  Slot to = d.dest(0, type);
  for (unsigned row = 0; row < type.rows(); ++row)
    emitLanewise(d, to + row, {a + row, b + row, predicate},
                 [](uint32_t x, uint32_t y, uint32_t p) { return (x & p) | (y & ~p); });
}

void decodeSelect(Decoder &d) {
  Type type = d.takeType();
  if (type.isFloat())
    d.noteFloats(type, std::array{type, type});
  emitSelect(d, type, d.source(3, kPredicate));
}

void decodeSelectBySign(Decoder &d) {
  Type type = d.takeType();
  Type sign = d.takeType();
  d.require(sign.bits == 32);
  Slot predicate = d.scratch();
  Slot value = flushedSource(d, d.source(3, sign), sign, d.take("ftz"));
  if (sign.isFloat())
    emitCompare<float>(d, Greater | Equal, predicate, value, d.constant(0));
  else
    emitCompare<int32_t>(d, Greater | Equal, predicate, value, d.constant(0));
  emitSelect(d, type, predicate);
}

void decodeTest(Decoder &d) {
  unsigned test =
      d.expectOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  withFloat(d, d.takeType(), [&]<class T>(T) {
    emitLanewise(d, [test](T a) {
      // PTX counts zero as normal.
      std::array answers = {std::isfinite(a),
                            std::isinf(a),
                            !std::isnan(a),
                            std::isnan(a),
                            std::isnormal(a) || a == 0,
                            std::fpclassify(a) == FP_SUBNORMAL};
      return answers[test];
    });
  });
}

} // namespace

void addComparisons(DecoderTable &table) {
  table["setp"] = decodeSetPredicate;
  table["set"] = decodeSet;
  table["selp"] = decodeSelect;
  table["slct"] = decodeSelectBySign;
  table["testp"] = decodeTest;
}

} // namespace tilewright::sim
