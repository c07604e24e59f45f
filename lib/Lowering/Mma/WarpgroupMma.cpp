// A dot with `wgmma`. All its instructions are one piece of assembly, so that LLVM can put no
// move of an accumulator between them, which would make the assembler run them one by one.

#include "Mma.h"
#include "Operations.h"
#include "tilewright/Analysis/Index/Strides.h"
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

  bool isTransposed() const { return swizzle.innerAxis != operand.axisOfK; }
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
        isTransposed() ? operand.shape[operand.axisOfK] * swizzle.panelBytes >> kUnitBits : 1;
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
  unsigned registers = emitter.threads.schedule().registersAtEntry();
  return 2 * (std::max(registers, kOtherRegisters + kFragmentColumns) - kOtherRegisters);
}

/// The results pass through the wait, so that none of their uses can move above it.
Values awaitDots(Builder &builder, ValuesRef results, unsigned pending) {
  return emitPtxInPlace(builder, "wgmma.wait_group.sync.aligned " + llvm::Twine(pending) + ";",
                        results, {}, Effects::Memory);
}

/// What is added to `registers` of a dot's sums: the results of one instruction, and then for each
/// factor its distinct registers.
class PartialSums {
public:
  PartialSums(Emitter &emitter, tile::MmaOp op, llvm::SmallVector<unsigned> registers)
      : emitter(emitter), op(op), registers(std::move(registers)) {
    const Layout &layout = tile::layoutOf(op.getResult());
    for (auto [number, factor] : llvm::enumerate(op.getFactors())) {
      uint32_t repeating = emitter.strideInfo().trusting(Trust::Proofs).of(factor).constantBits();
      places.push_back(llvm::map_to_vector(this->registers, [&](unsigned reg) -> unsigned {
        std::pair<unsigned, unsigned> distinct(number, reg & ~layout.registerOf(repeating));
        factors.insert(distinct);
        return llvm::find(factors, distinct) - factors.begin();
      }));
    }
  }

  Values withFactors(Values results) const {
    for (auto [number, reg] : factors)
      results.push_back(emitter.get(tile::MmaOp(op).getFactors()[number], reg));
    return results;
  }

  /// Waits for the results, and adds them to `sums`, in which null is zero.
  void add(ValuesRef values, Values &sums) const {
    Builder &builder = emitter.builder;
    Values parts = awaitDots(builder, values.take_front(registers.size()), 0);
    for (auto [position, reg, part] : llvm::enumerate(registers, parts)) {
      auto scales = llvm::map_to_vector(places, [&](llvm::ArrayRef<unsigned> own) {
        return values[registers.size() + own[position]];
      });
      if (scales.empty()) {
        auto *constant = llvm::dyn_cast_or_null<llvm::Constant>(sums[reg]);
        bool isZero = !sums[reg] || (constant && constant->isNullValue());
        sums[reg] = isZero ? part : builder.CreateFAdd(sums[reg], part);
        continue;
      }
      for (llvm::Value *factor : llvm::drop_end(scales))
        part = builder.CreateFMul(part, factor);
      sums[reg] = builder.CreateFMA(part, scales.back(), sums[reg]);
    }
    // Sunk below the next instructions, the additions would need a second set of partial sums.
    pinOrder(builder, llvm::map_to_vector(registers, [&](unsigned reg) { return sums[reg]; }));
  }

private:
  Emitter &emitter;
  tile::MmaOp op;
  llvm::SmallVector<unsigned> registers;
  /// The number of a factor, and one of its registers.
  llvm::SetVector<std::pair<unsigned, unsigned>> factors;
  /// For each factor and each of `registers`, where in `factors` its value is.
  llvm::SmallVector<llvm::SmallVector<unsigned>> places;
};

class WarpgroupDot {
public:
  WarpgroupDot(Emitter &emitter, tile::MmaOp op)
      : emitter(emitter), builder(emitter.builder), op(op), layout(tile::layoutOf(op.getResult())),
        result(tile::shapeOf(op.getResult())), a(op, 0), b(op, 1), second(b),
        step(kFragmentBytesOfK / a.elementBytes), columns(instructionColumns(layout, result)) {
    unsigned most = columnsThatFit(emitter);
    if (op.getImpreciseTerms())
      most = std::min(most, emitter.tuning().dots.mostPromotedColumns);
    if (std::min<int64_t>(columns, realColumns(op)) > most)
      columns = std::bit_floor(most);
    tiles = LinearMap(
        splitBits(layout.registerMask & ~accumulatorOffsets(result).back() & ~(columns - 1)));
    // Integer instructions come only in pairs of fragments.
    if (columns == result.back())
      columns = llvm::alignTo(realColumns(op), 2 * kFragmentColumns);
  }

  PartialSums lastPartialSums() const { return {emitter, op, registersOf(lastTile())}; }

  void emit() {
    descriptors = {second.emit(emitter, layout)};
    if (tile::isBlock(a.value))
      aRegisters = emitter.registers(a.value);
    else
      descriptors.push_back(first.emplace(a).emit(emitter, layout));

    Values sums =
        tile::isAllZero(op.getAccumulator()) ? Values() : emitter.registers(op.getAccumulator());
    sums = op.getImpreciseTerms() ? promoted(sums) : accumulated(sums);
    for (auto [reg, sum] : llvm::enumerate(sums))
      if (layout.registers()(reg) % result.back() >= llvm::alignTo(realColumns(op), columns))
        sum = llvm::Constant::getNullValue(sumType());
    emitter.define(op, sums);
  }

private:
  uint32_t lastTile() const { return tiles(tiles.size() - 1); }
  llvm::Type *sumType() { return lowerType(builder, tile::elementTypeOf(op.getResult())); }

  /// The accumulators of one instruction, in the hardware's order.
  llvm::SmallVector<unsigned> registersOf(uint32_t tile) const {
    llvm::SmallVector<unsigned> registers;
    for (unsigned column = 0; column < columns; column += kFragmentColumns)
      for (uint32_t offset : accumulatorOffsets(result))
        registers.push_back(layout.registerOf(tile | column | offset));
    return registers;
  }

  Values accumulated(ValuesRef sums) {
    Values started = multiply(llvm::map_to_vector(llvm::seq(tiles.size()), tiles), 0, realK(op),
                              sums, llvm::to_vector(llvm::seq(layout.numRegisters())));
    return op.getAsync() ? started : awaitDots(builder, started, 0);
  }

  /// Each partial sum starts from zero, and is added to its accumulator with all the bits of `f32`.
  Values promoted(Values sums) {
    sums.resize(layout.numRegisters());
    unsigned terms = std::max<unsigned>(step, llvm::alignDown(*op.getImpreciseTerms(), step));
    Values partial;
    if (op.getAsync()) {
      partial = emitter.lateWork;
      pinOrder(builder, descriptors);
    }
    uint32_t running = lastTile();
    auto addRunning = [&] { PartialSums(emitter, op, registersOf(running)).add(partial, sums); };
    for (unsigned k = 0; k < realK(op); k += terms) {
      for (uint32_t tile : llvm::map_range(llvm::seq(tiles.size()), tiles)) {
        if (!partial.empty())
          addRunning();
        running = tile;
        partial = PartialSums(emitter, op, registersOf(tile))
                      .withFactors(
                          multiply(tile, k, std::min(k + terms, realK(op)), {}, registersOf(tile)));
      }
    }
    if (op.getAsync())
      emitter.lateWork = partial;
    else
      addRunning();
    return sums;
  }

  /// One group of instructions, for the tiles that start at `origins` and each k from `from` up
  /// to `to`. Adds to `sums`, or to zero if that is empty, which hold the result's `registers`.
  Values multiply(llvm::ArrayRef<uint32_t> origins, unsigned from, unsigned to, ValuesRef sums,
                  llvm::ArrayRef<unsigned> registers) {
    // The assembly's operands: the sums, the descriptor of `b`, then that of `a` or its words.
    llvm::SmallVector<std::string> names(layout.numRegisters());
    for (auto [number, reg] : llvm::enumerate(registers))
      names[reg] = "$" + std::to_string(number);
    Values operands = descriptors;
    std::string text = "{\n\t.reg .b64 a, b;\n\twgmma.fence.sync.aligned;\n";
    for (unsigned k = from; k < to; k += step) {
      for (uint32_t tile : origins) {
        uint32_t aOrigin = a.fromResult(tile) | a.atK(k);
        std::string aText = "a";
        if (first) {
          text += llvm::formatv("\tadd.s64 a, ${0}, {1};\n", registers.size() + 1,
                                first->distanceTo(aOrigin));
        } else {
          aText = operandList(registers.size() + operands.size(), 4);
          operands.append(fragmentWords(builder, a, tile::layoutOf(a.value), aRegisters, aOrigin));
        }
        text += llvm::formatv("\tadd.s64 b, ${0}, {1};\n", registers.size(),
                              second.distanceTo(b.fromResult(tile) | b.atK(k)));
        auto own = llvm::map_to_vector(registersOf(tile), [&](unsigned reg) { return names[reg]; });
        text += instruction("{" + llvm::join(own, ", ") + "}, " + aText,
                            /*adds=*/!sums.empty() || k > from);
      }
    }
    text += "\twgmma.commit_group.sync.aligned;\n\t}";
    llvm::SmallVector<llvm::Type *> types(registers.size(), sumType());
    if (op.getTakesTurn())
      emitter.threads.takeTurn();
    Values started = sums.empty() ? emitPtx(builder, text, types, operands, Effects::Memory)
                                  : emitPtxInPlace(builder, text, sums, operands, Effects::Memory);
    if (op.getPassesTurn())
      emitter.threads.passTurn();
    return started;
  }

  std::string instruction(llvm::StringRef sumsAndA, bool adds) {
    emitter.countValues(1);
    bool isInteger = sumType()->isIntegerTy();
    std::string modifiers = isInteger ? "" : ", 1, 1";
    if (a.elementBytes == 2) {
      if (first)
        modifiers += first->isTransposed() ? ", 1" : ", 0";
      modifiers += second.isTransposed() ? ", 1" : ", 0";
    }
    return llvm::formatv("\twgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{4} {5}, b, {6}{7};\n",
                         columns, step, isInteger ? "s32" : "f32", a.typeName(), b.typeName(),
                         sumsAndA, adds ? 1 : 0, modifiers);
  }

  Emitter &emitter;
  Builder &builder;
  tile::MmaOp op;
  const Layout &layout;
  Shape result;
  MmaOperand a;
  MmaOperand b;
  std::optional<Descriptor> first;
  Descriptor second;
  unsigned step;
  unsigned columns;
  /// From a number to the index at which an instruction's part of the result starts.
  LinearMap tiles;
  Values descriptors;
  Values aRegisters;
};

} // namespace

void emitWarpgroupMma(Emitter &emitter, tile::MmaOp op) { WarpgroupDot(emitter, op).emit(); }

void addPartialSums(Emitter &emitter, tile::MmaOp op, ValuesRef partial, Values &sums) {
  WarpgroupDot(emitter, op).lastPartialSums().add(partial, sums);
}

void emit(Emitter &emitter, tile::WaitDotsOp op) {
  // The assembler would move the wait up, above the work that is meant to run under the dots.
  mlir::Operation *before = op->getPrevNode();
  if (before && !mlir::isa<tile::MmaOp>(before) && op.getNumResults() > 0)
    pinOrder(emitter.builder);
  emitter.defineAll(
      op.getResults(),
      awaitDots(emitter.builder, emitter.registersOfAll(op.getValues()), op.getPending()));
}

} // namespace tilewright::lowering
