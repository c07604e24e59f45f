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
    if (!tile::isBlock(operand.value))
      layout.registerMask &= ~axisMask(operand.shape, operand.axisOfK) |
                             operand.atK(kFragmentBytesOfK / operand.elementBytes - 1);
  }

  void moveTo(unsigned newDepth) {
    k = operand.atK(newDepth);
    words.clear();
    wideWords.clear();
    registers = tile::isBlock(operand.value)
                    ? emitter.registers(operand.value)
                    : loadShared(emitter, SharedBlock::of(emitter, operand.value), layout,
                                 emitter.builder.getInt32(k), operand.fragmentOrder());
  }

  /// The words for the result's tile at `tile`, as the instruction takes them.
  Values of(uint32_t tile) {
    if (!needsWidening(operand.value, emitter.options.gpu))
      return wordsAt(operand.fromResult(tile));
    Values &found = wideWords[operand.fromResult(tile)];
    if (found.empty())
      found =
          widened(emitter, wordsAt(operand.fromResult(tile)), tile::elementTypeOf(operand.value));
    return found;
  }

  /// Appends this step's words for all of `tiles`.
  void save(llvm::ArrayRef<uint32_t> tiles, Values &saved) {
    for (uint32_t origin : originsOf(tiles))
      saved.append(wordsAt(origin));
  }

  /// Takes what `save` gave off the front of `saved`.
  void restore(llvm::ArrayRef<uint32_t> tiles, ValuesRef &saved) {
    for (uint32_t origin : originsOf(tiles)) {
      words[origin] = Values(saved.take_front(wordsPerFragment()));
      saved = saved.drop_front(wordsPerFragment());
    }
  }

  size_t savedSize(llvm::ArrayRef<uint32_t> tiles) const {
    return originsOf(tiles).size() * wordsPerFragment();
  }

  const MmaOperand &description() const { return operand; }

private:
  size_t wordsPerFragment() const { return 2 * operand.fragmentRows().size(); }

  llvm::SetVector<uint32_t> originsOf(llvm::ArrayRef<uint32_t> tiles) const {
    llvm::SetVector<uint32_t> origins;
    origins.insert_range(llvm::map_range(tiles, operand.fromResult));
    return origins;
  }

  Values wordsAt(uint32_t origin) {
    Values &found = words[origin];
    if (found.empty())
      found = fragmentWords(emitter.builder, operand, layout, registers, origin | k);
    return found;
  }

  Emitter &emitter;
  MmaOperand operand;
  Layout layout;
  Values registers;
  uint32_t k = 0;
  llvm::DenseMap<uint32_t, Values> words;
  llvm::DenseMap<uint32_t, Values> wideWords;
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

class WarpDot {
public:
  WarpDot(Emitter &emitter, tile::MmaOp op)
      : emitter(emitter), op(op), layout(tile::layoutOf(op.getResult())), a(emitter, op, 0),
        b(emitter, op, 1), offsets(accumulatorOffsets(tile::shapeOf(op.getResult()))),
        text(instructionsFor(a.description(), b.description(), emitter.options.gpu)) {
    LinearMap all(splitBits(layout.registerMask & ~offsets.back()));
    for (uint32_t tile : llvm::map_range(llvm::seq(all.size()), all))
      if (tile % tile::shapeOf(op.getResult()).back() < realColumns(op))
        tiles.push_back(tile);
  }

  void emit() {
    unsigned step = kFragmentBytesOfK / a.description().elementBytes;
    Values sums = emitter.registers(op.getAccumulator());
    for (unsigned k = 0; k < realK(op); k += step) {
      a.moveTo(k);
      b.moveTo(k);
      if (!op.getAsync()) {
        multiply(sums);
        continue;
      }
      // Each step's fragments are on their way while the step before runs.
      Values next;
      a.save(tiles, next);
      b.save(tiles, next);
      WarpDot(emitter, op).multiplySaved(std::exchange(emitter.lateWork, next), sums);
    }
    emitter.define(op, sums);
  }

  /// Fragments whose products are all -0, which changes no sum.
  Values neutral() {
    mlir::Type element = tile::elementTypeOf(op.getA());
    llvm::APInt signs =
        llvm::APInt::getSplat(32, llvm::APInt::getSignMask(element.getIntOrFloatBitWidth()));
    Values words(a.savedSize(tiles), emitter.builder.getInt(signs));
    words.append(b.savedSize(tiles), emitter.builder.getInt32(0));
    return words;
  }

  void multiplySaved(ValuesRef saved, Values &sums) {
    a.restore(tiles, saved);
    b.restore(tiles, saved);
    multiply(sums);
  }

private:
  void multiply(Values &sums) {
    // Ada keeps a sum of 8-bit floats in 14 bits, so each instruction starts from zero.
    bool startsAfresh =
        tile::elementTypeOf(op.getA()).isFloat(8) && !needsWidening(op.getA(), emitter.options.gpu);
    for (uint32_t tile : tiles) {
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

  Emitter &emitter;
  tile::MmaOp op;
  const Layout &layout;
  Fragments a;
  Fragments b;
  std::array<uint32_t, 4> offsets;
  std::string text;
  /// The index at which each 16 x 8 tile of the result starts.
  llvm::SmallVector<uint32_t> tiles;
};

} // namespace

void emitWarpMma(Emitter &emitter, tile::MmaOp op) { WarpDot(emitter, op).emit(); }

Values neutralFragments(Emitter &emitter, tile::MmaOp op) { return WarpDot(emitter, op).neutral(); }

void addFragments(Emitter &emitter, tile::MmaOp op, ValuesRef fragments, Values &sums) {
  WarpDot(emitter, op).multiplySaved(fragments, sums);
}

} // namespace tilewright::lowering
