// Blelloch's scan, whose order is the same in every layout. It takes the axis's index bits from the
// lowest up: neighbours are combined, their totals are scanned in the same way, and each total's
// prefix is handed down to its two halves. At the first bit that belongs to warps, every warp gets
// all the totals and goes on alone.
//
// Unless the combiner has a known identity, the exclusive prefix of the first element is arbitrary.

#include "Combining.h"
#include "Operations.h"
#include "Shuffles.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tilewright::lowering {
namespace {

namespace arith = mlir::arith;
using llvm::Instruction;
using llvm::Value;

/// What changes no bit of a value that it is combined with, which for a sum of floats is -0.
Value *identityOf(Builder &builder, mlir::Operation *op) {
  if (!op)
    return nullptr;
  llvm::Type *type = lowerType(builder, op->getResult(0).getType());
  auto of = [&](Instruction::BinaryOps opcode) {
    return [=](auto) { return llvm::ConstantExpr::getBinOpIdentity(opcode, type); };
  };
  return llvm::TypeSwitch<mlir::Operation *, Value *>(op)
      .Case<arith::AddIOp>(of(Instruction::Add))
      .Case<arith::MulIOp>(of(Instruction::Mul))
      .Case<arith::AddFOp>(of(Instruction::FAdd))
      .Case<arith::MulFOp>(of(Instruction::FMul))
      .Default(nullptr);
}

class Scan {
public:
  Scan(Emitter &emitter, tile::ScanOp op)
      : emitter(emitter), builder(emitter.builder), op(op), symmetric(op.getSymmetricOperation()),
        identity(identityOf(builder, symmetric)),
        axis(axisMask(tile::shapeOf(op.getSources()[0]), op.getAxis())),
        start(op.getReverse() ? axis : 0) {}

  void emit() {
    Tuples elements = Tuples::ofOperands(emitter, op);
    Tuples prefixes = exclusive(elements, axis);
    LinearMap indices = elements.layout.registers();
    for (auto [reg, own, prefix] : llvm::enumerate(elements.registers, prefixes.registers))
      own = prependIf(hasPrefix(elements.layout, indices(reg), axis), prefix, own);
    elements.defineResultsOf(emitter, op);
  }

private:
  /// What comes before each element along the index bits `bits`.
  Tuples exclusive(const Tuples &tuples, uint32_t bits) {
    uint32_t bit = bits & -bits;
    if (!bits)
      return identity ? Tuples{tuples.layout, std::vector(tuples.registers.size(), Tuple{identity})}
                      : tuples;
    if (bit & tuples.layout.registerMask)
      return fromRegisters(tuples, bit, bits ^ bit);
    if (bit & tuples.layout.lanes.reach())
      return fromLanes(tuples, bit, bits ^ bit);

    Partials partials = Partials::ofScan(tuples.layout, axis);
    Tuples scanned = exclusive(gatherPartials(emitter, op, partials, tuples), bits);
    ShufflePlan back = *ShufflePlan::between(partials.gathered, partials.scattered);
    return scanned.moved(partials.scattered, [&](ValuesRef block) {
      return followPlan(emitter, back, partials.gathered, block);
    });
  }

  /// Whether the element in the register at `index` has a prefix along `bits`.
  Value *hasPrefix(const Layout &layout, uint32_t index, uint32_t bits) {
    if (identity || (index ^ start) & bits & layout.registerMask)
      return builder.getTrue();
    uint32_t threadBits = bits & ~layout.registerMask;
    if (!threadBits)
      return builder.getFalse();
    return builder.CreateICmpNE(builder.CreateAnd(emitter.threadIndex(layout), threadBits),
                                builder.getInt32(start & threadBits));
  }

  Tuple prependIf(Value *condition, const Tuple &earlier, const Tuple &later) {
    if (condition == builder.getFalse())
      return later;
    Tuple combined = combine(emitter, op, earlier, later);
    return condition == builder.getTrue() ? combined : select(builder, condition, combined, later);
  }

  Tuples fromRegisters(Tuples tuples, uint32_t bit, uint32_t above) {
    Tuples totals{withoutBits(tuples.layout, bit)};
    LinearMap pairs = totals.layout.registers();
    auto firstOf = [&](uint32_t pair) { return pairs(pair) | (start & bit); };
    for (uint32_t pair : llvm::seq(pairs.size()))
      totals.registers.push_back(
          combine(emitter, op, tuples.at(firstOf(pair)), tuples.at(firstOf(pair) ^ bit)));

    Tuples carries = exclusive(totals, above);
    for (auto [pair, carry] : llvm::enumerate(carries.registers)) {
      Tuple &first = tuples.at(firstOf(pair));
      tuples.at(firstOf(pair) ^ bit) =
          prependIf(hasPrefix(totals.layout, pairs(pair), above), carry, first);
      first = carry;
    }
    return tuples;
  }

  Tuples fromLanes(Tuples tuples, uint32_t bit, uint32_t above) {
    uint32_t laneBit = *tuples.layout.lanes.preimage(bit);
    Value *isSecond = hasThreadBit(emitter, laneBit);
    if (start)
      isSecond = builder.CreateNot(isSecond);
    Tuples totals = tuples.moved(withoutBits(tuples.layout, bit), [&](ValuesRef block) {
      return shuffleXor(builder, block, laneBit);
    });
    // The second lane needs the first's element again on the way back.
    for (auto [own, other] : llvm::zip(tuples.registers, totals.registers)) {
      Tuple total = symmetric ? combine(emitter, op, own, other)
                              : combine(emitter, op, select(builder, isSecond, other, own),
                                        select(builder, isSecond, own, other));
      own = std::exchange(other, total);
    }

    Tuples carries = exclusive(totals, above);
    LinearMap indices = totals.layout.registers();
    for (auto [reg, first, carry] : llvm::enumerate(tuples.registers, carries.registers))
      first = select(builder, isSecond,
                     prependIf(hasPrefix(totals.layout, indices(reg), above), carry, first), carry);
    return tuples;
  }

  Emitter &emitter;
  Builder &builder;
  tile::ScanOp op;
  mlir::Operation *symmetric;
  Value *identity;
  uint32_t axis;
  /// The axis's part of the index at which the scan starts.
  uint32_t start;
};

} // namespace

void emit(Emitter &emitter, tile::ScanOp op) { Scan(emitter, op).emit(); }

} // namespace tilewright::lowering
