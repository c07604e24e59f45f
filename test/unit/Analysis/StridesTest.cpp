// Every claim of the analysis holds for the values themselves. At 8 bits, all values of an
// argument are tried. The rules are the same at any width, but for the presumed steps of 32 bits.

#include "tilewright/Analysis/Index/Strides.h"
#include "Interpreter.h"
#include "RandomKernel.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace tilewright::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

bool hold(const Provisos &provisos, const Interpreter &run) {
  return llvm::all_of(provisos, [&](Value scalar) {
    return run.find(scalar) &&
           static_cast<uint64_t>(run.scalar(scalar)) <= largestUnderProviso(widthOf(scalar));
  });
}

AssertionResult stepsAreTrue(const StrideInfo &info, const Elements &elements, unsigned width) {
  for (auto [number, step] : llvm::enumerate(info.steps)) {
    uint32_t bit = 1U << number;
    for (uint32_t index = 0; step && index < elements.size(); ++index) {
      auto distance =
          static_cast<int64_t>(uint64_t(elements[index | bit]) - elements[index & ~bit]);
      unsigned rightBits = info.presumed & bit ? std::min(width, 32U) : width;
      bool isTrue = width == 1 ? distance == 0 || distance == *step
                               : llvm::SignExtend64(uint64_t(distance) - *step, rightBits) == 0;
      if (!isTrue)
        return AssertionFailure() << "bit " << bit << " adds " << distance << ", not " << *step;
    }
  }
  for (auto [index, element] : llvm::enumerate(elements))
    if (!(index & info.knownBits()) && element % static_cast<int64_t>(info.divisor) != 0)
      return AssertionFailure() << info.divisor << " does not divide " << element;
  if (width > 1 && info.isInjective() &&
      std::set(elements.begin(), elements.end()).size() != elements.size())
    return AssertionFailure() << "elements repeat";
  return AssertionSuccess();
}

AssertionResult isTrue(const StrideInfo &info, Value value, const Interpreter &run) {
  const Elements *elements = run.find(value);
  if (!elements)
    return AssertionSuccess();
  if (info.nonNegative && hold(*info.nonNegative, run))
    for (int64_t element : *elements)
      if (element < 0 || std::cmp_greater(element, info.largest))
        return AssertionFailure() << element << " is not within 0.." << info.largest;
  return hold(info.provisos, run) ? stepsAreTrue(info, *elements, widthOf(value))
                                  : AssertionSuccess();
}

/// Returns how many of the results had a step other than zero.
unsigned check(unsigned seed, unsigned width) {
  RandomKernel kernel(seed, width);
  for (unsigned count = 0; count < 8; ++count)
    count % 4 == 3 ? kernel.addMask() : kernel.addOperation();
  StrideAnalysis strideInfo(kernel.function());
  SmallVector<std::pair<Value, StrideInfo>> claims;
  unsigned useful = 0;
  for (Operation &op : kernel.function().front().without_terminator()) {
    StrideInfo info = strideInfo.of(op.getResult(0));
    StrideInfo proved = strideInfo.trusting(Trust::Proofs).of(op.getResult(0));
    EXPECT_TRUE(proved.provisos.empty());
    useful += isa<arith::CmpIOp>(op) && info.knownBits() != info.constantBits();
    claims.emplace_back(op.getResult(0), info);
    if (proved != info)
      claims.emplace_back(op.getResult(0), proved);
  }
  for (int64_t trial = 0; trial < (width == 8 ? 256 : 48); ++trial) {
    std::array arguments = {width == 8 ? trial : kernel.awkwardNumber(), kernel.awkwardNumber()};
    Interpreter run(kernel.function(), arguments);
    for (auto [number, claim] : llvm::enumerate(claims)) {
      AssertionResult result = isTrue(claim.second, claim.first, run);
      if (result)
        continue;
      std::string culprit;
      llvm::raw_string_ostream(culprit) << claim.first;
      ADD_FAILURE() << "seed " << seed << ", arguments " << arguments[0] << " and " << arguments[1]
                    << ": " << result.message() << " in\n"
                    << culprit << "\nof\n"
                    << kernel.text();
      return useful;
    }
  }
  return useful;
}

class Patterns : public ::testing::TestWithParam<unsigned> {};

TEST_P(Patterns, HoldForEveryElement) {
  constexpr unsigned kKernels = 300;
  unsigned useful = 0;
  for (unsigned seed = 0; seed < kKernels && !HasFailure(); ++seed)
    useful += check(seed + kKernels * GTEST_FLAG_GET(random_seed), GetParam());
  EXPECT_GT(useful, kKernels / 20);
}

INSTANTIATE_TEST_SUITE_P(Widths, Patterns, ::testing::Values(8, 32, 64));

} // namespace
} // namespace tilewright::testing
