#include "Relay.h"

#include "Operations.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;

/// More legs than this save little.
constexpr unsigned kMaxLegs = 8;
/// Only pairs of an accumulator's registers are neighbours for `wgmma` too.
constexpr unsigned kPairBytes = 2 * kWordBytes;

/// Where each pair of this thread's registers lies in the baton.
Values pairAddresses(Emitter &emitter, size_t registers) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  Value *first = addBytes(builder, threads.baton(),
                          builder.CreateMul(threads.thread(), builder.getInt32(kPairBytes)));
  Values addresses;
  for (int64_t number : llvm::seq<int64_t>(registers / 2))
    addresses.push_back(addBytes(
        builder, first, tile::kBatonFlagBytes + number * threads.team().threads() * kPairBytes));
  return addresses;
}

} // namespace

RelayShare planRelay(Emitter &emitter) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  const tile::Mapping &mapping = threads.mapping();
  auto number = [&](int32_t value) { return builder.getInt32(value); };
  auto least = [&](Value *a, Value *b) {
    return builder.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, b);
  };

  auto shareOut = [&] {
    Value *waves = builder.CreateUDiv(threads.totalPrograms(), threads.residentBlocks());
    Value *left = builder.CreateURem(threads.totalPrograms(), threads.residentBlocks());
    // Pairs run their legs together. If that takes one more program, the last pair is out of step
    // in the last wave, and cannot have a leg.
    Value *extra = builder.CreateAnd(left, mapping.isPaired);
    Value *relayed = builder.CreateAdd(left, extra);
    Value *runners = builder.CreateSub(
        builder.CreateUDiv(threads.residentBlocks(), number(mapping.residentBlocks)),
        builder.CreateShl(extra, 1));
    Value *divisor = builder.CreateSelect(builder.CreateIsNull(relayed), number(-1), relayed);
    Value *mostLegs = least(builder.CreateAdd(waves, number(1)), number(kMaxLegs));
    Value *pays =
        builder.CreateICmpUGT(least(builder.CreateUDiv(runners, divisor), mostLegs), number(1));

    Value *leg = builder.CreateUDiv(threads.residentBlock(), divisor);
    Value *program = builder.CreateURem(threads.residentBlock(), divisor);
    // The runners that are left over give the first programs one more leg.
    Value *laterRunners = builder.CreateUDiv(
        builder.CreateSub(builder.CreateSub(runners, number(1)), program), divisor);
    Value *legs = builder.CreateSelect(
        pays, least(builder.CreateAdd(laterRunners, number(1)), mostLegs), number(1));
    auto partsAfter = [&](Value *count) {
      return builder.CreateUDiv(builder.CreateMul(count, number(tile::kLegParts)), legs);
    };
    Value *runs = builder.CreateAnd(pays, builder.CreateICmpULT(leg, legs));
    return Values{builder.CreateSelect(pays, relayed, number(0)),
                  builder.CreateSelect(runs, leg, number(-1)), program, partsAfter(leg),
                  partsAfter(builder.CreateAdd(leg, number(1)))};
  };
  Values share = emitter.emitIf(builder.CreateIsNotNull(emitter.workspace()), shareOut, [&] {
    return Values{number(0), number(-1), number(0), number(0), number(0)};
  });
  Value *offset = builder.CreateMul(share[2], number(tile::kBatonBytes));
  return {share[0], share[1], share[2],
          share[3], share[4], addBytes(builder, emitter.workspace(), offset)};
}

void watchBaton(Emitter &emitter, const RelayShare &share) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  Value *isFirstLane = builder.CreateIsNull(threads.lane());
  emitter.emitIf(builder.CreateIsNotNull(share.from), [&] {
    emitPtx(builder,
            "{\n\t.reg .b32 reached;\n\t.reg .pred ready;\n\tagain:\n"
            "\tnanosleep.u32 500;\n"
            "\tld.acquire.gpu.global.b32 reached, [$0];\n"
            "\tsetp.eq.b32 ready, reached, $1;\n"
            "\tvote.sync.all.pred ready, ready, -1;\n"
            "\t@!ready bra.uni again;\n\t}",
            {share.baton, share.from});
    emitPtx(builder, "@$1 st.relaxed.gpu.global.b32 [$0], 0;", {share.baton, isFirstLane});
    threads.signal(Threads::Signal::MayTakeOver);
  });
  emitter.emitIf(builder.CreateICmpNE(share.to, builder.getInt32(tile::kLegParts)), [&] {
    threads.await(Threads::Signal::HandedOver);
    emitPtx(builder, "@$2 st.release.gpu.global.b32 [$0], $1;",
            {share.baton, share.to, isFirstLane});
  });
}

void emit(Emitter &emitter, tile::LegOp op) {
  Builder &builder = emitter.builder;
  auto [from, to] = emitter.threads.leg();
  emitter.defineAll(op.getResults(), {from, to, builder.CreateIsNull(from),
                                      builder.CreateICmpEQ(to, builder.getInt32(tile::kLegParts))});
}

void emit(Emitter &emitter, tile::HandOverOp op) {
  Builder &builder = emitter.builder;
  Values registers = emitter.registersOfAll(op.getValues());
  ValuesRef rest = registers;
  for (Value *address : pairAddresses(emitter, registers.size())) {
    emitPtx(builder, "st.global.cg.v2.b32 [$0], {$1, $2};", {address, rest[0], rest[1]});
    rest = rest.drop_front(2);
  }
  emitter.threads.signal(Threads::Signal::HandedOver);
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
