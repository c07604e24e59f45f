#include "Magnitudes.h"

#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

unsigned widthOf(Value value) { return tile::elementTypeOf(value).getIntOrFloatBitWidth(); }

class Magnitude {
public:
  Magnitude(Operation *op, const StrideAnalysis &known) : op(op), known(known) {}

  /// What the result would reach with unlimited bits.
  uint64_t unwrapped() const {
    return TypeSwitch<Operation *, uint64_t>(op)
        .Case([&](tile::ProgramIdOp) { return known.mostPrograms() - 1; })
        .Case([&](tile::NumProgramsOp) { return known.mostPrograms(); })
        .Case([](tile::RangeOp range) { return tile::elementsOf(range) - 1; })
        .Case([](tile::CycleOp cycle) { return cycle.getPeriod() - 1; })
        .Case([](tile::WrapNegativeOp wrap) {
          return largestUnderProviso(widthOf(wrap)) + tile::elementsOf(wrap);
        })
        .Case([&](tile::SplatOp splat) {
          return known.of(splat.getSource()).nonNegative ? operand(0)
                                                         : largestUnderProviso(widthOf(splat));
        })
        .Case([&](tile::PromiseOp promise) {
          bool isBounded = promise.getKind() == tile::Promise::Bounded;
          return std::min(operand(0),
                          isBounded ? largestUnderProviso(widthOf(promise)) : UINT64_MAX);
        })
        .Case<tile::GuessOp, tile::ConvertOp, arith::ExtSIOp, arith::TruncIOp>(
            [&](auto) { return operand(0); })
        .Case([&](arith::ExtUIOp wider) {
          return std::min(forSure(0), llvm::maxUIntN(widthOf(wider.getIn())));
        })
        .Case([&](arith::AddIOp) { return llvm::SaturatingAdd(operand(0), operand(1)); })
        .Case([&](arith::MulIOp) { return llvm::SaturatingMultiply(operand(0), operand(1)); })
        .Case([&](arith::ShLIOp) { return llvm::SaturatingMultiply(operand(0), power()); })
        .Case<arith::ShRSIOp, arith::ShRUIOp>([&](auto) { return operand(0) / power(); })
        .Case<arith::DivSIOp, arith::DivUIOp>([&](auto) {
          return operand(0) /
                 (tile::constantOf(op->getOperand(1)) ? std::max<uint64_t>(operand(1), 1) : 1);
        })
        .Case<arith::RemSIOp, arith::RemUIOp>(
            [&](auto) { return std::min(operand(0), forSure(1) - 1); })
        .Case([&](arith::AndIOp) { return std::min(forSure(0), forSure(1)); })
        .Case<arith::OrIOp, arith::XOrIOp>(
            [&](auto) { return llvm::NextPowerOf2(operand(0) | operand(1)) - 1; })
        .Case([&](arith::MinSIOp) { return std::min(operand(0), operand(1)); })
        .Case([&](arith::MaxSIOp) { return std::max(forSure(0), forSure(1)); })
        .Case([&](arith::SelectOp) { return std::max(operand(1), operand(2)); })
        .Default(UINT64_MAX);
  }

  /// For an operand that is not negative.
  uint64_t operand(unsigned number) const {
    Value value = op->getOperand(number);
    StrideInfo info = known.of(value);
    uint64_t largest = std::min<uint64_t>(info.largest, llvm::maxIntN(widthOf(value)));
    bool isSurelyDivisible = !tile::isBlock(value) && info.provisos.empty();
    return isSurelyDivisible ? llvm::alignDown(largest, info.divisor) : largest;
  }

private:
  uint64_t forSure(unsigned number) const {
    return known.of(op->getOperand(number)).largestForSure();
  }

  /// A shift has a sign only by a small constant.
  uint64_t power() const { return uint64_t{1} << operand(1); }

  Operation *op;
  const StrideAnalysis &known;
};

} // namespace

uint64_t largestIfPositive(Value scalar, const StrideAnalysis &known, unsigned depth) {
  constexpr unsigned kMaxDepth = 4;
  uint64_t most =
      std::min<uint64_t>(known.of(scalar).largestForSure(), llvm::maxIntN(widthOf(scalar)));
  Operation *op = scalar.getDefiningOp();
  if (!op || depth == kMaxDepth)
    return most;
  auto operand = [&](unsigned number) {
    return largestIfPositive(op->getOperand(number), known, depth + 1);
  };
  if (isa<arith::MinSIOp>(op))
    return std::min(operand(0), operand(1));
  if (isa<arith::MaxSIOp>(op))
    return std::min(most, std::max(operand(0), operand(1)));
  int64_t divisor = isa<arith::DivSIOp>(op) ? tile::integerOf(op->getOperand(1)).value_or(0) : 0;
  return divisor > 0 ? std::min(most, operand(0) / divisor) : most;
}

StrideInfo withMagnitude(StrideInfo info, Operation *op, const StrideAnalysis &known) {
  info.largest = UINT64_MAX;
  if (!info.nonNegative)
    return info;
  Magnitude magnitude(op, known);
  unsigned width = widthOf(op->getResult(0));
  uint64_t most = llvm::maxIntN(width);
  info.largest = magnitude.unwrapped();
  if (info.largest <= most ||
      !isa<arith::AddIOp, arith::MulIOp, arith::ShLIOp, arith::TruncIOp>(op))
    return info;

  if (isa<arith::AddIOp>(op) && known.trust() != Trust::Proofs) {
    for (unsigned side : {0, 1}) {
      auto splat = op->getOperand(side).getDefiningOp<tile::SplatOp>();
      info.largest = largestUnderProviso(width) + magnitude.operand(1 - side);
      if (splat && info.largest <= most) {
        info.nonNegative->push_back(splat.getSource());
        return info;
      }
    }
  }
  info.nonNegative.reset();
  info.largest = UINT64_MAX;
  return info;
}

} // namespace tilewright
