// Converts pairs of small integers, such as quantised weights, to 16-bit floats without `cvt`.
//
// An integer that fits in the mantissa of a power of two whose last place is one needs only an
// `or` to become their sum. The power, and the zero point with it, is then subtracted exactly.

#include "Arithmetic.h"
#include "tilewright/Analysis/Index/Strides.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;
using namespace llvm::PatternMatch;

/// The bits of a shift's amount that choose one of a word's bytes.
constexpr uint64_t kByteStarts = 24;

/// `power` plus the `bits` of each half of `word`.
Value *abovePower(Builder &builder, Value *word, uint32_t bits, llvm::Constant *powers) {
  // With two constants, the assembler would keep `and` and `or` apart.
  Values merged = emitPtx(
      builder, "lop3.b32 $0, $1, $2, $3, 0xEA;", word->getType(),
      {word, builder.getInt32(bits << 16 | bits), builder.CreateBitCast(powers, word->getType())},
      Effects::None);
  return builder.CreateBitCast(merged[0], powers->getType());
}

/// The bits that the integer may have set. LLVM's analysis would be misled by unfinished loops.
uint64_t possibleBitsOf(Value *integer) {
  Value *source = nullptr;
  uint64_t constant = 0;
  uint64_t all = llvm::maxUIntN(integer->getType()->getIntegerBitWidth());
  if (match(integer, m_c_And(m_Value(), m_ConstantInt(constant))))
    return constant;
  if (match(integer, m_LShr(m_Value(source), m_ConstantInt(constant))))
    return possibleBitsOf(source) >> std::min<uint64_t>(constant, 63);
  if (match(integer, m_CombineOr(m_ZExt(m_Value(source)), m_Trunc(m_Value(source)))))
    return possibleBitsOf(source) & all;
  return all;
}

/// `(word >> start) >> offset`, where `start` is that of one of the word's bytes.
struct PlaceInByte {
  static PlaceInByte of(Value *shifted) {
    llvm::Type *type = shifted->getType();
    Value *word = nullptr;
    uint64_t amount = 0;
    if (!match(shifted, m_Shr(m_Value(word), m_ConstantInt(amount))))
      word = shifted;
    Value *inner = nullptr;
    Value *start = nullptr;
    if (amount < 8 && match(word, m_Shr(m_Value(inner), m_Value(start))) &&
        match(start, m_And(m_Value(), m_SpecificInt(kByteStarts))))
      return {inner, start, amount};
    return {word, llvm::ConstantInt::get(type, amount & ~7), amount & 7};
  }

  Value *word;
  Value *start;
  uint64_t offset;
};

/// Integers from `least` to `most`, as floats that are too large by `excess`.
struct Floats {
  Value *pair;
  int64_t excess;
  int64_t least;
  int64_t most;
};

class Converter {
public:
  Converter(Builder &builder, llvm::Type *half)
      : builder(builder), pairType(llvm::FixedVectorType::get(half, 2)),
        power(1 << (half->getFPMantissaWidth() - 1)) {}

  Value *convert(Value *low, Value *high, bool isSigned) {
    std::optional<Floats> floats = ofDifference(low, high);
    if (!floats)
      floats = ofField(low, high);
    if (!floats || std::abs(floats->excess) > 2 * power)
      return nullptr;
    unsigned width = low->getType()->getIntegerBitWidth();
    bool fits = isSigned ? llvm::isIntN(width, floats->least) && llvm::isIntN(width, floats->most)
                         : floats->least >= 0 && llvm::isUIntN(width, floats->most);
    if (!fits)
      return nullptr;
    return floats->excess ? builder.CreateFSub(floats->pair, number(floats->excess)) : floats->pair;
  }

  /// A byte's low seven bits, and its top bit, are two such fields.
  Value *convertBytes(Value *pair, bool isSigned) {
    Value *bytes = builder.CreateZExt(packWords(builder, unpackVector(builder, pair))[0],
                                      builder.getInt32Ty());
    Value *spread = permute(bytes, builder.getInt32(0), 0x1100);
    Value *low = abovePower(builder, spread, 0x7f, number(power));
    Value *top = abovePower(builder, spread, 0x80, number(power));
    if (isSigned)
      return builder.CreateFSub(low, top);
    return builder.CreateFAdd(low, builder.CreateFSub(top, number(2 * power)));
  }

private:
  llvm::Constant *number(int64_t value) const {
    return llvm::ConstantFP::get(pairType, static_cast<double>(value));
  }

  Value *permute(Value *a, Value *b, uint32_t selector) {
    return builder.CreateIntrinsic(llvm::Intrinsic::nvvm_prmt, {a, b, builder.getInt32(selector)});
  }

  /// A word whose halves start with the `width` low bits of each integer.
  Value *inHalves(Value *low, Value *high, unsigned width) {
    auto asWord = [&](Value *each) {
      return builder.CreateZExtOrTrunc(each, builder.getInt32Ty());
    };
    PlaceInByte first = PlaceInByte::of(low);
    PlaceInByte second = PlaceInByte::of(high);
    if (first.word != second.word || first.start != second.start || first.offset != 0 ||
        second.offset == 0 || second.offset + width > 8 ||
        low->getType()->getIntegerBitWidth() > 32) {
      Value *lower = asWord(low);
      return permute(lower, asWord(high), 0x5410);
    }
    // Two shifts would wait for the unit that permutes and masks too. A product does not.
    Value *selector = builder.CreateOr(builder.CreateLShr(asWord(first.start), 3), 0x4440);
    Value *byte = builder.CreateIntrinsic(llvm::Intrinsic::nvvm_prmt,
                                          {asWord(first.word), builder.getInt32(0), selector});
    return builder.CreateMul(byte, builder.getInt32(1 + (1 << (16 - second.offset))));
  }

  std::optional<Floats> ofField(Value *low, Value *high) {
    uint64_t bits = possibleBitsOf(low) | possibleBitsOf(high);
    // Whole bytes have a quicker way out of their word.
    if (std::cmp_greater_equal(bits, power) || (low->getType()->isIntegerTy(8) && bits == 0xff))
      return std::nullopt;
    // The one instruction can apply their mask too.
    auto unmasked = [&](Value *field) {
      Value *source = nullptr;
      return match(field, m_And(m_Value(source), m_SpecificInt(bits))) ? source : field;
    };
    Value *word = inHalves(unmasked(low), unmasked(high), std::bit_width(bits));
    return Floats{abovePower(builder, word, bits, number(power)), power, 0,
                  static_cast<int64_t>(bits)};
  }

  std::optional<Floats> ofDifference(Value *low, Value *high) {
    auto *a = dyn_cast<llvm::BinaryOperator>(low);
    auto *b = dyn_cast<llvm::BinaryOperator>(high);
    if (!a || !b || a->getOpcode() != b->getOpcode() ||
        (a->getOpcode() != llvm::Instruction::Sub && a->getOpcode() != llvm::Instruction::Add))
      return std::nullopt;
    bool subtracts = a->getOpcode() == llvm::Instruction::Sub;
    std::optional<Floats> left = ofField(a->getOperand(0), b->getOperand(0));
    if (!left)
      return std::nullopt;
    auto *constant = dyn_cast<llvm::ConstantInt>(a->getOperand(1));
    if (constant && constant == b->getOperand(1) && llvm::isInt<16>(constant->getSExtValue())) {
      int64_t added = constant->getSExtValue() * (subtracts ? -1 : 1);
      return Floats{left->pair, power - added, added, left->most + added};
    }
    std::optional<Floats> right =
        subtracts ? ofField(a->getOperand(1), b->getOperand(1)) : std::nullopt;
    if (!right)
      return std::nullopt;
    return Floats{builder.CreateFSub(left->pair, right->pair), 0, -right->most, left->most};
  }

  Builder &builder;
  llvm::Type *pairType;
  int64_t power;
};

} // namespace

bool emitShiftsWithinBytes(Emitter &emitter, mlir::Operation *op) {
  if (!isa<mlir::arith::ShRSIOp, mlir::arith::ShRUIOp>(op) || !tile::isBlock(op->getResult(0)) ||
      !tile::elementTypeOf(op->getResult(0)).isInteger(32))
    return false;
  StrideInfo known = emitter.strideInfo().trusting(Trust::Proofs).of(op->getOperand(1));
  Layout layout = emitter.layout(op->getResult(0));
  auto stepOf = [&](uint32_t bit) { return known.steps[bitsOf(bit)].value_or(0); };
  auto bits = splitBits(layout.registerMask);
  auto within =
      llvm::find_if(bits, [&](uint32_t bit) { return stepOf(bit) > 0 && stepOf(bit) < 8; });
  if (within == bits.end() || known.divisorWithout(*within) < 8 || known.largestForSure() > 31 ||
      known.presumed || known.pastSeam)
    return false;

  Values words = emitter.registers(op->getOperand(0));
  Values amounts = emitter.registers(op->getOperand(1));
  unsigned later = layout.registerOf(*within);
  if (isa<llvm::Constant>(amounts.front()) ||
      llvm::any_of(llvm::seq(words.size()),
                   [&](size_t reg) { return words[reg] != words[reg ^ later]; }))
    return false;
  Builder &builder = emitter.builder;
  auto opcode = isa<mlir::arith::ShRSIOp>(op) ? llvm::Instruction::AShr : llvm::Instruction::LShr;
  Values results;
  for (auto [reg, word, amount] : llvm::enumerate(words, amounts)) {
    if (reg & later) {
      results.push_back(
          builder.CreateBinOp(opcode, results[reg ^ later], builder.getInt32(stepOf(*within))));
      continue;
    }
    results.push_back(builder.CreateBinOp(opcode, word, builder.CreateAnd(amount, kByteStarts)));
  }
  emitter.define(op->getResult(0), results);
  return true;
}

Value *smallIntegersToHalves(Builder &builder, Value *pair, bool isSigned, llvm::Type *half) {
  Converter converter(builder, half);
  Values both = unpackVector(builder, pair);
  if (Value *halves = converter.convert(both[0], both[1], isSigned))
    return halves;
  return pair->getType()->isIntOrIntVectorTy(8) ? converter.convertBytes(pair, isSigned) : nullptr;
}

} // namespace tilewright::lowering
