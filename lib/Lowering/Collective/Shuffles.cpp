#include "Shuffles.h"

#include "llvm/IR/IntrinsicsNVPTX.h"

#include <map>

namespace tilewright::lowering {
namespace {

using llvm::Value;

Values shuffle(Builder &builder, llvm::Intrinsic::ID mode, ValuesRef values, Value *lanes) {
  Values words = packWords(builder, values);
  for (Value *&word : words) {
    Value *wide = builder.CreateZExt(word, builder.getInt32Ty());
    Value *received = builder.CreateIntrinsic(
        mode, {builder.getInt32(~0U), wide, lanes, builder.getInt32(kWarpSize - 1)});
    word = builder.CreateTrunc(received, word->getType());
  }
  return unpackWords(builder, words, values[0]->getType());
}

/// Carries out a plan on groups of registers that differ only in bits which the plan leaves alone.
/// A group is packed into words once, so that selects and shuffles work on whole words.
class Follower {
public:
  Follower(Emitter &emitter, const ShufflePlan &plan, const Layout &source, ValuesRef registers)
      : emitter(emitter), builder(emitter.builder), plan(plan), element(registers[0]->getType()) {
    uint32_t untouched = plan.packableSteps();
    for (const ShufflePlan::Choice &choice : plan.keepAfter)
      untouched &= ~choice.indexBit;
    std::vector<uint32_t> bits = splitBits(untouched);
    bits.resize(std::min<size_t>(bits.size(), bitsOf(std::max(4 / bytesOf(element), 1U))));
    members = LinearMap(std::move(bits));

    LinearMap firsts(splitBits(source.registerMask & ~members.reach()));
    for (uint32_t number = 0; number < firsts.size(); ++number) {
      Values group;
      for (uint32_t member = 0; member < members.size(); ++member)
        group.push_back(registers[source.registerOf(firsts(number) | members(member))]);
      groups[firsts(number)] = group.size() == 1 ? group[0] : packWords(builder, group)[0];
    }
    sourceBits = firsts.reach();
  }

  void choose(llvm::ArrayRef<ShufflePlan::Choice> choices, bool keepsHalf) {
    for (auto [indexBit, threadBit] : choices) {
      Value *isSet = hasThreadBit(emitter, threadBit);
      Groups chosen;
      for (auto [name, group] : groups)
        if (!keepsHalf || !(name & indexBit))
          chosen[name] = builder.CreateSelect(isSet, groups[name ^ indexBit], group);
      groups = std::move(chosen);
    }
  }

  void trade() {
    Value *threadPart = applyMap(builder, plan.laneOfThread, emitter.threads.thread());
    LinearMap steps(splitBits(plan.steps & ~members.reach()));
    Groups received;
    for (uint32_t number = 0; number < steps.size(); ++number) {
      uint32_t step = steps(number);
      Value *sent = groups[step & sourceBits];
      received[step] =
          plan.staysInLane(step) || isa<llvm::Constant>(sent)
              ? sent
              : shuffleFrom(builder, sent, builder.CreateXor(threadPart, plan.laneOfStep(step)))[0];
    }
    groups = std::move(received);
  }

  /// Makes `swap` and the target's words in one `prmt` each, if those mix just the swapped groups.
  std::optional<Values> swappedAndRepacked(ShufflePlan::Choice swap) {
    constexpr uint32_t kOtherWord = 0x4444;
    unsigned bytes = bytesOf(element);
    if (members.size() == 1 || members.size() * bytes != kWordBytes ||
        plan.names.size() < members.size())
      return std::nullopt;
    uint32_t mixed = 0;
    for (unsigned reg : llvm::seq(members.size()))
      mixed |= plan.names(reg) & ~members.reach();
    if (mixed != swap.indexBit)
      return std::nullopt;
    Value *isSet = hasThreadBit(emitter, swap.threadBit);
    Values words;
    for (uint32_t first = 0; first < plan.names.size(); first += members.size()) {
      uint32_t selector = 0;
      for (unsigned byte : llvm::seq(kWordBytes)) {
        uint32_t name = plan.names(first + byte / bytes);
        uint32_t source = *members.preimage(name & members.reach()) * bytes + byte % bytes;
        selector |= (source + (name & mixed ? kWordBytes : 0)) << 4 * byte;
      }
      uint32_t low = plan.names(first) & ~members.reach() & ~mixed;
      words.push_back(builder.CreateIntrinsic(
          llvm::Intrinsic::nvvm_prmt,
          {groups[low], groups[low | mixed],
           builder.CreateSelect(isSet, builder.getInt32(selector ^ kOtherWord),
                                builder.getInt32(selector))}));
    }
    return unpackWords(builder, words, element);
  }

  Values targetRegisters() {
    std::map<uint32_t, Value *> elements;
    for (auto [name, group] : groups) {
      Values unpacked = members.size() == 1 ? Values{group} : unpackWords(builder, group, element);
      for (uint32_t member = 0; member < members.size(); ++member)
        elements[name | members(member)] = unpacked[member];
    }
    Values registers;
    for (uint32_t reg = 0; reg < plan.names.size(); ++reg)
      registers.push_back(elements[plan.names(reg)]);
    return registers;
  }

private:
  using Groups = std::map<uint32_t, Value *>;

  Emitter &emitter;
  Builder &builder;
  const ShufflePlan &plan;
  llvm::Type *element;
  /// From a position in a group to its part of the register's name.
  LinearMap members;
  uint32_t sourceBits = 0;
  Groups groups;
};

} // namespace

Values shuffleFrom(Builder &builder, ValuesRef values, Value *lane) {
  return shuffle(builder, llvm::Intrinsic::nvvm_shfl_sync_idx_i32, values, lane);
}

Values shuffleXor(Builder &builder, ValuesRef values, uint32_t lanes) {
  return shuffle(builder, llvm::Intrinsic::nvvm_shfl_sync_bfly_i32, values,
                 builder.getInt32(lanes));
}

Value *hasThreadBit(Emitter &emitter, uint32_t threadBit) {
  return emitter.builder.CreateIsNotNull(
      emitter.builder.CreateAnd(emitter.threads.thread(), threadBit));
}

Values followPlan(Emitter &emitter, const ShufflePlan &plan, const Layout &source,
                  ValuesRef registers) {
  Follower follower(emitter, plan, source, registers);
  follower.choose(plan.keepBefore, /*keepsHalf=*/true);
  follower.choose(plan.swapBefore, /*keepsHalf=*/false);
  follower.trade();
  if (plan.swapAfter.size() == 1 && plan.keepAfter.empty())
    if (std::optional<Values> repacked = follower.swappedAndRepacked(plan.swapAfter.front()))
      return *repacked;
  follower.choose(plan.swapAfter, /*keepsHalf=*/false);
  follower.choose(plan.keepAfter, /*keepsHalf=*/true);
  return follower.targetRegisters();
}

} // namespace tilewright::lowering
