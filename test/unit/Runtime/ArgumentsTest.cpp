#include "tilewright/Runtime/Arguments.h"

#include <gtest/gtest.h>

using namespace tilewright;
using namespace tilewright::runtime;

namespace {

constexpr ArgumentFacts kAll = {16, true, true};

Facts factsOf(const KernelInterface &interface, const Arguments &arguments) {
  Questions questions(interface);
  Answers answers;
  questions.answer(arguments, answers);
  return questions.decode(answers);
}

ArgumentFacts factsOf(int64_t value, ArgumentFacts wanted, uint16_t usable = kAllFacts) {
  Arguments arguments;
  arguments.add(value, {.usableFacts = usable});
  return factsOf({{{.wanted = wanted}}}, arguments).arguments.at(0);
}

/// The kernel writes the first tensor and reads the others.
Facts factsOf(const std::vector<Span> &spans, bool isReadOnly = false) {
  KernelInterface interface = {.wantsDisjoint = true};
  Arguments arguments;
  for (const Span &span : spans) {
    interface.arguments.push_back({"out", true, interface.arguments.empty()});
    arguments.add(int64_t(span.begin), {kAllFacts, 2, isReadOnly, span});
  }
  return factsOf(interface, arguments);
}

std::pair<uint64_t, uint64_t> spanOf(const std::vector<int64_t> &shape,
                                     const std::vector<int64_t> &strides) {
  Span span = Span::of(1000, 4, shape, strides.empty() ? nullptr : strides.data());
  return {span.begin, span.end};
}

TEST(Span, CoversEveryElement) {
  using Bounds = std::pair<uint64_t, uint64_t>;
  EXPECT_EQ(spanOf({}, {}), Bounds(1000, 1004));
  EXPECT_EQ(spanOf({3, 5}, {}), Bounds(1000, 1060));
  EXPECT_EQ(spanOf({3, 5}, {10, 1}), Bounds(1000, 1100));
  EXPECT_EQ(spanOf({3, 5}, {0, 1}), Bounds(1000, 1020));
  EXPECT_EQ(spanOf({3, 5}, {-5, 1}), Bounds(960, 1020));
  EXPECT_EQ(spanOf({0, 5}, {5, -1}), Bounds(1000, 1000));
}

TEST(Arguments, RelocateOnlyPointersWhoseStorageWasCopied) {
  Arguments arguments;
  arguments.add(120, {kAllFacts, 2, false, {100, 200}});
  arguments.add(120, {kAllFacts});
  arguments.add(200, {kAllFacts, 2, false, {200, 300}});
  arguments.add(120, {kAllFacts, 2, false, Span::unknown()});
  arguments.relocate(std::array{Relocation{{0, 200}, 1000}, Relocation{{1000, 1200}, 5000}});
  EXPECT_EQ(std::vector(arguments.values().begin(), arguments.values().end()),
            (std::vector<int64_t>{1120, 120, 200, 120}));
}

TEST(Questions, AnswerOnlyWhatIsAskedAndAllowed) {
  EXPECT_EQ(factsOf(32, kAll), (ArgumentFacts{16, false, true}));
  EXPECT_EQ(factsOf(8, kAll), (ArgumentFacts{1, false, true}));
  EXPECT_EQ(factsOf(-16, kAll), (ArgumentFacts{16, false, false}));
  EXPECT_EQ(factsOf(1, kAll), (ArgumentFacts{1, true, true}));
  EXPECT_EQ(factsOf(32, {.divisor = 8}), (ArgumentFacts{8, false, false}));
  EXPECT_EQ(factsOf(4104, {.divisor = 16 | 8 | 2}).divisor, 8U);
  EXPECT_EQ(factsOf(4100, {.divisor = 16 | 8 | 2}).divisor, 2U);
  EXPECT_EQ(factsOf(0, {.divisor = 16 | 8 | 2}).divisor, 16U);
  EXPECT_EQ(factsOf(1, {}), ArgumentFacts());
  EXPECT_EQ(factsOf(32, kAll, kOne | kNonNegative), (ArgumentFacts{1, false, true}));
  EXPECT_EQ(factsOf(1, kAll, 0), ArgumentFacts());
}

TEST(Questions, DisjointConcernsWrittenTensors) {
  EXPECT_TRUE(factsOf({{100, 200}, {200, 300}, {0, 100}}).disjoint);
  EXPECT_TRUE(factsOf({{100, 200}, {300, 400}, {300, 400}}).disjoint);
  EXPECT_TRUE(factsOf({{100, 200}, {150, 150}}).disjoint);
  EXPECT_FALSE(factsOf({{100, 200}, {198, 300}}).disjoint);
  EXPECT_FALSE(factsOf({{100, 200}, Span::unknown()}).disjoint);
}

TEST(Questions, HugeTensorsCountElements) {
  constexpr uint64_t kBytes = 2 * ((uint64_t(1) << 31) - (uint64_t(1) << 20));
  EXPECT_FALSE(factsOf({{0, kBytes - 2}, Span::unknown()}).hasHugeTensor);
  EXPECT_TRUE(factsOf({{0, 2}, {2, kBytes + 2}}).hasHugeTensor);
}

TEST(Questions, RefuseToWriteWhatIsReadOnly) {
  EXPECT_THROW(factsOf({{100, 200}}, true), std::invalid_argument);
}

} // namespace
