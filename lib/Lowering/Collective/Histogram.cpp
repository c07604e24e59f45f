// The counts are kept in shared memory, where the owner of each element adds to them.

#include "Memory/SharedMemory.h"
#include "Operations.h"

namespace tilewright::lowering {

void emit(Emitter &emitter, tile::HistogramOp op) {
  Builder &builder = emitter.builder;
  Layout layout = emitter.layout(op);
  SharedBlock counts{emitter.sharedMemory(op), LinearMap::identity(tile::indexBitsOf(op)),
                     builder.getInt32Ty()};
  storeShared(emitter, counts, layout, Values(layout.numRegisters(), builder.getInt32(0)));
  emitter.threads.barrier();

  llvm::Value *isOwner = emitter.isOwner(emitter.layout(op.getSource()));
  for (auto [bin, mask] :
       llvm::zip(emitter.registers(op.getSource()), emitter.registers(op.getMask()))) {
    llvm::Value *exists = builder.CreateICmpULT(bin, builder.getInt32(counts.offsets.size()));
    emitter.emitIf(builder.CreateAnd({isOwner, mask, exists}), [&] {
      builder.CreateAtomicRMW(llvm::AtomicRMWInst::Add,
                              addBytes(builder, counts.base, builder.CreateShl(bin, 2)),
                              builder.getInt32(1), std::nullopt, llvm::AtomicOrdering::Monotonic);
    });
  }
  emitter.threads.barrier();
  emitter.define(op, loadShared(emitter, counts, layout));
}

} // namespace tilewright::lowering
