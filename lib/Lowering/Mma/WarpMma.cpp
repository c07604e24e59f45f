// A dot with `mma.sync`, one step along K after another.

#include "Mma.h"
#include "Operations.h"
#include "tilewright/Layout/Fragments.h"

#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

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
    if (found.empty())
      found = fragmentWords(emitter.builder, operand, layout, registers, origin, rows);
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

} // namespace

void emitWarpMma(Emitter &emitter, tile::MmaOp op) {
  const Layout &layout = tile::layoutOf(op.getResult());
  Fragments a(emitter, op, 0);
  Fragments b(emitter, op, 1);
  unsigned step = kFragmentBytesOfK / a.description().elementBytes;
  std::string text = llvm::formatv(
      "mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {3}, {4}, {5}, {3};", step,
      tile::elementTypeOf(op.getResult()).isInteger() ? "s32" : "f32", a.description().typeName(),
      operandList(0, 4), operandList(4, 4), operandList(8, 2));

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
      Values updated = emitPtxInPlace(
          emitter.builder, text, llvm::map_to_vector(regs, [&](unsigned reg) { return sums[reg]; }),
          operands, Effects::Ordered);
      for (auto [reg, value] : llvm::zip_equal(regs, updated))
        sums[reg] = value;
    }
  }
  emitter.define(op, sums);
}

} // namespace tilewright::lowering
