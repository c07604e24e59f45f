// Decides which products are fused into sums, which divisions share a reciprocal, and where `exp`
// and division need no care for denormals, as in a sigmoid.
//
//     y = a * b + c    ->    y = fma(a, b, c)
//
// All change the last bits. Left to the back end, they would depend on layouts and on where
// branches fall, and so on alignment and on the grid. After this pass nothing is fused.

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Signs.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr llvm::StringLiteral kRounded = "tile.rounded";

/// A product that something else needs too is computed anyway, and all its users see one value.
bool isOnlyAdded(arith::MulFOp product) {
  return !product->hasAttr(kRounded) && llvm::all_of(product->getUsers(), [&](Operation *user) {
    return isa<arith::AddFOp, arith::SubFOp>(user) && user->getBlock() == product->getBlock() &&
           user->getOperand(0) != user->getOperand(1);
  });
}

void fuse(arith::MulFOp product) {
  for (OpOperand &use : llvm::make_early_inc_range(product->getUses())) {
    Operation *sum = use.getOwner();
    LocatedBuilder builder(sum->getLoc(), sum);
    Value factor = product.getRhs();
    Value addend = sum->getOperand(1 - use.getOperandNumber());
    if (isa<arith::SubFOp>(sum)) {
      Value &subtracted = use.getOperandNumber() == 0 ? addend : factor;
      subtracted = builder.createOrFold<arith::NegFOp>(subtracted);
    }
    sum->getResult(0).replaceAllUsesWith(
        math::FmaOp::create(builder, product.getLhs(), factor, addend));
    sum->erase();
  }
  product.erase();
}

/// The assembler turns a constant divisor into a factor by itself.
bool sharesDivisors(arith::DivFOp division, const Tuning &tuning) {
  Value divisors = division.getRhs();
  if (!tile::elementTypeOf(divisors).isF32() || tile::constantOf(divisors))
    return false;
  while (isa_and_nonnull<tile::SplatOp, tile::BroadcastOp, tile::CastFloatOp>(
      divisors.getDefiningOp()))
    divisors = divisors.getDefiningOp()->getOperand(0);
  return tuning.rows.leastUsesOfDivisor * tile::elementsOf(divisors) <= tile::elementsOf(division);
}

/// The other term, if the operation adds a constant of one or more.
Value termBesideOne(Operation *op) {
  for (unsigned side = 0; isa_and_nonnull<arith::AddFOp>(op) && side < 2; ++side)
    if (auto constant = dyn_cast_or_null<FloatAttr>(tile::constantOf(op->getOperand(side)));
        constant && constant.getValueAsDouble() >= 1)
      return op->getOperand(1 - side);
  return {};
}

} // namespace

void keepProductsRounded(Kernel kernel) {
  kernel.walk([](arith::MulFOp product) {
    if (!isOnlyAdded(product))
      product->setAttr(kRounded, UnitAttr::get(product.getContext()));
  });
}

void settleRounding(Kernel kernel, const Planning &planning) {
  SmallVector<arith::MulFOp> products;
  kernel.walk([&](arith::MulFOp product) { products.push_back(product); });
  for (arith::MulFOp product : products)
    if (planning.options.fuseMultiplyAdd && isOnlyAdded(product))
      fuse(product);
  kernel.walk([&](arith::DivFOp division) {
    Value term = termBesideOne(division.getRhs().getDefiningOp());
    if (sharesDivisors(division, planning.tuning()))
      division->setAttr(tile::kByReciprocal, UnitAttr::get(division.getContext()));
    else if (term && isNeverNegative(term))
      division.setFastmath(arith::FastMathFlags::arcp);
  });
  kernel.walk([](math::ExpOp exp) {
    if (llvm::all_of(exp->getUsers(), termBesideOne))
      exp.setFastmath(arith::FastMathFlags::afn);
  });
  kernel->setAttr(tile::kRoundingSettled, UnitAttr::get(kernel.getContext()));
}

} // namespace tilewright
