#include "Polynomials.h"

using namespace mlir;

namespace tilewright {

Value evaluate(LocatedBuilder &builder, const Polynomial &polynomial, AffineAnalysis &affine) {
  Type wide = builder.getI64Type();
  Value total = integer(builder, wide, 0);
  for (const auto &[factors, coefficient] : polynomial.terms()) {
    Value product = integer(builder, wide, coefficient);
    for (unsigned factor : factors) {
      Value scalar = affine.unknown(factor);
      scalar = scalar.getType().isInteger() ? widen(builder, scalar)
                                            : tile::CastPointerOp::create(builder, wide, scalar);
      product = builder.createOrFold<arith::MulIOp>(scalar, product);
    }
    total = builder.createOrFold<arith::AddIOp>(product, total);
  }
  return total;
}

Value isWithin(LocatedBuilder &builder, Value value, int64_t least, int64_t most) {
  Value above = builder.createOrFold<arith::SubIOp>(value, integerLike(builder, value, least));
  return builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ule, above,
                                             integerLike(builder, value, most - least));
}

} // namespace tilewright
