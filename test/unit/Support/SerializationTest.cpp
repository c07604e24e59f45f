#include "tilewright/Support/Serialization.h"

#include <gtest/gtest.h>

#include <random>

using namespace tilewright;
using Op = Expression::Op;

namespace {

CompiledKernel sampleKernel() {
  Expression size = {{{Op::Argument, 2}, {Op::Constant, -5}, {Op::Maximum}}};
  return {"add",
          std::string("ptx\0text", 8),
          {.threads = 384,
           .sharedBytes = 200000,
           .clusterSize = 2,
           .blocks = {size, {{{Op::Grid, 1}}}, {{{Op::Grid, 2}}}},
           .parameters = {{Parameter::Kind::Grid, 2}},
           .tensorMaps = {{size, 2, {size, size}, {size}, {64, 128}, 128}},
           .conditions = {{size, INT64_MIN, 99, 16}}},
          {{"kernel.py", 12, "vectors", "vectors of 16 bytes"}}};
}

TEST(Serialization, KeepsEveryFieldOfAKernel) {
  CompiledKernel kernel = sampleKernel();
  auto copy = deserialize<CompiledKernel>(serialize(kernel));
  EXPECT_EQ(copy.ptx, kernel.ptx);
  EXPECT_EQ(copy.plan.sharedBytes, 200000U);
  EXPECT_EQ(copy.plan.blocks, kernel.plan.blocks);
  EXPECT_EQ(copy.plan.parameters, kernel.plan.parameters);
  EXPECT_EQ(copy.plan.tensorMaps, kernel.plan.tensorMaps);
  EXPECT_EQ(copy.plan.conditions.at(0).least, INT64_MIN);
  EXPECT_EQ(copy.remarks.at(0).text, "vectors of 16 bytes");
  EXPECT_EQ(serialize(copy), serialize(kernel));
}

TEST(Serialization, KeepsFacts) {
  Facts facts = {{{16, false, true}, {1, true, false}}, true, false, false};
  EXPECT_EQ(deserialize<Facts>(serialize(facts)), facts);
}

TEST(Serialization, RefusesOtherLengthsTypesAndVersions) {
  std::string bytes = serialize(sampleKernel());
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(deserialize<CompiledKernel>(bytes.substr(0, length)), FormatError);
  EXPECT_THROW(deserialize<CompiledKernel>(bytes + "x"), FormatError);
  EXPECT_THROW(deserialize<Facts>(bytes), FormatError);
  ++bytes[1];
  EXPECT_THROW(deserialize<CompiledKernel>(bytes), FormatError);
}

TEST(Serialization, DamageIsRefusedOrReadFaithfully) {
  std::mt19937 random(1);
  unsigned refused = 0;
  for (unsigned trial = 0; trial < 2000; ++trial) {
    std::string bytes = serialize(sampleKernel());
    bytes[random() % bytes.size()] = char(random());
    try {
      EXPECT_EQ(serialize(deserialize<CompiledKernel>(bytes)), bytes);
    } catch (const FormatError &) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100U);
}

} // namespace
