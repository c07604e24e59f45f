#include "tilewright/Analysis/Index/ShortLoops.h"

#include "tilewright/Analysis/Index/Counter.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// No block is longer, and a product of two such numbers does not wrap.
constexpr int64_t kLongestRow = 1 << 20;

bool isLength(int64_t number) { return number > 0 && number <= kLongestRow; }

struct Range {
  Value start;
  Value bound;
  int64_t step;
};

/// Arguments are asked about before a `while` has become a `for`.
std::optional<Range> rangeOf(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return Range{loop.getLowerBound(), loop.getUpperBound(),
                 tile::integerOf(loop.getStep()).value_or(0)};
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop)
    return std::nullopt;
  for (unsigned side : {0, 1})
    if (std::optional<Counter> counter = Counter::of(loop, side);
        counter && !counter->includesBound)
      if (Value start = loop.getInits()[counter->number];
          start.getType() == counter->bound.getType())
        return Range{start, counter->bound, counter->step};
  return std::nullopt;
}

} // namespace

std::optional<ShortLoop> ShortLoop::of(Operation *loop, AffineAnalysis &affine) {
  std::optional<Range> range = rangeOf(loop);
  if (!range)
    return std::nullopt;
  // The bound is `n`, or `(n + divisor - 1) / divisor`.
  auto [start, bound, step] = *range;
  int64_t divisor = 1;
  while (auto widening = bound.getDefiningOp<arith::ExtSIOp>())
    bound = widening.getIn();
  if (auto quotient = bound.getDefiningOp<arith::DivSIOp>()) {
    bound = quotient.getLhs();
    divisor = tile::integerOf(quotient.getRhs()).value_or(0);
  }
  std::optional<AffineForm> form = affine.formOf(bound);
  if (!form || tile::integerOf(start) != 0 || !isLength(step) || !isLength(divisor) ||
      !isLength(step * divisor) || tile::elementBytesOf(bound) < 4)
    return std::nullopt;

  std::optional<unsigned> argument =
      lengthArgumentOf(form->first - Polynomial(divisor - 1), affine);
  if (!argument)
    return std::nullopt;
  return ShortLoop{*argument, static_cast<unsigned>(step * divisor)};
}

std::optional<unsigned> lengthArgumentOf(Operation *loop, Value mask, int64_t elements,
                                         AffineAnalysis &affine) {
  if (std::optional<ShortLoop> found = ShortLoop::of(loop, affine))
    return found->most == elements ? std::optional(found->argument) : std::nullopt;
  for (const Bound &bound : affine.maskFormOf(mask).bounds)
    if (Polynomial fixed = knownBefore(loop, bound.limit, affine);
        bound.isUpper && fixed != bound.limit)
      return lengthArgumentOf(fixed, affine);
  return std::nullopt;
}

std::optional<unsigned> lengthArgumentOf(const Polynomial &length, AffineAnalysis &affine) {
  if (length.terms().size() != 1)
    return std::nullopt;
  const auto &[factors, coefficient] = *length.terms().begin();
  auto argument = factors.size() == 1 && coefficient == 1
                      ? dyn_cast<BlockArgument>(affine.unknown(factors.front()))
                      : BlockArgument();
  if (!argument || !isa<func::FuncOp>(argument.getOwner()->getParentOp()) ||
      !argument.getType().isInteger() || tile::elementBytesOf(argument) < 4)
    return std::nullopt;
  return argument.getArgNumber();
}

} // namespace tilewright
