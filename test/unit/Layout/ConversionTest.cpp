// Plans are followed here thread by thread, with each element's index as its value.

#include "RandomLayouts.h"
#include "tilewright/Layout/Exchange.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Layout/SharedAccess.h"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <set>

namespace tilewright {
namespace {

using Registers = std::map<uint32_t, uint32_t>;
using Choices = std::vector<ShufflePlan::Choice>;

void choose(Registers &registers, uint32_t thread, const Choices &choices, bool keepsHalf) {
  for (auto [indexBit, threadBit] : choices) {
    Registers chosen;
    for (auto [name, value] : registers)
      if (!keepsHalf || !(name & indexBit))
        chosen[name] = registers.at(thread & threadBit ? name ^ indexBit : name);
    registers = chosen;
  }
}

void checkShuffles(const ShufflePlan &plan, const Layout &source, const Layout &target) {
  std::vector<Registers> sent(source.threads().size());
  for (uint32_t thread = 0; thread < sent.size(); ++thread) {
    for (uint32_t reg = 0; reg < source.numRegisters(); ++reg)
      sent[thread][source.registers()(reg)] = indexAt(source, thread, reg);
    choose(sent[thread], thread, plan.keepBefore, true);
    choose(sent[thread], thread, plan.swapBefore, false);
  }
  LinearMap steps(splitBits(plan.steps));
  for (uint32_t thread = 0; thread < sent.size(); ++thread) {
    Registers received;
    for (uint32_t number = 0; number < steps.size(); ++number) {
      uint32_t step = steps(number);
      uint32_t sender = thread / 32 * 32 + (plan.laneOfThread(thread) ^ plan.laneOfStep(step));
      ASSERT_TRUE(!plan.staysInLane(step) || sender == thread);
      received[step] = sent[sender].at(step & source.registerMask);
    }
    choose(received, thread, plan.swapAfter, false);
    choose(received, thread, plan.keepAfter, true);
    for (uint32_t reg = 0; reg < target.numRegisters(); ++reg)
      ASSERT_EQ(received.at(plan.names(reg)), indexAt(target, thread, reg));
  }
}

bool warpsHoldWhatTheyNeed(const Layout &source, const Layout &target) {
  for (uint32_t warp = 0; warp < source.warps.size(); ++warp) {
    auto heldByWarp = [&](const Layout &layout) {
      std::set<uint32_t> held;
      for (uint32_t lane = 0; lane < kWarpSize; ++lane)
        for (uint32_t reg = 0; reg < layout.numRegisters(); ++reg)
          held.insert(indexAt(layout, warp * kWarpSize + lane, reg));
      return held;
    };
    if (!std::ranges::includes(heldByWarp(source), heldByWarp(target)))
      return false;
  }
  return true;
}

TEST(ShufflePlan, ConvertsWheneverWarpsHoldWhatTheyNeed) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 400; ++trial) {
    unsigned bits = random() % 9;
    Layout source = randomLayout(random, bits, 1);
    Layout target =
        trial % 2 ? randomLayout(random, bits, source.warps) : randomLayout(random, bits, 1);
    std::optional<ShufflePlan> plan = ShufflePlan::between(source, target);
    ASSERT_EQ(plan.has_value(), warpsHoldWhatTheyNeed(source, target));
    if (plan)
      ASSERT_NO_FATAL_FAILURE(checkShuffles(*plan, source, target));
  }
}

TEST(ShufflePlan, HalfOfASmallTransposeStaysInItsLanes) {
  auto plan = ShufflePlan::between(Layout::fromThreads(6, {2, 4, 8, 16, 32}, {}),
                                   Layout::fromThreads(6, {1, 4, 8, 16, 32}, {}));
  EXPECT_EQ(plan->steps, 1U);
  EXPECT_TRUE(plan->staysInLane(0));
  EXPECT_FALSE(plan->staysInLane(1));
}

/// The byte at which the hardware finds one element of an instruction's data.
uint32_t addressOf(const SharedAccess &access, uint32_t offset, uint32_t thread,
                   uint32_t position) {
  uint32_t byte = position * access.elementBytes;
  uint32_t lane = thread % kWarpSize;
  auto given = [&](uint32_t byLane) {
    return access.threadOffsets(thread - lane + byLane) ^ offset;
  };
  if (access.kind == SharedAccess::Kind::Vector) {
    EXPECT_EQ(given(lane) % access.bytes(), 0U);
    return given(lane) + byte;
  }
  EXPECT_EQ(given(lane) % kVectorBytes, 0U);
  if (access.kind == SharedAccess::Kind::Matrix)
    return given(byte / 4 * 8 + lane / 4) + lane % 4 * 4 + byte % 4;
  return given(byte / 4 * 8 + lane % 4 * 2 + position % 2) + lane / 4 * 2;
}

SharedAccess checkAccess(const Layout &layout, const LinearMap &offsets, unsigned elementBytes,
                         Direction direction) {
  auto access = SharedAccess::plan(layout, offsets, elementBytes, direction, {});
  LinearMap threads = layout.threads();
  LinearMap registers = layout.registers();
  std::set<uint32_t> moved;
  unsigned misplaced = 0;
  for (auto [firstRegister, offset] : access.instructions)
    for (uint32_t position = 0; position < access.group.size(); ++position) {
      uint32_t reg = firstRegister ^ access.group(position);
      moved.insert(reg);
      for (uint32_t thread = 0; thread < threads.size(); ++thread)
        misplaced += addressOf(access, offset, thread, position) !=
                     offsets(threads(thread) ^ registers(reg)) * elementBytes;
    }
  EXPECT_EQ(misplaced, 0U);
  EXPECT_EQ(moved.size(), layout.numRegisters());

  std::map<uint32_t, std::set<uint32_t>> wordsInBank;
  size_t most = 0;
  for (uint32_t lane = 0; lane < 1U << access.passLaneBits(); ++lane) {
    uint32_t word = access.threadOffsets(lane) / 4;
    wordsInBank[word % 32].insert(word);
    most = std::max(most, wordsInBank[word % 32].size());
  }
  EXPECT_EQ(access.conflicts(), most);
  return access;
}

struct Accesses {
  SharedAccess store;
  SharedAccess load;
};

Accesses checkExchange(const Exchange &exchange, const Layout &source, const Layout &target,
                       unsigned elementBytes) {
  Layout from = withoutBits(source, exchange.rounds);
  Layout to = withoutBits(target, exchange.rounds);
  LinearMap offsets = swizzleBetween(from, to, elementBytes, {});
  LinearMap stored(splitBits(from.registerMask | from.threads().reach()));
  std::set<uint32_t> places;
  for (uint32_t number = 0; number < stored.size(); ++number)
    places.insert(offsets(stored(number)) * elementBytes);
  EXPECT_EQ(places.size(), stored.size());
  EXPECT_LT(*places.rbegin(), exchange.bytes);
  return {checkAccess(from, offsets, elementBytes, Direction::Store),
          checkAccess(to, offsets, elementBytes, Direction::Load)};
}

TEST(Exchange, PlacesEveryElementWhereItsReadersLook) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    unsigned bits = random() % 12;
    unsigned elementBytes = 1U << random() % 4;
    Layout source = randomLayout(random, bits, 1);
    Layout target = randomLayout(random, bits, 1);
    auto exchange = Exchange::between(source, target, elementBytes, 1024);
    auto [store, load] = checkExchange(exchange, source, target, elementBytes);
    EXPECT_LE(store.conflicts() * load.conflicts(), 2U);
  }
}

TEST(Exchange, TransposesAreWideAndFreeOfConflicts) {
  std::array<int64_t, 2> shape = {64, 64};
  for (unsigned elementBytes : {2, 4}) {
    Layout rows = coalescedAlong(shape, 1, kVectorBytes / elementBytes, 4);
    Layout columns = coalescedAlong(shape, 0, kVectorBytes / elementBytes, 4);
    auto exchange = Exchange::between(rows, columns, elementBytes);
    for (auto [store, load] = checkExchange(exchange, rows, columns, elementBytes);
         const SharedAccess &access : {store, load}) {
      EXPECT_GE(access.bytes(), elementBytes == 2 ? kVectorBytes : 4);
      EXPECT_EQ(access.conflicts(), 1U);
    }
  }
}

TEST(Exchange, AnAccumulatorLeavesInRoundsOfMatrices) {
  std::array<int64_t, 2> shape = {128, 256};
  Layout accumulator = warpgroupAccumulator(shape, 8);
  Layout rows = coalescedAlong(shape, 1, 8, 8);
  auto exchange = std::get<Exchange>(planConversion(accumulator, rows, 2));
  auto [store, load] = checkExchange(exchange, accumulator, rows, 2);
  EXPECT_EQ(exchange.bytes, 32U * 1024);
  EXPECT_EQ(store.bytes(), kVectorBytes);
  EXPECT_EQ(load.bytes(), kVectorBytes);
  EXPECT_EQ(store.conflicts() * load.conflicts(), 1U);
}

TEST(Partials, AreGatheredIntoEachWarpAndCanReturnByShuffles) {
  std::mt19937 random(6);
  for (int trial = 0; trial < 200; ++trial) {
    Layout source = randomLayout(random, 9, 2);
    uint32_t axis = ((2U << random() % 9) - 1) & ~((1U << random() % 4) - 1);
    for (const Partials &partials :
         {Partials::ofReduction(source, axis, false), Partials::ofReduction(source, axis, true),
          Partials::ofScan(source, axis)}) {
      EXPECT_EQ(partials.open == 0, (axis & source.warps.reach()) == 0);
      EXPECT_EQ(partials.gathered.warps.reach() & axis, 0U);
      EXPECT_EQ(withoutBits(partials.gathered, axis), withoutBits(source, axis));
      EXPECT_TRUE(warpsHoldWhatTheyNeed(partials.gathered, partials.scattered));
    }
  }
}

} // namespace
} // namespace tilewright
