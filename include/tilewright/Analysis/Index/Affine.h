// Addresses and masks in symbolic form: `base + sum(index * stride)`, with bounds.
//
// Where a `StrideInfo` knows only constant steps, these forms keep run-time scalars as unknowns, so
// they can say that the mask `k < K - 64 * step` and the offset `(64 * step + k) * stride` speak of
// the same rows. They count with unlimited bits. That is right for an address, whose index chain
// must not wrap. A mask may, so its form holds only while the spans that it lists do not.

#pragma once

#include "tilewright/Analysis/Index/Polynomial.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Support/LaunchPlan.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// `where(index < limit, index, ...)` or `minimum(index, limit - 1)`, which both keep addresses
/// inside a matrix without a mask.
struct Clamp {
  static std::optional<Clamp> of(mlir::Operation *op);

  mlir::Value index;
  /// The limit, or with `isInclusive` the last index below it.
  mlir::Value bound;
  bool isInclusive;
};

/// The values from `first + below` to `first + above`, which the kernel computes in `width` bits.
struct Span {
  Polynomial first;
  int64_t below = 0;
  int64_t above = 0;
  unsigned width;

  /// The limits on `first` within which the span does not wrap, nor its distance from another.
  int64_t least() const { return -most(0) - 1 - below; }
  int64_t most() const { return most(above); }

  bool operator==(const Span &) const = default;

private:
  int64_t most(int64_t margin) const { return llvm::maxIntN(std::min(width, 62U)) - margin; }
};
using Spans = llvm::SmallVector<Span, 0>;

/// A clamp of the indices from `first` up to `first + size`.
struct Edge {
  Polynomial first;
  int64_t size;
  Polynomial limit;
  Spans spans;
};

/// Element `i` is `first` plus the steps of the bits set in `i`. Pointers count bytes.
struct AffineForm {
  Polynomial first;
  llvm::SmallVector<Polynomial> steps;
  /// The form holds only where these clamps change nothing.
  llvm::SmallVector<Edge, 0> edges;
  /// And only where none of these indices is negative, or so large that its block wraps.
  llvm::SmallVector<Polynomial, 0> floors;

  bool holdsEverywhere() const { return edges.empty() && floors.empty(); }
  /// What one position along `axis` adds, if that is the same all along it.
  std::optional<Polynomial> strideAlong(Shape shape, unsigned axis) const;
};

/// One term of a mask: `position < limit` or `position >= limit` along an axis.
struct Bound {
  unsigned axis;
  bool isUpper;
  Polynomial limit;
  Spans spans;
  /// Of an upper bound that compares an index with a scalar: the end that the user had in mind.
  std::optional<Polynomial> end;

  bool isLike(const Bound &other) const {
    return axis == other.axis && isUpper == other.isUpper && limit == other.limit;
  }
};

/// A mask as the terms that all hold where it is true.
struct MaskForm {
  llvm::SmallVector<Bound> bounds;
  /// Scalar conditions.
  llvm::SmallVector<mlir::Value> uniform;
  /// Whether the terms above are the whole mask.
  bool isComplete = true;
};

class AffineAnalysis {
public:
  explicit AffineAnalysis(const StrideAnalysis &strideInfo) : strideInfo(strideInfo) {}

  /// One that holds everywhere.
  std::optional<AffineForm> formOf(mlir::Value value);
  std::optional<AffineForm> formWithinEdges(mlir::Value value);
  /// If the clamp's indices count up by one, and its limit is the same for all.
  std::optional<Edge> edgeOf(const Clamp &clamp);
  MaskForm maskFormOf(mlir::Value mask);

  mlir::Value unknown(unsigned number) const { return unknowns[number]; }
  /// A power of two that divides the polynomial.
  uint64_t divisorOf(const Polynomial &polynomial, Trust trust) const;
  /// The terms that the launcher can work out: they are the same in every program.
  Polynomial knownAtLaunch(const Polynomial &polynomial);
  bool isKnownAtLaunch(const Polynomial &polynomial) {
    return knownAtLaunch(polynomial) == polynomial;
  }
  /// For a polynomial that is known at launch.
  Expression expressionOf(const Polynomial &polynomial);

private:
  std::optional<AffineForm> derive(mlir::Value value);
  std::optional<AffineForm> deriveProduct(mlir::Value a, mlir::Value b);
  void addTerms(mlir::Value mask, Shape shape, const LinearMap &index, bool isNegated,
                MaskForm &form);
  std::optional<Bound> boundOf(mlir::arith::CmpIOp compare, Shape shape, const LinearMap &index,
                               bool isNegated);
  /// Of the arithmetic behind two operands that are compared. None if its steps are not constant.
  std::optional<Spans> spansOf(mlir::Value a, mlir::Value b);
  bool mayWrap(const Span &span) const;
  std::optional<Expression> expressionOf(mlir::Value scalar, unsigned depth);
  std::optional<Expression> unwrappedExpressionOf(mlir::Operation *op, unsigned depth);

  const StrideAnalysis &strideInfo;
  llvm::SetVector<mlir::Value> unknowns;
  llvm::DenseMap<mlir::Value, std::optional<AffineForm>> forms;
  unsigned depth = 0;
};

/// The terms whose unknowns are all defined outside `scope`.
Polynomial knownBefore(mlir::Operation *scope, const Polynomial &polynomial,
                       AffineAnalysis &affine);

/// The postfix program for `op(a, b)`.
Expression combine(Expression::Op op, Expression a, const Expression &b);
inline Expression constantExpression(int64_t value) {
  return {{{Expression::Op::Constant, value}}};
}

} // namespace tilewright
