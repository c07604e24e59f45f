#include "tilewright/Support/LaunchPlan.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace tilewright {
namespace {

using Op = Expression::Op;

[[noreturn, gnu::cold, gnu::noinline]] void refuse() {
  throw std::logic_error("a launch plan holds a malformed expression");
}

void requireWellFormed(bool condition) {
  if (!condition)
    refuse();
}

int64_t leafValue(const Expression::Step &step, const LaunchValues &values) {
  auto index = uint64_t(step.operand);
  switch (step.op) {
  case Op::Argument:
    requireWellFormed(index < values.arguments.size());
    return values.arguments[index];
  case Op::Grid:
    requireWellFormed(index < values.grid.size());
    return values.grid[index];
  case Op::Multiprocessors:
    return values.multiprocessors;
  default:
    return step.operand;
  }
}

int64_t combine(Op op, int64_t left, int64_t right) {
  switch (op) {
  case Op::Add:
    return int64_t(uint64_t(left) + uint64_t(right));
  case Op::Multiply:
    return int64_t(uint64_t(left) * uint64_t(right));
  case Op::Divide:
    // The most negative value divided by -1 would trap.
    if (right == -1)
      return int64_t(-uint64_t(left));
    return right == 0 ? 0 : left / right;
  case Op::Minimum:
    return std::min(left, right);
  default:
    return std::max(left, right);
  }
}

bool isNeutral(const std::vector<Expression::Step> &operand, Op op) {
  return op != Op::Minimum && op != Op::Maximum && operand.size() == 1 &&
         operand[0] == Expression::Step{Op::Constant, op == Op::Add ? 0 : 1};
}

} // namespace

int64_t Expression::evaluate(const LaunchValues &values) const {
  // The top of the stack stays in a register, since a launch evaluates dozens of these.
  std::array<int64_t, kMaxDepth> below;
  int64_t top = 0;
  unsigned depth = 0;
  for (const Step &step : steps) {
    if (step.op < Op::Add) {
      requireWellFormed(depth < kMaxDepth);
      below[depth++] = std::exchange(top, leafValue(step, values));
    } else {
      requireWellFormed(depth >= 2);
      top = combine(step.op, below[--depth], top);
    }
  }
  requireWellFormed(depth == 1);
  return top;
}

void Expression::simplify() {
  std::vector<std::vector<Step>> stack;
  for (const Step &step : steps) {
    if (step.op < Op::Add) {
      stack.push_back({step});
      continue;
    }
    requireWellFormed(stack.size() >= 2);
    std::vector<Step> right = std::move(stack.back());
    stack.pop_back();
    std::vector<Step> &left = stack.back();
    if (isNeutral(right, step.op))
      continue;
    if (step.op != Op::Divide && isNeutral(left, step.op)) {
      left = std::move(right);
    } else {
      left.insert(left.end(), right.begin(), right.end());
      left.push_back(step);
    }
  }
  requireWellFormed(stack.size() == 1);
  steps = std::move(stack[0]);
}

void LaunchPlan::simplify() {
  if (!wantsWorkspace.steps.empty())
    wantsWorkspace.simplify();
  for (Expression &count : blocks)
    count.simplify();
  for (TensorMapRecipe &recipe : tensorMaps) {
    recipe.base.simplify();
    std::ranges::for_each(recipe.extents, &Expression::simplify);
    std::ranges::for_each(recipe.strides, &Expression::simplify);
  }
  for (Condition &condition : std::exchange(conditions, {})) {
    condition.value.simplify();
    if (std::ranges::count(conditions, condition) == 0)
      conditions.push_back(std::move(condition));
  }
}

} // namespace tilewright
