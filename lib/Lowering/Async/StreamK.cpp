#include "StreamK.h"

#include "Operations.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;

/// Only pairs of an accumulator's registers are neighbours for `wgmma` too.
constexpr unsigned kPairBytes = 2 * kWordBytes;

/// Where each pair of this thread's registers lies in the hand-off.
Values pairAddresses(Emitter &emitter, size_t registers) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  Value *first = addBytes(builder, threads.handOff(),
                          builder.CreateMul(threads.thread(), builder.getInt32(kPairBytes)));
  Values addresses;
  for (int64_t number : llvm::seq<int64_t>(registers / 2))
    addresses.push_back(addBytes(
        builder, first, tile::kHandOffFlagBytes + number * threads.team().threads() * kPairBytes));
  return addresses;
}

} // namespace

StreamKShare shareOutLastWave(Emitter &emitter) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  const tile::Schedule &schedule = threads.schedule();
  auto number = [&](int32_t value) { return builder.getInt32(value); };
  auto least = [&](Value *a, Value *b) {
    return builder.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, b);
  };

  auto shareOut = [&] {
    Value *waves = builder.CreateUDiv(threads.totalPrograms(), threads.persistentBlocks());
    Value *left = builder.CreateURem(threads.totalPrograms(), threads.persistentBlocks());
    // Clusters run their segments together. If that takes one more program, the last cluster is out
    // of step in the last wave, and cannot have a segment.
    Value *extra = builder.CreateAnd(left, schedule.multicasts);
    Value *split = builder.CreateAdd(left, extra);
    Value *runners = builder.CreateSub(
        builder.CreateUDiv(threads.persistentBlocks(), number(schedule.occupancy)),
        builder.CreateShl(extra, 1));
    Value *divisor = builder.CreateSelect(builder.CreateIsNull(split), number(-1), split);
    Value *mostSegments =
        least(builder.CreateAdd(waves, number(1)), number(emitter.tuning().streamK.mostSegments));
    Value *pays =
        builder.CreateICmpUGT(least(builder.CreateUDiv(runners, divisor), mostSegments), number(1));

    Value *segment = builder.CreateUDiv(threads.persistentBlock(), divisor);
    Value *program = builder.CreateURem(threads.persistentBlock(), divisor);
    // The runners that are left over give the first programs one more segment.
    Value *laterRunners = builder.CreateUDiv(
        builder.CreateSub(builder.CreateSub(runners, number(1)), program), divisor);
    Value *segments = builder.CreateSelect(
        pays, least(builder.CreateAdd(laterRunners, number(1)), mostSegments), number(1));
    auto partsAfter = [&](Value *count) {
      return builder.CreateUDiv(builder.CreateMul(count, number(tile::kSegmentParts)), segments);
    };
    Value *runs = builder.CreateAnd(pays, builder.CreateICmpULT(segment, segments));
    return Values{builder.CreateSelect(pays, split, number(0)),
                  builder.CreateSelect(runs, segment, number(-1)), program, partsAfter(segment),
                  partsAfter(builder.CreateAdd(segment, number(1)))};
  };
  Values share = emitter.emitIf(builder.CreateIsNotNull(emitter.workspace()), shareOut, [&] {
    return Values{number(0), number(-1), number(0), number(0), number(0)};
  });
  Value *offset = builder.CreateMul(share[2], number(tile::kHandOffBytes));
  return {share[0], share[1], share[2],
          share[3], share[4], addBytes(builder, emitter.workspace(), offset)};
}

void watchHandOff(Emitter &emitter, const StreamKShare &share) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  Value *isFirstLane = builder.CreateIsNull(threads.lane());
  emitter.emitIf(builder.CreateIsNotNull(share.from), [&] {
    emitPtx(
        builder,
        "{\n\t.reg .b32 reached;\n\t.reg .pred ready;\n\tagain:\n"
        "\tnanosleep.u32 $2;\n"
        "\tld.acquire.gpu.global.b32 reached, [$0];\n"
        "\tsetp.eq.b32 ready, reached, $1;\n"
        "\tvote.sync.all.pred ready, ready, -1;\n"
        "\t@!ready bra.uni again;\n\t}",
        {share.handOff, share.from, builder.getInt32(emitter.tuning().streamK.pollNanoseconds)});
    emitPtx(builder, "@$1 st.relaxed.gpu.global.b32 [$0], 0;", {share.handOff, isFirstLane});
    threads.signal(Threads::Signal::MayTakeOver);
  });
  emitter.emitIf(builder.CreateICmpNE(share.to, builder.getInt32(tile::kSegmentParts)), [&] {
    threads.await(Threads::Signal::HandedOff);
    emitPtx(builder, "@$2 st.release.gpu.global.b32 [$0], $1;",
            {share.handOff, share.to, isFirstLane});
  });
}

void emit(Emitter &emitter, tile::SegmentOp op) {
  Builder &builder = emitter.builder;
  auto [from, to] = emitter.threads.segment();
  emitter.defineAll(op.getResults(),
                    {from, to, builder.CreateIsNull(from),
                     builder.CreateICmpEQ(to, builder.getInt32(tile::kSegmentParts))});
}

void emit(Emitter &emitter, tile::HandOffOp op) {
  Builder &builder = emitter.builder;
  Values registers = emitter.registersOfAll(op.getValues());
  ValuesRef rest = registers;
  for (Value *address : pairAddresses(emitter, registers.size())) {
    emitPtx(builder, "st.global.cg.v2.b32 [$0], {$1, $2};", {address, rest[0], rest[1]});
    rest = rest.drop_front(2);
  }
  emitter.threads.signal(Threads::Signal::HandedOff);
}

void emit(Emitter &emitter, tile::TakeOverOp op) {
  Builder &builder = emitter.builder;
  emitter.threads.await(Threads::Signal::MayTakeOver);
  llvm::SmallVector<llvm::Type *> types;
  for (mlir::Value result : op.getResults())
    types.append(tile::layoutOf(result).numRegisters(),
                 lowerType(builder, tile::elementTypeOf(result)));
  Values registers;
  for (Value *address : pairAddresses(emitter, types.size()))
    registers.append(emitPtx(builder, "ld.global.cg.v2.b32 {$0, $1}, [$2];",
                             llvm::ArrayRef(types).slice(registers.size(), 2), address,
                             Effects::Memory));
  emitter.defineAll(op.getResults(), registers);
}

} // namespace tilewright::lowering
