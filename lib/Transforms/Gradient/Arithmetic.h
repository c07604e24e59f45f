// The arithmetic that gradients are written in. It has `f64` for values of that type, and `f32` for
// all others.

#pragma once

#include "Utils/Build.h"

namespace tilewright::gradient {

/// The type of the gradient of a scalar or block.
mlir::Type gradientTypeOf(mlir::Type type);
/// Floats with other elements.
mlir::Value converted(LocatedBuilder &builder, mlir::Value floats, mlir::Type element);
mlir::Value zerosOf(LocatedBuilder &builder, mlir::Type type);

/// A float value, with operators that write IR.
class Term {
public:
  Term(LocatedBuilder &builder, mlir::Value floats)
      : builder(&builder),
        value(converted(builder, floats, tile::elementTypeOf(gradientTypeOf(floats.getType())))) {}

  operator mlir::Value() const { return value; } // NOLINT(google-explicit-constructor)
  Term like(double number) const { return {*builder, floatLike(*builder, value, number)}; }

  template <typename Op, typename... Others>
  Term apply(Others... others) const {
    return {*builder, Op::create(*builder, value, mlir::Value(of(others))...)};
  }
  /// libdevice's function of that name, for this type.
  Term call(llvm::StringRef name, mlir::ValueRange others = {}) const;

  Term operator-() const { return apply<mlir::arith::NegFOp>(); }
  Term operator+(auto other) const { return apply<mlir::arith::AddFOp>(other); }
  Term operator-(auto other) const { return apply<mlir::arith::SubFOp>(other); }
  Term operator*(auto other) const { return apply<mlir::arith::MulFOp>(other); }
  Term operator/(auto other) const { return apply<mlir::arith::DivFOp>(other); }
  Term inverse() const { return like(1) / *this; }
  Term squared() const { return *this * *this; }

  mlir::Value compare(mlir::arith::CmpFPredicate predicate, auto other) const {
    return mlir::arith::CmpFOp::create(*builder, predicate, value, of(other));
  }
  mlir::Value equals(auto other) const { return compare(mlir::arith::CmpFPredicate::OEQ, other); }
  /// This where `mask` holds, and elsewhere `other`.
  Term where(mlir::Value mask, auto other) const {
    return {*builder, mlir::arith::SelectOp::create(*builder, mask, value, of(other))};
  }
  Term where(mlir::Value mask) const { return where(mask, 0.0); }

  /// A product in which zero wins over infinities and NaNs, which masked lanes may hold.
  Term absorbing(Term other) const;

private:
  Term of(double number) const { return like(number); }
  static Term of(Term term) { return term; }

  LocatedBuilder *builder;
  mlir::Value value;
};

/// Combines along one axis with an operation such as `arith.addf`. The axis goes away.
mlir::Value reduced(LocatedBuilder &builder, mlir::Value block, unsigned axis,
                    llvm::StringRef combiner = mlir::arith::AddFOp::getOperationName());
/// Repeats the result of a reduction along its axis, so that it has `shaped`'s shape.
mlir::Value repeated(LocatedBuilder &builder, mlir::Value result, mlir::Value shaped,
                     unsigned axis);
/// The sums over what a broadcast or a splat of `source` repeated.
mlir::Value summedTo(LocatedBuilder &builder, mlir::Value block, mlir::Value source);
/// Its place among all the programs of the grid, as `i64`.
mlir::Value programNumber(LocatedBuilder &builder);
mlir::Value addressOf(LocatedBuilder &builder, mlir::Value pointer);
/// How many elements pointers lie from the argument that they were made from, as `i64`.
mlir::Value offsetOf(LocatedBuilder &builder, mlir::Value pointer, mlir::Value argument);
/// Each element's position along an axis of `shaped`.
mlir::Value positionsIn(LocatedBuilder &builder, mlir::Value shaped, unsigned axis);

} // namespace tilewright::gradient
