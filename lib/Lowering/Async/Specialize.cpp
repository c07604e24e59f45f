// Splits the thread block into the producer's warpgroup and the computing ones, and moves
// registers from the first to the others.

#include "Operations.h"
#include "Rings.h"
#include "StreamK.h"
#include "tilewright/Support/LaunchPlan.h"

namespace tilewright::lowering {

void emit(Emitter &emitter, tile::SpecializeOp op) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  const tile::Schedule &schedule = threads.schedule();
  bool movesRegisters = schedule.team.warps >= kWarpsPerGroup &&
                        schedule.consumerRegisters() > schedule.registersAtEntry();

  emitter.emitIf(builder.CreateIsNull(threads.thread()), [&] {
    for (unsigned map : llvm::seq(emitter.plan.tensorMaps.size()))
      emitPtx(builder, "prefetch.tensormap [$0];", emitter.tensorMap(map));
  });
  StreamKShare share = schedule.isStreamK ? shareOutLastWave(emitter) : StreamKShare{};
  threads.setShare(share);
  emitter.rings().initializeBarriers(emitter.sharedMemory(op));

  auto produce = [&] {
    if (movesRegisters)
      emitPtx(builder, "setmaxnreg.dec.sync.aligned.u32 $0;",
              builder.getInt32(tile::kProducerRegisters));
    emitter.emitIf(threads.isProducerWarp(0), [&] {
      threads.forEachProgram([&] { emitter.emitBlock(op.getProducer().front(), {}); });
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
  Rings::Slot slot = emitter.rings().put(op.getRing());
  emitter.emitIf(builder.CreateIsNull(emitter.threads.lane()), [&] {
    for (auto [number, scalar] : llvm::enumerate(emitter.registersOfAll(op.getScalars())))
      builder.CreateStore(scalar,
                          builder.CreateConstGEP1_32(builder.getInt64Ty(), slot.memory, number));
    emitPtx(builder, "mbarrier.arrive.shared::cta.b64 _, [$0];", slot.full);
  });
}

void emit(Emitter &emitter, tile::GetScalarsOp op) {
  Builder &builder = emitter.builder;
  llvm::Value *memory = emitter.rings().get(op.getRing());
  for (mlir::OpResult scalar : op.getResults()) {
    llvm::Type *type = lowerType(builder, scalar.getType());
    Values words = packWords(
        builder, builder.CreateLoad(type, builder.CreateConstGEP1_32(builder.getInt64Ty(), memory,
                                                                     scalar.getResultNumber())));
    for (llvm::Value *&word : words)
      word = emitter.threads.asUniform(word);
    emitter.define(scalar, unpackWords(builder, words, type));
  }
  emitter.rings().release(op.getRing(), builder.getTrue());
}

} // namespace tilewright::lowering
