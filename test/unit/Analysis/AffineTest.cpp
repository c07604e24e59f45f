// A mask is what its form says wherever the form's spans do not wrap, and the launcher computes
// what the kernel does.

#include "tilewright/Analysis/Index/Affine.h"
#include "Interpreter.h"
#include "RandomKernel.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace tilewright::testing {
namespace {

constexpr unsigned kKernels = 3000;
constexpr unsigned kTrials = 32;

/// In 64 bits, as the kernel's tests and the launcher's conditions compute it.
int64_t evaluate(const Polynomial &polynomial, AffineAnalysis &affine, const Interpreter &run) {
  uint64_t total = 0;
  for (const auto &[factors, coefficient] : polynomial.terms()) {
    uint64_t product = coefficient;
    for (unsigned factor : factors)
      product *= run.scalar(affine.unknown(factor));
    total += product;
  }
  return static_cast<int64_t>(total);
}

TEST(Affine, MasksAreTheirBounds) {
  unsigned compared = 0;
  for (unsigned seed = 0; seed < kKernels && !HasFailure(); ++seed) {
    RandomKernel kernel(seed, seed % 4 ? 32 : 64);
    for (unsigned count = kernel.below(4); count > 0; --count)
      kernel.addAffineOperation();
    Value mask = kernel.addMask();
    StrideAnalysis strideInfo(kernel.function());
    AffineAnalysis affine(strideInfo);
    MaskForm form = affine.maskFormOf(mask);
    if (!form.isComplete || form.bounds.empty())
      continue;
    const Bound &bound = form.bounds.front();
    for (unsigned trial = 0; trial < kTrials; ++trial) {
      std::array arguments = {kernel.awkwardNumber(), kernel.awkwardNumber()};
      Interpreter run(kernel.function(), arguments);
      auto wraps = [&](const Span &span) {
        int64_t first = evaluate(span.first, affine, run);
        return first < span.least() || first > span.most();
      };
      if (llvm::any_of(bound.spans, wraps))
        continue;
      ++compared;
      Elements expected;
      for (int64_t index : llvm::seq<int64_t>(16))
        expected.push_back(((bound.axis ? index % 4 : index / 4) <
                            evaluate(bound.limit, affine, run)) == bound.isUpper);
      ASSERT_EQ(*run.find(mask), expected) << arguments[0] << " and " << arguments[1] << " in\n"
                                           << kernel.text();
    }
  }
  EXPECT_GT(compared, kKernels);
}

TEST(Affine, TheLauncherWrapsAsTheKernelDoes) {
  for (unsigned seed = 0; seed < kKernels / 10; ++seed) {
    RandomKernel kernel(seed, 32);
    Value a = kernel.function().getArgument(0);
    Value b = kernel.function().getArgument(1);
    Value product = arith::MulIOp::create(kernel.builder, a, b);
    Value sum = arith::AddIOp::create(kernel.builder, seed % 2 ? product : a, b);
    Value quotient = arith::DivSIOp::create(kernel.builder, sum, kernel.constant(a.getType(), 3));
    Value least = arith::MinSIOp::create(kernel.builder, quotient, product);
    StrideAnalysis strideInfo(kernel.function());
    AffineAnalysis affine(strideInfo);
    Polynomial form = affine.formOf(least).value_or(AffineForm()).first;
    ASSERT_TRUE(affine.isKnownAtLaunch(form));
    std::array arguments = {kernel.awkwardNumber(), kernel.awkwardNumber()};
    EXPECT_EQ(affine.expressionOf(form).evaluate({arguments}),
              Interpreter(kernel.function(), arguments).scalar(least));
  }
}

} // namespace
} // namespace tilewright::testing
