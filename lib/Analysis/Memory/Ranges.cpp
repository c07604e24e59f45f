#include "Ranges.h"

#include "tilewright/Dialect/Blocks.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr unsigned kMaxDepth = 64;

unsigned widthOf(Value value) { return tile::elementTypeOf(value).getIntOrFloatBitWidth(); }

ConstantIntRanges between(Value value, int64_t least, int64_t most) {
  unsigned width = widthOf(value);
  return ConstantIntRanges::fromSigned(APInt(64, least).trunc(width), APInt(64, most).trunc(width));
}

} // namespace

void Ranges::fix(Value scalar, int64_t value) {
  known.insert_or_assign(scalar, between(scalar, value, value));
}

ConstantIntRanges Ranges::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  ConstantIntRanges range = derive(value);
  return known.try_emplace(value, range).first->second;
}

std::optional<int64_t> Ranges::constantOf(Value value) {
  std::optional<APInt> only =
      value.getType().isInteger() ? of(value).getConstantValue() : std::nullopt;
  return only ? std::optional(only->getSExtValue()) : std::nullopt;
}

int64_t Ranges::mostIterationsOf(scf::ForOp loop) {
  Number length = Number(of(loop.getUpperBound()).smax().getSExtValue()) -
                  of(loop.getLowerBound()).smin().getSExtValue();
  Number step(std::max<int64_t>(of(loop.getStep()).smin().getSExtValue(), 1));
  return int64_t(std::clamp(ceilDiv(length, step), Number(0), Number(kEndless)));
}

std::optional<int64_t> Ranges::iterationsOf(scf::ForOp loop) {
  bool isKnown = constantOf(loop.getLowerBound()) && constantOf(loop.getUpperBound()) &&
                 constantOf(loop.getStep()) > 0;
  return isKnown ? std::optional(mostIterationsOf(loop)) : std::nullopt;
}

ConstantIntRanges Ranges::derive(Value value) {
  auto range = ConstantIntRanges::maxRange(widthOf(value));
  Operation *op = value.getDefiningOp();
  if (depth > kMaxDepth)
    return range;
  if (scf::ForOp loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar()) {
    APInt least = of(loop.getLowerBound()).smin();
    if (int64_t count = iterationsOf(loop).value_or(0); count > 0 && count < kEndless) {
      Number last = Number(count - 1) * *constantOf(loop.getStep()) + least.getSExtValue();
      return between(value, least.getSExtValue(), int64_t(last));
    }
    return ConstantIntRanges::fromSigned(
        least, llvm::APIntOps::smax(least, of(loop.getUpperBound()).smax()));
  }
  if (!op && isa<func::FuncOp>(value.getParentBlock()->getParentOp())) {
    int64_t given = values[cast<BlockArgument>(value).getArgNumber()];
    return between(value, given, given);
  }
  if (auto id = dyn_cast_or_null<tile::ProgramIdOp>(op))
    return between(value, 0, grid[id.getAxis()] - 1);
  if (auto size = dyn_cast_or_null<tile::NumProgramsOp>(op))
    return between(value, grid[size.getAxis()], grid[size.getAxis()]);
  if (isa_and_nonnull<tile::RangeOp>(op))
    return between(value, 0, tile::elementsOf(value) - 1);
  if (isa_and_nonnull<tile::PromiseOp, tile::SplatOp, tile::RearrangingOp>(op))
    return of(op->getOperand(0));
  auto inferred = dyn_cast_or_null<InferIntRangeInterface>(op);
  auto holdsIntegers = [](Type type) { return tile::elementTypeOf(type).isInteger(); };
  if (inferred && llvm::all_of(op->getOperandTypes(), holdsIntegers))
    inferred.inferResultRangesFromOptional(
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return IntegerValueRange(of(v)); }),
        [&](Value, const IntegerValueRange &result) { range = result.getValue(); });
  return range;
}

} // namespace tilewright
