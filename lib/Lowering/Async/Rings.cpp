#include "Rings.h"

#include "tilewright/Analysis/Resources/SharedUses.h"

namespace tilewright::lowering {
namespace {

bool isLoadedFrom(mlir::Value shared) {
  return llvm::any_of(shared.getUsers(), [](mlir::Operation *user) {
    if (isa<tile::GetOp, tile::ViewOp>(user))
      return isLoadedFrom(user->getResult(0));
    auto mma = dyn_cast<tile::MmaOp>(user);
    return mma ? mma.getUnit() != tile::Unit::Warpgroup : isa<tile::FromSharedOp>(user);
  });
}

} // namespace

Rings::Cursor Rings::newCursor(unsigned phase) {
  Builder &builder = emitter.builder;
  llvm::BasicBlock &entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  Builder atEntry(&entry, entry.begin());
  Cursor cursor{atEntry.CreateAlloca(builder.getInt32Ty()),
                atEntry.CreateAlloca(builder.getInt32Ty())};
  builder.CreateStore(builder.getInt32(0), cursor.slot);
  builder.CreateStore(builder.getInt32(phase), cursor.phase);
  return cursor;
}

void Rings::create(tile::RingOp ring) {
  // A new barrier counts the phase before its first as complete, so every slot starts out free.
  states[ring] = {ring.getType(), emitter.sharedMemory(ring), newCursor(1), newCursor(0),
                  newCursor(0),   isLoadedFrom(ring)};
}

void Rings::initializeBarriers(llvm::Value *memory) {
  Builder &builder = emitter.builder;
  llvm::SmallVector<std::pair<llvm::Value *, unsigned>> barriers;
  auto allocate = [&](unsigned count, unsigned arrivals) {
    size_t first = barriers.size();
    while (count-- > 0)
      barriers.emplace_back(addBytes(builder, memory, barriers.size() * kMemoryBarrierBytes),
                            arrivals);
    return barriers[first].first;
  };
  for (State &state : llvm::make_second_range(states)) {
    state.fullBarriers = allocate(state.type.getStages(), 1);
    state.emptyBarriers = allocate(state.type.getStages(), emitter.threads.team().warps);
  }
  if (emitter.threads.schedule().multicasts) {
    multicastBarriers = allocate(kMulticastBarriers, 1);
    meetings = newCursor(0);
  }
  llvm::Value *isFirst = builder.CreateAnd(emitter.threads.isProducerWarp(0),
                                           builder.CreateIsNull(emitter.threads.lane()));
  emitter.emitIf(isFirst, [&] {
    for (auto [barrier, arrivals] : barriers)
      emitPtx(builder, "mbarrier.init.shared::cta.b64 [$0], $1;",
              {barrier, builder.getInt32(arrivals)});
    emitPtx(builder, "fence.proxy.async.shared::cta;");
  });
  if (emitter.threads.schedule().multicasts)
    emitPtx(builder, "barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;");
  else
    emitter.threads.blockBarrier();
}

std::pair<llvm::Value *, llvm::Value *> Rings::advance(unsigned stages, Cursor cursor,
                                                       llvm::Value *condition) {
  Builder &builder = emitter.builder;
  llvm::Type *word = builder.getInt32Ty();
  llvm::Value *slot = builder.CreateLoad(word, cursor.slot);
  llvm::Value *phase = builder.CreateLoad(word, cursor.phase);
  llvm::Value *next = builder.CreateAdd(slot, builder.CreateZExt(condition, word));
  llvm::Value *wraps = builder.CreateICmpEQ(next, builder.getInt32(stages));
  builder.CreateStore(builder.CreateSelect(wraps, builder.getInt32(0), next), cursor.slot);
  builder.CreateStore(builder.CreateXor(phase, builder.CreateZExt(wraps, word)), cursor.phase);
  return {stages == 1 ? builder.getInt32(0) : slot, phase};
}

llvm::Value *Rings::nth(llvm::Value *first, llvm::Value *slot, unsigned stride) {
  Builder &builder = emitter.builder;
  return addBytes(builder, first, builder.CreateMul(slot, builder.getInt32(stride)));
}

void Rings::wait(llvm::Value *barrier, llvm::Value *phase) {
  emitPtx(emitter.builder,
          "{\n\t.reg .pred ready;\n\tagain:\n"
          "\tmbarrier.try_wait.parity.shared::cta.b64 ready, [$0], $1;\n"
          "\t@!ready bra again;\n\t}",
          {barrier, phase});
}

Rings::Slot Rings::put(mlir::Value ring) {
  const State &state = states[ring];
  auto [slot, phase] = advance(state.type.getStages(), state.put, emitter.builder.getTrue());
  llvm::Value *memory = nth(state.memory, slot, slotStride(state.type));
  if (!state.fullBarriers)
    return {memory, nullptr};
  wait(nth(state.emptyBarriers, slot, kMemoryBarrierBytes), phase);
  // One lane fills the slot, and must not get a whole round ahead of one that still waits.
  emitter.threads.warpBarrier();
  return {memory, nth(state.fullBarriers, slot, kMemoryBarrierBytes)};
}

llvm::Value *Rings::get(mlir::Value ring) {
  const State &state = states[ring];
  auto [slot, phase] = advance(state.type.getStages(), state.get, emitter.builder.getTrue());
  if (state.fullBarriers)
    wait(nth(state.fullBarriers, slot, kMemoryBarrierBytes), phase);
  return nth(state.memory, slot, slotStride(state.type));
}

void Rings::release(mlir::Value ring, llvm::Value *condition) {
  Builder &builder = emitter.builder;
  const State &state = states[ring];
  llvm::Value *slot = advance(state.type.getStages(), state.release, condition).first;
  // An arrival can overtake this warp's loads, and the copy engine then refills the slot first.
  if (state.isLoadedFrom)
    emitPtx(builder, "fence.proxy.async.shared::cta;");
  emitter.threads.warpBarrier();
  emitPtx(builder, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];",
          {nth(state.emptyBarriers, slot, kMemoryBarrierBytes),
           builder.CreateAnd(builder.CreateIsNull(emitter.threads.lane()), condition)});
}

void Rings::meetPartner() {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  auto [slot, phase] = advance(kMulticastBarriers, meetings, builder.getTrue());
  llvm::Value *own = nth(multicastBarriers, slot, kMemoryBarrierBytes);
  llvm::Value *other =
      emitPtx(builder, "mapa.shared::cluster.u32 $0, $1, $2;", own->getType(),
              {own, builder.CreateXor(threads.rankInCluster(), 1)}, Effects::None)[0];
  emitPtx(builder, "@$1 mbarrier.arrive.shared::cluster.b64 _, [$0];",
          {other, builder.CreateIsNull(threads.lane())});
  wait(own, phase);
  threads.warpBarrier();
}

} // namespace tilewright::lowering
