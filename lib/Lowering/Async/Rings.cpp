#include "Rings.h"

#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Dialect/Roles.h"

namespace tilewright::lowering {
namespace {

/// Whether a ring, or a block from it, is read by `wgmma`, or with `byThreads` by anything else.
bool isRead(mlir::Value shared, bool byThreads) {
  return llvm::any_of(shared.getUsers(), [&](mlir::Operation *user) {
    if (isa<tile::GetOp, tile::ViewOp>(user))
      return isRead(user->getResult(0), byThreads);
    auto mma = dyn_cast<tile::MmaOp>(user);
    return mma ? byThreads == (mma.getUnit() != tile::Unit::Warpgroup)
               : byThreads && isa<tile::FromSharedOp>(user);
  });
}

tile::RingOp firstOfGroup(mlir::Value value) {
  auto ring = value.getDefiningOp<tile::RingOp>();
  return *llvm::find_if(ring->getBlock()->getOps<tile::RingOp>(), [&](tile::RingOp other) {
    return other == ring || (ring.getGroup() && other.getGroup() == ring.getGroup());
  });
}

/// Whether an earlier put or `get` of the block, on another ring of the group, has waited already.
bool followsInGroup(mlir::Operation *op) {
  mlir::Value ring = op->getOperand(0);
  return std::any_of(op->getBlock()->begin(), op->getIterator(), [&](mlir::Operation &earlier) {
    auto get = dyn_cast<tile::GetOp>(earlier);
    return (get ? !get.getAgain() : isa<tile::PutOp, tile::PutBoxOp>(earlier)) &&
           earlier.getOperand(0) != ring &&
           firstOfGroup(earlier.getOperand(0)) == firstOfGroup(ring);
  });
}

} // namespace

Rings::State &Rings::stateOf(mlir::Value ring) { return states[firstOfGroup(ring)]; }

void Rings::create(tile::RingOp ring) {
  const tile::Schedule &schedule = emitter.threads.schedule();
  auto has = [&](auto isKind) { return llvm::any_of(ring->getUsers(), isKind); };
  bool isGathered = has(llvm::IsaPred<tile::PutOp>);
  bool leadsToProducer = has([](mlir::Operation *user) {
    return isa<tile::GetScalarsOp>(user) && tile::roleOf(user) == tile::Role::Producer;
  });
  memories[ring] = emitter.sharedMemory(ring);
  State &state = stateOf(ring);
  // A new barrier counts the phase before its first as complete, so every slot starts out free.
  if (firstOfGroup(ring) == ring)
    state = {.stages = ring.getType().getStages(),
             .put = newCursor(1),
             .get = newCursor(0),
             .release = newCursor(0),
             .filling = newVariable(emitter.builder, 0),
             .reading = newVariable(emitter.builder, 0),
             .takers = leadsToProducer ? schedule.producerWarps : schedule.team.warps};
  unsigned producers = isGathered ? schedule.producerWarps * kWarpSize : 1;
  state.fillers += leadsToProducer ? schedule.team.warps : producers;
  state.isGathered |= isGathered;
  state.fencesAfterFilling |= isGathered && ring.joinsRoles() && isRead(ring, /*byThreads=*/false);
  state.fencesBeforeRefilling |= !isGathered && isRead(ring, /*byThreads=*/true);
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
    state.fullBarriers = allocate(state.stages, state.fillers);
    state.emptyBarriers = allocate(state.stages, state.takers);
  }
  if (emitter.threads.schedule().multicasts) {
    multicastBarriers = allocate(kMulticastBarriers, 1);
    meetings = newCursor(0);
  }
  emitter.emitIf(isFirstProducer(), [&] {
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

llvm::Value *Rings::memoryOf(mlir::Value ring, llvm::Value *slot) {
  return nth(memories[ring], slot, slotStride(cast<tile::RingType>(ring.getType())));
}

void Rings::arriveForUnused(mlir::Operation *put, llvm::Value *full) {
  Builder &builder = emitter.builder;
  tile::RingOp first = firstOfGroup(put->getOperand(0));
  for (tile::RingOp ring : first->getBlock()->getOps<tile::RingOp>()) {
    if (firstOfGroup(ring) != first || llvm::any_of(ring->getUsers(), [&](mlir::Operation *user) {
          return user->getBlock() == put->getBlock() && !isa<tile::ResizeMapOp>(user);
        }))
      continue;
    llvm::Value *fills = llvm::any_of(ring->getUsers(), llvm::IsaPred<tile::PutOp>)
                             ? builder.getTrue()
                             : isFirstProducer();
    emitPtx(builder, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", {full, fills});
  }
}

llvm::Value *Rings::isFirstProducer() {
  return emitter.builder.CreateAnd(emitter.threads.isProducerWarp(0),
                                   emitter.builder.CreateIsNull(emitter.threads.lane()));
}

Rings::Slot Rings::put(mlir::Operation *op) {
  Builder &builder = emitter.builder;
  const State &state = stateOf(op->getOperand(0));
  if (!followsInGroup(op)) {
    auto [next, phase] = advance(state.stages, state.put, builder.getTrue());
    builder.CreateStore(next, state.filling);
    if (state.fullBarriers) {
      awaitPhase(builder, nth(state.emptyBarriers, next, kMemoryBarrierBytes), phase);
      // One lane fills the slot, and must not get a whole round ahead of one that still waits.
      emitter.threads.warpBarrier();
      arriveForUnused(op, nth(state.fullBarriers, next, kMemoryBarrierBytes));
    }
  }
  llvm::Value *slot = builder.CreateLoad(builder.getInt32Ty(), state.filling);
  return {memoryOf(op->getOperand(0), slot),
          state.fullBarriers ? nth(state.fullBarriers, slot, kMemoryBarrierBytes) : nullptr};
}

void Rings::awaitPuts(mlir::Value ring) {
  Builder &builder = emitter.builder;
  const State &state = stateOf(ring);
  llvm::Type *word = builder.getInt32Ty();
  llvm::Value *next = builder.CreateLoad(word, state.put.slot);
  llvm::Value *phase = builder.CreateLoad(word, state.put.phase);
  for (unsigned number : llvm::seq(state.stages)) {
    llvm::Value *slot = builder.getInt32(number);
    llvm::Value *isOfThisRound = builder.CreateZExt(builder.CreateICmpULT(slot, next), word);
    awaitPhase(builder, nth(state.fullBarriers, slot, kMemoryBarrierBytes),
               builder.CreateXor(phase, isOfThisRound));
  }
}

llvm::Value *Rings::get(mlir::Operation *op) {
  Builder &builder = emitter.builder;
  const State &state = stateOf(op->getOperand(0));
  if (auto get = dyn_cast<tile::GetOp>(op); get && get.getAgain())
    return memoryOf(get.getRing(), builder.CreateLoad(builder.getInt32Ty(), state.release.slot));
  if (!followsInGroup(op)) {
    auto [next, phase] = advance(state.stages, state.get, builder.getTrue());
    builder.CreateStore(next, state.reading);
    if (state.fullBarriers)
      awaitPhase(builder, nth(state.fullBarriers, next, kMemoryBarrierBytes), phase);
    if (state.fencesAfterFilling)
      emitPtx(builder, "fence.proxy.async.shared::cta;");
  }
  return memoryOf(op->getOperand(0), builder.CreateLoad(builder.getInt32Ty(), state.reading));
}

void Rings::release(mlir::Value ring, llvm::Value *condition) {
  Builder &builder = emitter.builder;
  const State &state = stateOf(ring);
  llvm::Value *slot = advance(state.stages, state.release, condition).first;
  // An arrival can overtake this warp's loads, and the copy engine then refills the slot first.
  if (state.fencesBeforeRefilling)
    emitPtx(builder, "fence.proxy.async.shared::cta;");
  emitter.threads.warpBarrier();
  emitPtx(builder, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];",
          {nth(state.emptyBarriers, slot, kMemoryBarrierBytes),
           builder.CreateAnd(builder.CreateIsNull(emitter.threads.lane()), condition)});
}

void Rings::inFirstWarp(llvm::function_ref<void()> body) {
  bool isOnlyWarp = emitter.threads.schedule().producerWarps == 1;
  emitter.emitIf(isOnlyWarp ? emitter.builder.getTrue() : emitter.threads.isProducerWarp(0), body);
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
  awaitPhase(builder, own, phase);
  threads.warpBarrier();
}

} // namespace tilewright::lowering
