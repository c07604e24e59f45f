// Splits the thread block into the producer's warpgroup and the computing ones, and moves
// registers from the first to the others.

#include "Operations.h"
#include "Rings.h"
#include "StreamK.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Roles.h"
#include "tilewright/Support/LaunchPlan.h"

namespace tilewright::lowering {
namespace {

/// The whole words in which a scalar travels.
llvm::Type *carrierOf(Builder &builder, llvm::Type *scalar) {
  return builder.getIntNTy(8 * std::max(bytesOf(scalar), kWordBytes));
}

} // namespace

void emit(Emitter &emitter, tile::SpecializeOp op) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  const tile::Schedule &schedule = threads.schedule();
  bool movesRegisters = schedule.team.warps >= kWarpsPerGroup &&
                        schedule.consumerRegisters() > schedule.registersAtEntry();

  emitter.emitIf(builder.CreateIsNull(threads.thread()), [&] {
    // TMA reads only a copy of a map that is resized.
    llvm::SmallDenseSet<unsigned> resized;
    op.walk([&](tile::ResizeMapOp resize) { resized.insert(resize.getMap()); });
    for (unsigned map : llvm::seq(emitter.plan.tensorMaps.size()))
      if (!resized.contains(map))
        emitPtx(builder, "prefetch.tensormap [$0];", emitter.tensorMap(map));
  });
  StreamKShare share = schedule.isStreamK ? shareOutLastWave(emitter) : StreamKShare{};
  threads.setShare(share);
  emitter.rings().initializeBarriers(emitter.sharedMemory(op));

  auto produce = [&] {
    if (movesRegisters)
      emitPtx(builder, "setmaxnreg.dec.sync.aligned.u32 $0;",
              builder.getInt32(schedule.producerRegisters));
    emitter.emitIf(schedule.producerWarps > 1 ? builder.getTrue() : threads.isProducerWarp(0), [&] {
      emitter.rings().resizedMaps.claimFor(op, [&] {
        threads.forEachProgram([&] { emitter.emitBlock(op.getProducer().front(), {}); });
      });
      if (anyWithin(op, llvm::IsaPred<tile::PutOp>))
        emitPtx(builder, "cp.async.wait_all;");
    });
    if (schedule.isStreamK)
      emitter.emitIf(
          builder.CreateAnd(threads.isProducerWarp(1), builder.CreateIsNotNeg(share.delay)),
          [&] { watchHandOff(emitter, share); });
    return Values();
  };
  auto consume = [&] {
    if (movesRegisters)
      emitPtx(builder, "setmaxnreg.inc.sync.aligned.u32 $0;",
              builder.getInt32(schedule.consumerRegisters()));
    bool takesTurns = false;
    op.walk([&](tile::MmaOp mma) { takesTurns |= mma.getTakesTurn(); });
    if (takesTurns)
      threads.startTurns();
    threads.forEachProgram([&] { emitter.emitBlock(op.getConsumer().front(), {}); });
    if (takesTurns)
      threads.endTurns();
    awaitBuffers(emitter, 0);
    return Values();
  };
  emitter.emitIf(threads.isProducer(), produce, consume);
}

void emit(Emitter &emitter, tile::PutScalarsOp op) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  auto store = [&](Rings::Slot slot) {
    for (auto [number, scalar] : llvm::enumerate(emitter.registersOfAll(op.getScalars())))
      builder.CreateStore(reinterpret(builder, scalar, carrierOf(builder, scalar->getType())),
                          builder.CreateConstGEP1_32(builder.getInt64Ty(), slot.memory, number));
  };
  if (tile::roleOf(op) == tile::Role::Producer)
    return emitter.rings().inFirstWarp([&] {
      Rings::Slot slot = emitter.rings().put(op);
      emitter.emitIf(builder.CreateIsNull(threads.lane()), [&] {
        store(slot);
        emitPtx(builder, "mbarrier.arrive.shared::cta.b64 _, [$0];", slot.full);
      });
    });

  // Every warp arrives, so that the message comes after the accesses of them all.
  Rings::Slot slot = emitter.rings().put(op);
  emitter.emitIf(builder.CreateIsNull(threads.thread()), [&] { store(slot); });
  if (op.getOrdersMemory()) {
    emitPtx(builder, "fence.proxy.async.global;");
    threads.warpBarrier();
  }
  emitPtx(builder, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];",
          {slot.full, builder.CreateIsNull(threads.lane())});
}

void emit(Emitter &emitter, tile::GetScalarsOp op) {
  Builder &builder = emitter.builder;
  llvm::Value *memory = emitter.rings().get(op);
  if (op.getOrdersMemory())
    emitPtx(builder, "fence.proxy.async.global;");
  for (mlir::OpResult scalar : op.getResults()) {
    llvm::Type *type = lowerType(builder, scalar.getType());
    llvm::Type *carrier = carrierOf(builder, type);
    llvm::Value *address =
        builder.CreateConstGEP1_32(builder.getInt64Ty(), memory, scalar.getResultNumber());
    Values words = packWords(builder, builder.CreateLoad(carrier, address));
    for (llvm::Value *&word : words)
      word = emitter.threads.asUniform(word);
    emitter.define(scalar, {reinterpret(builder, unpackWords(builder, words, carrier)[0], type)});
  }
  emitter.rings().release(op.getRing(), builder.getTrue());
}

} // namespace tilewright::lowering
