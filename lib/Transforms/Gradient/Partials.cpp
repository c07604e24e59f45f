#include "Partials.h"

#include "llvm/ADT/StringMap.h"

#include <numbers>

using namespace mlir;

namespace tilewright::gradient {
namespace {

using enum arith::CmpFPredicate;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

/// `y = f(..., x, ...)`, where `x` is the operand numbered `by`.
struct Point {
  Term operator[](unsigned number) const { return {builder, op->getOperand(number)}; }
  Term other() const { return (*this)[1 - by]; }

  LocatedBuilder &builder;
  Operation *op;
  unsigned by;
  Term x = (*this)[by];
  Term y{builder, op->getResult(0)};
};
using Rule = Term (*)(const Point &);

Term exp(Term x) { return x.apply<math::ExpOp>(); }
Term rsqrt(Term x) { return x.apply<math::RsqrtOp>(); }
Term signOf(Term x) {
  return x.like(1).where(x.compare(OGT, 0.0), x.like(-1).where(x.compare(OLT, 0.0)));
}

/// As in PyTorch and JAX, operands that tie have half each.
Term ofExtreme(const Point &at) {
  return at.x.like(0.5).where(at.other().equals(at.y), 1.0).where(at.x.equals(at.y));
}

Term ofPower(const Point &at) {
  if (at.by == 1)
    return at.y.absorbing(at[0].call("log"));
  Value given = at.op->getOperand(1);
  Term n =
      isa<FloatType>(tile::elementTypeOf(given))
          ? at[1]
          : Term(at.builder, arith::SIToFPOp::create(at.builder, Value(at.x).getType(), given));
  return n.absorbing(at.x.call("pow", Value(n - 1.0)));
}

/// By the names of libdevice's functions of doubles, and of MLIR's operations.
const llvm::StringMap<Rule> &rules() {
  static const auto kRules = [] {
    llvm::StringMap<Rule> table;
    auto add = [&](StringRef names, Rule rule) {
      for (StringRef name : llvm::split(names, ' '))
        table[name] = rule;
    };
    using At = const Point &;
    add("add fadd dadd", [](At at) { return at.x.like(1); });
    add("sub fsub dsub", [](At at) { return at.x.like(at.by == 0 ? 1 : -1); });
    add("neg", [](At at) { return at.x.like(-1); });
    add("mul fmul dmul", [](At at) { return at.other(); });
    add("fma", [](At at) { return at.by == 2 ? at.x.like(1) : at.other(); });
    add("div fdiv ddiv fdivide", [](At at) { return at.by ? -at.y / at.x : at[1].inverse(); });
    add("frcp drcp rcp64h", [](At at) { return -at.y.squared(); });
    add("rem fmod remainder", [](At at) { return at.by ? (at.y - at[0]) / at.x : at.x.like(1); });
    add("abs fabs", [](At at) { return signOf(at.x); });
    add("maxnum minnum maximum minimum fmax fmin", ofExtreme);
    add("copysign", [](At at) { return at.by ? at.x.like(0) : signOf(at.x) * signOf(at.y); });
    add("fdim", [](At at) { return signOf(at.y) * (at.by ? -1.0 : 1.0); });
    add("saturate", [](At at) { return at.x.like(1).where(at.x.equals(at.y)); });
    add("ldexp scalbn", [](At at) { return at.x.like(1).call("ldexp", at.op->getOperand(1)); });

    add("sqrt fsqrt dsqrt", [](At at) { return at.x.like(0.5) / at.y; });
    add("rsqrt frsqrt", [](At at) { return at.y.squared() * at.y * -0.5; });
    add("cbrt", [](At at) { return (at.y.squared() * 3.0).inverse(); });
    add("rcbrt", [](At at) { return at.y.squared().squared() / -3.0; });
    add("pow powi", ofPower);
    add("hypot norm3d norm4d", [](At at) { return at.x.absorbing(at.y.inverse()); });
    add("rhypot rnorm3d rnorm4d", [](At at) { return -at.x * at.y * at.y.squared(); });
    add("exp", [](At at) { return at.y; });
    add("exp2", [](At at) { return at.y * ln2; });
    add("exp10", [](At at) { return at.y * ln10; });
    add("expm1", [](At at) { return exp(at.x); });
    add("log", [](At at) { return at.x.inverse(); });
    add("log2", [](At at) { return (at.x * ln2).inverse(); });
    add("log10", [](At at) { return (at.x * ln10).inverse(); });
    add("log1p", [](At at) { return (at.x + 1.0).inverse(); });

    add("sin", [](At at) { return at.x.call("cos"); });
    add("cos", [](At at) { return -at.x.call("sin"); });
    add("tan", [](At at) { return at.y.squared() + 1.0; });
    add("sinpi", [](At at) { return at.x.call("cospi") * pi; });
    add("cospi", [](At at) { return at.x.call("sinpi") * -pi; });
    add("asin", [](At at) { return rsqrt(-at.x.squared() + 1.0); });
    add("acos", [](At at) { return -rsqrt(-at.x.squared() + 1.0); });
    add("atan", [](At at) { return (at.x.squared() + 1.0).inverse(); });
    add("atan2",
        [](At at) { return (at.by ? -at[0] : at[1]) / (at[0].squared() + at[1].squared()); });
    add("sinh", [](At at) { return at.x.call("cosh"); });
    add("cosh", [](At at) { return at.x.call("sinh"); });
    add("tanh", [](At at) { return -at.y.squared() + 1.0; });
    add("asinh", [](At at) { return rsqrt(at.x.squared() + 1.0); });
    add("acosh", [](At at) { return rsqrt(at.x.squared() - 1.0); });
    add("atanh", [](At at) { return (-at.x.squared() + 1.0).inverse(); });

    add("erf", [](At at) { return exp(-at.x.squared()) * (2 * inv_sqrtpi); });
    add("erfc", [](At at) { return exp(-at.x.squared()) * (-2 * inv_sqrtpi); });
    add("erfcx", [](At at) { return (at.x * at.y - inv_sqrtpi) * 2.0; });
    add("erfinv", [](At at) { return exp(at.y.squared()) / (2 * inv_sqrtpi); });
    add("erfcinv", [](At at) { return exp(at.y.squared()) / (-2 * inv_sqrtpi); });
    add("normcdf", [](At at) { return exp(at.x.squared() * -0.5) * (inv_sqrtpi / sqrt2); });
    add("normcdfinv", [](At at) { return exp(at.y.squared() * 0.5) * (sqrt2 / inv_sqrtpi); });
    add("j0", [](At at) { return -at.x.call("j1"); });
    add("y0", [](At at) { return -at.x.call("y1"); });
    add("cyl_bessel_i0", [](At at) { return at.x.call("cyl_bessel_i1"); });
    return table;
  }();
  return kRules;
}

} // namespace

StringRef functionOf(Operation *op) {
  auto call = dyn_cast<tile::LibdeviceOp>(op);
  if (!call)
    return op->getName().stripDialect();
  StringRef name = call.getSymbol();
  name.consume_front("__nv_");
  name.consume_front("fast_");
  for (StringRef rounding : {"_rn", "_rz", "_rd", "_ru"})
    name.consume_back(rounding);
  return name;
}

bool isPiecewiseConstant(Operation *op) {
  if (isa<arith::SIToFPOp, arith::UIToFPOp, arith::FPToSIOp, arith::FPToUIOp, tile::HistogramOp>(
          op))
    return true;
  if (!isa<tile::LibdeviceOp>(op) && !isa<math::MathDialect>(op->getDialect()))
    return false;
  StringRef name = functionOf(op);
  // The integers of these hold a float's bits.
  if (llvm::any_of(std::array{"_as_", "hiint", "loint", "half"},
                   [&](StringRef part) { return name.contains(part); }))
    return false;
  auto isFloat = [](Type type) { return isa<FloatType>(tile::elementTypeOf(type)); };
  name.consume_back("f");
  return isFloat(op->getResult(0).getType()) != llvm::any_of(op->getOperandTypes(), isFloat) ||
         llvm::is_contained<StringRef>(
             {"floor", "ceil", "trunc", "round", "rint", "nearbyint", "logb"}, name);
}

std::optional<Term> partialOf(LocatedBuilder &builder, Operation *op, unsigned operand) {
  if (!isa<FloatType>(tile::elementTypeOf(op->getOperand(operand))) || op->getNumResults() != 1)
    return std::nullopt;
  StringRef name = functionOf(op);
  Rule rule = rules().lookup(name);
  if (!rule && name.consume_back("f"))
    rule = rules().lookup(name);
  return rule ? std::optional(rule({builder, op, operand})) : std::nullopt;
}

} // namespace tilewright::gradient
