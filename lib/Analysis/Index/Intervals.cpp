#include "tilewright/Analysis/Index/Intervals.h"

#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tilewright {
namespace {

using enum Expression::Op;

/// Each launch pays for every step.
constexpr size_t kMaxSteps = 96;
/// An operation takes up to two places on the launcher's stack.
constexpr unsigned kMaxDepth = Expression::kMaxDepth / 2 - 1;

/// Conditions keep both ends within 32 bits, so neither the kernel nor the launcher wraps.
struct Interval {
  Expression least;
  Expression most;
  bool isNonNegative = false;
};
using Found = std::optional<Interval>;

Interval exactly(int64_t number) {
  return {constantExpression(number), constantExpression(number), number >= 0};
}

Expression plus(const Expression &value, int64_t number) {
  return combine(Add, value, constantExpression(number));
}

Interval negated(const Interval &a) {
  return {combine(Multiply, a.most, constantExpression(-1)),
          combine(Multiply, a.least, constantExpression(-1))};
}

class Intervals {
public:
  Found of(Value scalar) {
    if (auto found = known.find(scalar); found != known.end())
      return found->second;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    bool isIndex = scalar.getType().isInteger() && mayBeIndex(scalar);
    Found interval = isIndex && depth < kMaxDepth ? derive(scalar) : std::nullopt;
    if (interval && interval->least.steps.size() + interval->most.steps.size() > kMaxSteps)
      interval.reset();
    return known[scalar] = interval;
  }

  void requireAtLeast(const Interval &a, int64_t least) {
    if (!a.isNonNegative || least > 0)
      require({a.least, least, INT64_MAX});
  }
  void requireAtMost(const Interval &a, int64_t most) { require({a.most, INT64_MIN, most}); }

  std::vector<Condition> conditions;

private:
  void require(Condition condition) {
    const Expression::Step &first = condition.value.steps.front();
    bool isTrue = condition.value.steps.size() == 1 && first.op == Constant &&
                  condition.least <= first.operand && first.operand <= condition.most;
    if (!isTrue)
      conditions.push_back(std::move(condition));
  }

  Interval fitting(Interval a) {
    requireAtLeast(a, INT32_MIN);
    requireAtMost(a, INT32_MAX);
    return a;
  }

  Found derive(Value scalar) {
    if (std::optional<int64_t> number = tile::integerOf(scalar))
      return llvm::isInt<32>(*number) ? Found(exactly(*number)) : std::nullopt;
    if (auto argument = dyn_cast<BlockArgument>(scalar))
      return ofArgument(argument);
    Operation *op = scalar.getDefiningOp();
    if (auto id = dyn_cast<tile::ProgramIdOp>(op))
      return Interval{constantExpression(0), plus({{{Grid, id.getAxis()}}}, -1), true};
    if (auto size = dyn_cast<tile::NumProgramsOp>(op))
      return Interval{{{{Grid, size.getAxis()}}}, {{{Grid, size.getAxis()}}}, true};
    if (isa<tile::PromiseOp, arith::ExtSIOp, arith::TruncIOp>(op))
      return of(op->getOperand(0));
    if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() < 2)
      return std::nullopt;
    Found a = of(op->getOperands().take_back(2).front());
    Found b = a ? of(op->getOperands().back()) : std::nullopt;
    return a && b ? combined(op, *a, *b) : std::nullopt;
  }

  Found ofArgument(BlockArgument argument) {
    Operation *owner = argument.getOwner()->getParentOp();
    if (isa<func::FuncOp>(owner)) {
      Expression value{{{Argument, argument.getArgNumber()}}};
      return argument.getType().isInteger(32) ? Interval{value, value} : fitting({value, value});
    }
    auto loop = dyn_cast<scf::ForOp>(owner);
    if (!loop || argument != loop.getInductionVar())
      return std::nullopt;
    Found start = of(loop.getLowerBound());
    Found stop = of(loop.getUpperBound());
    if (!start || !stop)
      return std::nullopt;
    return Interval{start->least, combine(Maximum, plus(stop->most, -1), start->least),
                    start->isNonNegative};
  }

  Found combined(Operation *op, const Interval &a, const Interval &b) {
    auto endByEnd = [](Expression::Op kind, const Interval &x, const Interval &y) {
      return Interval{combine(kind, x.least, y.least), combine(kind, x.most, y.most),
                      x.isNonNegative && y.isNonNegative};
    };
    auto power = [&] {
      std::optional<int64_t> amount = tile::integerOf(op->getOperand(1));
      return amount && *amount >= 0 && *amount < 31 ? Found(exactly(1 << *amount)) : std::nullopt;
    };
    return TypeSwitch<Operation *, Found>(op)
        .Case([&](arith::AddIOp) { return fitting(endByEnd(Add, a, b)); })
        .Case([&](arith::SubIOp) { return fitting(endByEnd(Add, a, negated(b))); })
        .Case([&](arith::MinSIOp) { return endByEnd(Minimum, a, b); })
        .Case([&](arith::MaxSIOp) { return endByEnd(Maximum, a, b); })
        .Case([&](arith::SelectOp) {
          return Interval{combine(Minimum, a.least, b.least), combine(Maximum, a.most, b.most),
                          a.isNonNegative && b.isNonNegative};
        })
        .Case([&](arith::MulIOp) { return product(a, b); })
        .Case([&](arith::ShLIOp) { return product(a, power()); })
        .Case<arith::DivSIOp, arith::DivUIOp>([&](auto) { return quotient(a, b); })
        .Case<arith::ShRSIOp, arith::ShRUIOp>([&](auto) { return quotient(a, power()); })
        .Case<arith::RemSIOp, arith::RemUIOp>([&](auto) {
          requireAtLeast(a, 0);
          requireAtLeast(b, 1);
          return Interval{constantExpression(0), combine(Minimum, a.most, plus(b.most, -1)), true};
        })
        .Default(std::nullopt);
  }

  Found product(const Interval &a, const Found &b) {
    if (!b)
      return std::nullopt;
    requireAtLeast(a, 0);
    requireAtLeast(*b, 0);
    return fitting(
        {combine(Multiply, a.least, b->least), combine(Multiply, a.most, b->most), true});
  }

  Found quotient(const Interval &a, const Found &b) {
    if (!b)
      return std::nullopt;
    requireAtLeast(a, 0);
    requireAtLeast(*b, 1);
    bool startsAtZero = a.least == constantExpression(0);
    return Interval{startsAtZero ? a.least : combine(Divide, a.least, b->most),
                    combine(Divide, a.most, b->least), true};
  }

  DenseMap<Value, Found> known;
  unsigned depth = 0;
};

} // namespace

std::optional<std::vector<Condition>> conditionsToBound(Value scalar, int64_t most) {
  Intervals intervals;
  Found interval = intervals.of(scalar);
  if (!interval)
    return std::nullopt;
  intervals.requireAtLeast(*interval, 0);
  intervals.requireAtMost(*interval, most);
  return std::move(intervals.conditions);
}

} // namespace tilewright
