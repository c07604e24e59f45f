// Guesses that the loaded base and row stride of a matrix are multiples of 16 bytes, as they nearly
// always are in a grouped product. Accesses test the guess, and go element by element if it fails.
//
//     stride = load(table)                  stride = guess(load(table), multiple 8)
//     x = load(a + m * stride + k)    ->    x = load(a + m * stride + k)

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Planning/Streams.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Each loaded scalar with the power of two that is to divide it.
using Guesses = llvm::MapVector<Value, uint64_t>;

unsigned vectorBytesOf(tile::GlobalAccessOp op, const StrideAnalysis &strideInfo) {
  Access access(op.getPointer(), op.getMask(), strideInfo);
  return access.vector().length() * access.elementBytes();
}

/// Follows an address back to the loaded scalars that keep it from being known to be aligned.
class Guesser {
public:
  Guesser(tile::GlobalAccessOp access, Kernel kernel, const StrideAnalysis &strideInfo)
      : known(strideInfo.trusting(Trust::Promises)), mask(kernel) {
    AffineAnalysis affine(strideInfo);
    Slice whole = Slice(kernel).add(access.getMask());
    for (Operation *op : llvm::make_filter_range(whole.operations(), llvm::IsaPred<arith::CmpIOp>))
      addCompared(op->getOperand(0), op->getOperand(1), affine);
    follow(access.getPointer(), kVectorBytes, /*isBaseOrStride=*/true);
  }

  Guesses guesses;

private:
  /// What stands on both sides has no part in the comparison.
  void addCompared(Value a, Value b, AffineAnalysis &affine) {
    std::optional<AffineForm> left = affine.formOf(a);
    std::optional<AffineForm> right = affine.formOf(b);
    if (!left || !right) {
      mask.add({a, b});
      return;
    }
    Polynomial difference = left->first - right->first;
    for (const Polynomial::Factors &factors : llvm::make_first_range(difference.terms()))
      for (unsigned factor : factors)
        mask.add(affine.unknown(factor));
  }

  void follow(Value value, uint64_t multiple, bool isBaseOrStride) {
    Operation *op = value.getDefiningOp();
    if (!op || known.of(value).divisor >= multiple || !visited.insert({value, multiple}).second)
      return;
    if (isa<tile::LoadOp>(op)) {
      // An offset that the mask also counts from is a position in a row, such as a sequence's
      // start.
      if (!tile::isBlock(value) && mayBeIndex(value) &&
          (isBaseOrStride || !mask.values().contains(value)))
        guesses[value] = std::max(guesses[value], multiple);
    } else if (isa<tile::AddPointerOp>(op)) {
      follow(op->getOperand(0), multiple, true);
      follow(op->getOperand(1), multiple / tile::pointeeBytesOf(value), false);
    } else if (isa<arith::MulIOp>(op)) {
      for (unsigned side : {0, 1})
        if (op->getOperand(side).getDefiningOp<tile::SplatOp>())
          follow(op->getOperand(side),
                 multiple / known.of(op->getOperand(1 - side)).divisorWithout(0), true);
    } else if (keepsValues(op) || isa<arith::AddIOp, arith::SubIOp, arith::ExtSIOp, arith::TruncIOp,
                                      tile::CastPointerOp>(op)) {
      for (Value operand : op->getOperands())
        follow(operand, multiple, isBaseOrStride);
    }
  }

  const StrideAnalysis &known;
  Slice mask;
  DenseSet<std::pair<Value, uint64_t>> visited;
};

tile::GuessOp insertGuess(Value scalar, uint64_t multiple) {
  LocatedBuilder builder(scalar.getLoc(), scalar.getDefiningOp()->getNextNode());
  auto uses = llvm::to_vector(llvm::make_pointer_range(scalar.getUses()));
  Value bits = scalar;
  if (tile::holdsPointers(scalar))
    bits = tile::CastPointerOp::create(builder, builder.getI64Type(), scalar);
  Value low = arith::AndIOp::create(builder, bits,
                                    integerLike(builder, bits, static_cast<int64_t>(multiple) - 1));
  Value holds =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, low, integerLike(builder, low, 0));
  Value zero = integer(builder, builder.getI32Type(), 0);
  Value test = arith::SelectOp::create(builder, holds, zero, integerLike(builder, zero, -1));
  auto guess = tile::GuessOp::create(builder, scalar, test, multiple);
  for (OpOperand *use : uses)
    use->set(guess);
  return guess;
}

} // namespace

void guessAlignment(Kernel kernel, const Planning &) {
  bool loadsScalars = anyWithin(kernel, [](Operation *op) {
    return isa<tile::LoadOp>(op) && !tile::isBlock(op->getResult(0));
  });
  if (!loadsScalars || !anyWithin(kernel, llvm::IsaPred<tile::DotOp>))
    return;
  StrideAnalysis before(kernel);
  llvm::MapVector<Operation *, Guesses> wishes;
  Guesses all;
  kernel.walk([&](tile::GlobalAccessOp access) {
    if (!isa<tile::LoadOp, tile::StoreOp>(access) || !isMatrix(access.getPointer()) ||
        vectorBytesOf(access, before) == kVectorBytes)
      return;
    wishes[access] = Guesser(access, kernel, before).guesses;
    for (auto [scalar, multiple] : wishes[access])
      all[scalar] = std::max(all[scalar], multiple);
  });
  if (all.empty())
    return;

  auto made =
      llvm::map_to_vector(all, [](auto guess) { return insertGuess(guess.first, guess.second); });
  StrideAnalysis after(kernel);
  DenseSet<Value> useful;
  for (auto &[op, guesses] : wishes) {
    if (guesses.empty() || vectorBytesOf(cast<tile::GlobalAccessOp>(op), after) < kVectorBytes)
      continue;
    useful.insert_range(llvm::make_first_range(guesses));
    remark(op, "guessed-alignment")
        << "its loaded base and stride are tested for 16 bytes, and it is slow where that fails";
  }
  for (tile::GuessOp guess : made)
    if (!useful.contains(guess.getSource()))
      guess.replaceAllUsesWith(guess.getSource());
  eraseDeadCode(kernel);
}

} // namespace tilewright
