// A dot with `mma.sync`, one step along K after another.

#include "Elementwise/Arithmetic.h"
#include "Mma.h"
#include "Operations.h"
#include "tilewright/Layout/Fragments.h"

#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

bool needsWidening(mlir::Value operand, const Gpu &gpu) {
  return tile::elementTypeOf(operand).isFloat(8) && !gpu.has(Feature::Fp8Mma);
}

/// A fragment of 8-bit floats as two fragments of halves, one after the other. That takes K in
/// another order, but in the same one for both operands.
Values widened(Emitter &emitter, ValuesRef words, mlir::Type from) {
  Builder &builder = emitter.builder;
  Values halves;
  size_t rows = words.size() / 2;
  for (ValuesRef part : {words.take_front(rows), words.take_back(rows)}) {
    for (unsigned first : {0, 2}) {
      for (llvm::Value *word : part) {
        Values bytes = unpackWords(builder, word, builder.getInt8Ty());
        llvm::Value *pair =
            castFloat(emitter, packVector(builder, ValuesRef(bytes).slice(first, 2)), from,
                      mlir::Float16Type::get(from.getContext()));
        halves.push_back(builder.CreateBitCast(pair, builder.getInt32Ty()));
      }
    }
  }
  return halves;
}

/// A thread's registers of an operand, for one step along K at least.
class Fragments {
public:
  Fragments(Emitter &emitter, tile::MmaOp op, unsigned number)
      : emitter(emitter), operand(op, number),
        layout((number == 0 ? operandA : operandB)(tile::layoutOf(op.getResult()),
                                                   tile::shapeOf(op.getResult()), operand.shape,
                                                   operand.elementBytes)) {
    if (number == 0)
      rows.push_back(along(operand.shape, operand.axisOfK - 1, kFragmentRows / 2));
    if (tile::isBlock(operand.value))
      registers = emitter.registers(operand.value);
    else
      layout.registerMask &= ~axisMask(operand.shape, operand.axisOfK) |
                             operand.atK(kFragmentBytesOfK / operand.elementBytes - 1);
  }

  void moveTo(unsigned newDepth) {
    k = operand.atK(newDepth);
    words.clear();
    if (!tile::isBlock(operand.value))
      registers = loadShared(emitter, SharedBlock::of(emitter, operand.value), layout,
                             emitter.builder.getInt32(k), fragmentOrder());
  }

  /// The words for the result's tile at `tile`.
  Values of(uint32_t tile) {
    uint32_t origin = operand.fromResult(tile) | k;
    Values &found = words[origin];
    if (!found.empty())
      return found;
    found = fragmentWords(emitter.builder, operand, layout, registers, origin, rows);
    if (needsWidening(operand.value, emitter.options.gpu))
      found = widened(emitter, found, tile::elementTypeOf(operand.value));
    return found;
  }

  const MmaOperand &description() const { return operand; }

private:
  /// The index bits of a fragment's elements, as `fragmentWords` lists them.
  LinearMap fragmentOrder() const {
    std::vector<uint32_t> bits = splitBits(operand.atK(4 / operand.elementBytes - 1));
    llvm::append_range(bits, llvm::drop_begin(rows));
    bits.push_back(operand.atK(kFragmentBytesOfK / operand.elementBytes / 2));
    return LinearMap(std::move(bits));
  }

  Emitter &emitter;
  MmaOperand operand;
  Layout layout;
  llvm::SmallVector<uint32_t, 2> rows = {0};
  Values registers;
  uint32_t k = 0;
  llvm::DenseMap<uint32_t, Values> words;
};

/// The instructions that add the product of two fragments to a tile. Operands 0 to 3 are its sums,
/// and then come the words of `a` and those of `b`.
std::string instructionsFor(const MmaOperand &a, const MmaOperand &b, const Gpu &gpu) {
  bool isInteger = tile::elementTypeOf(a.value).isInteger();
  bool widens = needsWidening(a.value, gpu);
  auto instruction = [&](unsigned rows, unsigned k, const std::string &sums, const std::string &ofA,
                         const std::string &ofB) {
    return llvm::formatv("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3}.{4}.{2} {5}, {6}, {7}, {5};",
                         rows, k, isInteger ? "s32" : "f32", widens ? "f16" : a.typeName(),
                         widens ? "f16" : b.typeName(), sums, ofA, ofB)
        .str();
  };
  unsigned k = kFragmentBytesOfK / a.elementBytes;
  auto halfOfK = [&](unsigned half) {
    return instruction(kFragmentRows, k / 2, operandList(0, 4), operandList(4 + 4 * half, 4),
                       operandList(12 + 2 * half, 2));
  };
  if (widens)
    return halfOfK(0) + "\n\t" + halfOfK(1);
  if (gpu.has(Feature::Mma))
    return instruction(kFragmentRows, k, operandList(0, 4), operandList(4, 4), operandList(8, 2));

  // Turing's instructions are half as deep, and those of bytes also half as high.
  unsigned words = isInteger ? 1 : 2;
  llvm::SmallVector<std::string> parts;
  for (unsigned half : {0, 1})
    for (unsigned word = 0; word < 2; word += words)
      parts.push_back(
          instruction(kFragmentRows / 2 * words, k / 2, operandList(2 * word, 2 * words),
                      operandList(4 + 2 * half + word, words), operandList(8 + half, 1)));
  return llvm::join(parts, "\n\t");
}

} // namespace

void emitWarpMma(Emitter &emitter, tile::MmaOp op) {
  const Layout &layout = tile::layoutOf(op.getResult());
  Fragments a(emitter, op, 0);
  Fragments b(emitter, op, 1);
  unsigned step = kFragmentBytesOfK / a.description().elementBytes;
  std::string text = instructionsFor(a.description(), b.description(), emitter.options.gpu);
  // Ada keeps a sum of 8-bit floats in 14 bits, so each instruction starts from zero.
  bool startsAfresh =
      tile::elementTypeOf(op.getA()).isFloat(8) && !needsWidening(op.getA(), emitter.options.gpu);

  std::array<uint32_t, 4> offsets = accumulatorOffsets(tile::shapeOf(op.getResult()));
  LinearMap tiles(splitBits(layout.registerMask & ~offsets.back()));
  Values sums = emitter.registers(op.getAccumulator());
  for (unsigned k = 0; k < realK(op); k += step) {
    a.moveTo(k);
    b.moveTo(k);
    for (uint32_t tile : llvm::map_range(llvm::seq(tiles.size()), tiles)) {
      if (tile % tile::shapeOf(op.getResult()).back() >= realColumns(op))
        continue;
      auto regs =
          llvm::map_to_vector(offsets, [&](uint32_t o) { return layout.registerOf(tile | o); });
      emitter.countValues(1);
      Values operands = a.of(tile);
      operands.append(b.of(tile));
      // In a result smaller than a tile, one register stands for several of the four.
      Values before = llvm::map_to_vector(regs, [&](unsigned reg) { return sums[reg]; });
      Values zeros(regs.size(), llvm::Constant::getNullValue(before.front()->getType()));
      bool adds = startsAfresh && before != zeros;
      Values made =
          emitPtxInPlace(emitter.builder, text, adds ? zeros : before, operands, Effects::Ordered);
      // In order with the products, or LLVM would keep them all until the last is made.
      for (auto [reg, old, value] : llvm::zip_equal(regs, before, made))
        sums[reg] = adds ? emitPtx(emitter.builder, "add.rn.f32 $0, $1, $2;", old->getType(),
                                   {old, value}, Effects::Ordered)[0]
                         : value;
    }
  }
  emitter.define(op, sums);
}

} // namespace tilewright::lowering
