#include "tilewright/Support/LaunchPlan.h"

#include <gtest/gtest.h>

using namespace tilewright;
using Op = Expression::Op;

namespace {

int64_t combine(int64_t left, Op op, int64_t right) {
  return Expression{{{Op::Constant, left}, {Op::Constant, right}, {op}}}.evaluate({});
}

TEST(Expression, ReadsArgumentsTheGridAndTheDevice) {
  std::vector<int64_t> arguments = {7, -3};
  Expression expression = {{{Op::Argument, 1},
                            {Op::Grid, 2},
                            {Op::Multiply},
                            {Op::Multiprocessors},
                            {Op::Add},
                            {Op::Argument, 0},
                            {Op::Maximum}}};
  EXPECT_EQ(expression.evaluate({arguments, {1, 1, 10}, 132}), 102);
  EXPECT_EQ(expression.evaluate({arguments, {1, 1, 50}, 132}), 7);
}

TEST(Expression, NeverTraps) {
  EXPECT_EQ(combine(-7, Op::Divide, 2), -3);
  EXPECT_EQ(combine(5, Op::Divide, 0), 0);
  EXPECT_EQ(combine(INT64_MIN, Op::Divide, -1), INT64_MIN);
  EXPECT_EQ(combine(INT64_MAX, Op::Add, 1), INT64_MIN);
  EXPECT_EQ(combine(int64_t(1) << 62, Op::Multiply, 4), 0);
  EXPECT_EQ(combine(-1, Op::Minimum, 1), -1);
}

TEST(Expression, SimplifyingKeepsTheValue) {
  std::vector<int64_t> arguments = {7};
  std::vector<Expression::Step> leaves = {{Op::Constant, 0}, {Op::Constant, 1}, {Op::Argument, 0}};
  for (Op op : {Op::Add, Op::Multiply, Op::Divide, Op::Minimum, Op::Maximum})
    for (Expression::Step left : leaves)
      for (Expression::Step right : leaves) {
        Expression original = {{left, right, {op}}};
        Expression simple = original;
        simple.simplify();
        EXPECT_EQ(simple.evaluate({arguments}), original.evaluate({arguments}));
      }

  Expression sum = {{leaves[0], leaves[1], leaves[2], {Op::Multiply}, {Op::Add}}};
  sum.simplify();
  EXPECT_EQ(sum, Expression{{leaves[2]}});
}

TEST(Expression, RefusesMalformedSteps) {
  std::vector<Expression> malformed = {
      {},
      {{{Op::Constant, 1}, {Op::Add}}},
      {{{Op::Constant, 1}, {Op::Constant, 2}}},
      {{{Op::Argument, 0}}},
      {{{Op::Grid, -1}}},
      {std::vector<Expression::Step>(Expression::kMaxDepth + 1, {Op::Constant})},
  };
  for (const Expression &expression : malformed)
    EXPECT_THROW(expression.evaluate({}), std::logic_error);
}

} // namespace
