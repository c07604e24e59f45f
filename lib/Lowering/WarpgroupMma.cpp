// A dot with `wgmma`. All its instructions are one piece of assembly, so that LLVM can put no
// move of an accumulator between them, which would make the assembler run them one by one.

#include "Mma.h"
#include "Operations.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Layout/TileSwizzle.h"

#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

/// An operand in shared memory (PTX ISA, "Matrix Descriptor Format"). Descriptors count addresses
/// in units of 16 bytes.
class Descriptor {
public:
  explicit Descriptor(const MmaOperand &operand)
      : operand(operand),
        swizzle(tile::swizzleOf(mlir::cast<tile::SharedType>(operand.value.getType()))),
        offsets(swizzle.plainOffsets(operand.shape, operand.elementBytes)) {}

  bool isTransposed() const { return swizzle.innerAxis != operand.depthAxis; }
  /// What to add to the descriptor to start at `index`.
  unsigned distanceTo(uint32_t index) const {
    return offsets(index) * operand.elementBytes >> kUnitBits;
  }

  /// The descriptor of this warpgroup's first element.
  llvm::Value *emit(Emitter &emitter, const Layout &accumulator) const {
    constexpr uint64_t kAddressMask = 0x3FFF;
    constexpr unsigned kRowsPerPeriod = 8;
    Builder &builder = emitter.builder;
    std::vector<uint32_t> distances(bitsOf(kWarpsPerGroup));
    for (uint32_t index : llvm::drop_begin(accumulator.warps, distances.size()))
      distances.push_back(distanceTo(operand.fromResult(index)));
    llvm::Value *address = builder.CreatePtrToInt(emitter.get(operand.value), builder.getInt32Ty());
    address =
        builder.CreateAdd(builder.CreateAnd(builder.CreateLShr(address, kUnitBits), kAddressMask),
                          applyMap(builder, LinearMap(distances), emitter.threads.uniformWarp()));

    uint64_t toNextPanel =
        isTransposed() ? operand.shape[operand.depthAxis] * swizzle.panelBytes >> kUnitBits : 1;
    uint64_t toNextPeriod = kRowsPerPeriod * swizzle.panelBytes >> kUnitBits;
    uint64_t mode = 1 + bitsOf(kBankRowBytes / swizzle.panelBytes);
    return builder.CreateOr(builder.CreateZExt(address, builder.getInt64Ty()),
                            toNextPanel << 16 | toNextPeriod << 32 | mode << 62);
  }

private:
  static constexpr unsigned kUnitBits = 4;

  const MmaOperand &operand;
  TileSwizzle swizzle;
  LinearMap offsets;
};

/// The columns of one instruction: as many as lie side by side in a warpgroup's share.
unsigned instructionColumns(const Layout &layout, Shape result) {
  unsigned columns = kFragmentColumns;
  while (columns < std::min<int64_t>(result.back(), kMaxWarpgroupColumns) &&
         (layout.registerMask & columns))
    columns *= 2;
  return columns;
}

/// The assembler refuses an instruction that needs more registers than a thread starts with, even
/// if it has taken more since. Each accumulator is two columns.
unsigned columnsThatFit(const Emitter &emitter) {
  constexpr unsigned kOtherRegisters = 32;
  unsigned registers = emitter.threads.mapping().registersAtEntry();
  if (!emitter.threads.mapping().hasProducer && emitter.options.maxRegisters)
    registers = std::min(registers, emitter.options.maxRegisters);
  return 2 * (std::max(registers, kOtherRegisters + kFragmentColumns) - kOtherRegisters);
}

} // namespace

void emitWarpgroupMma(Emitter &emitter, tile::MmaOp op) {
  Builder &builder = emitter.builder;
  const Layout &layout = tile::layoutOf(op.getResult());
  Shape result = tile::shapeOf(op.getResult());
  MmaOperand a(op, 0);
  MmaOperand b(op, 1);
  bool aInRegisters = tile::isBlock(a.value);
  bool startsAtZero = tile::isAllZero(op.getAccumulator());
  bool isInteger = tile::elementTypeOf(op.getResult()).isInteger();
  unsigned columns = instructionColumns(layout, result);
  if (unsigned most = columnsThatFit(emitter); std::min<int64_t>(columns, realColumns(op)) > most)
    columns = std::bit_floor(most);
  unsigned step = kFragmentDepthBytes / a.elementBytes;
  std::array<uint32_t, 4> offsets = accumulatorOffsets(result);
  LinearMap tiles(splitBits(layout.registerMask & ~offsets.back() & ~(columns - 1)));
  // Integer instructions come only in pairs of fragments.
  if (columns == result.back())
    columns = llvm::alignTo(realColumns(op), 2 * kFragmentColumns);

  // The assembly's operands: the accumulators, the descriptor of `b`, then that of `a` or its
  // words.
  Descriptor second(b);
  std::optional<Descriptor> first;
  Values operands = {second.emit(emitter, layout)};
  Values aRegisters = aInRegisters ? emitter.registers(a.value) : Values();
  if (!aInRegisters)
    operands.push_back(first.emplace(a).emit(emitter, layout));
  unsigned firstOperand = layout.numRegisters();

  std::string modifiers = isInteger ? "" : ", 1, 1";
  if (a.elementBytes == 2) {
    if (first)
      modifiers += first->isTransposed() ? ", 1" : ", 0";
    modifiers += second.isTransposed() ? ", 1" : ", 0";
  }
  std::string text = "{\n\t.reg .b64 a, b;\n\twgmma.fence.sync.aligned;\n";
  for (unsigned depth = 0; depth < realDepth(op); depth += step) {
    for (uint32_t tile : llvm::map_range(llvm::seq(tiles.size()), tiles)) {
      llvm::SmallVector<std::string> sums;
      for (unsigned column = 0; column < columns; column += kFragmentColumns)
        for (uint32_t offset : offsets)
          sums.push_back("$" + std::to_string(layout.registerOf(tile | column | offset)));

      uint32_t aOrigin = a.fromResult(tile) | a.atDepth(depth);
      std::string aText = "a";
      if (first) {
        text += llvm::formatv("\tadd.s64 a, ${0}, {1};\n", firstOperand + 1,
                              first->distanceTo(aOrigin));
      } else {
        aText = operandList(firstOperand + operands.size(), 4);
        operands.append(fragmentWords(builder, a, tile::layoutOf(a.value), aRegisters, aOrigin,
                                      {0, along(a.shape, a.depthAxis - 1, kFragmentRows / 2)}));
      }
      text += llvm::formatv("\tadd.s64 b, ${0}, {1};\n", firstOperand,
                            second.distanceTo(b.fromResult(tile) | b.atDepth(depth)));
      text += llvm::formatv(
          "\twgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{4} {5}, {6}, b, {7}{8};\n", columns,
          step, isInteger ? "s32" : "f32", a.typeName(), b.typeName(),
          "{" + llvm::join(sums, ", ") + "}", aText, startsAtZero && depth == 0 ? 0 : 1, modifiers);
    }
  }
  text += "\twgmma.commit_group.sync.aligned;\n";
  text += op.getAsync() ? "\t}" : "\twgmma.wait_group.sync.aligned 0;\n\t}";

  llvm::SmallVector<llvm::Type *> types(firstOperand,
                                        lowerType(builder, tile::elementTypeOf(op.getResult())));
  Values sums = startsAtZero ? Values() : emitter.registers(op.getAccumulator());
  if (op->hasAttr(tile::kTakesTurn))
    emitter.threads.takeTurn();
  sums = startsAtZero ? emitPtx(builder, text, types, operands, Effects::Memory)
                      : emitPtxInPlace(builder, text, sums, operands, Effects::Memory);
  for (auto [reg, sum] : llvm::enumerate(sums))
    if (layout.registers()(reg) % result.back() >= llvm::alignTo(realColumns(op), columns))
      sum = llvm::Constant::getNullValue(sum->getType());
  emitter.define(op, sums);
  if (op->hasAttr(tile::kPassesTurn))
    emitter.threads.passTurn();
}

void emit(Emitter &emitter, tile::WaitOp op) {
  // The assembler would move the wait up, above the work that is meant to run under the dots. It
  // moves nothing across a profiler event, which costs nothing.
  mlir::Operation *before = op->getPrevNode();
  if (before && !mlir::isa<tile::MmaOp>(before) && op.getNumResults() > 0)
    emitPtx(emitter.builder, "pmevent 0;");
  // The results pass through the wait, so that none of their uses can move above it.
  emitter.defineAll(
      op.getResults(),
      emitPtxInPlace(emitter.builder,
                     "wgmma.wait_group.sync.aligned " + llvm::Twine(op.getPending()) + ";",
                     emitter.registersOfAll(op.getValues()), {}, Effects::Memory));
}

} // namespace tilewright::lowering
