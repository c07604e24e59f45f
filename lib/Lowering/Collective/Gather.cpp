// The source goes to shared memory, and each thread reads the elements that its indices name.

#include "Memory/SharedMemory.h"
#include "Operations.h"

namespace tilewright::lowering {

void emit(Emitter &emitter, tile::GatherOp op) {
  Builder &builder = emitter.builder;
  Shape shape = tile::shapeOf(op.getSource());
  llvm::Type *element = lowerType(builder, tile::elementTypeOf(op.getResult()));
  SharedBlock source{emitter.sharedMemory(op), LinearMap::identity(indexBits(shape)), element};
  storeShared(emitter, source, emitter.layout(op.getSource()), emitter.registers(op.getSource()));
  emitter.threads.barrier();

  // From an index of the result to that of the source's first element along the axis.
  unsigned axis = op.getAxis();
  uint32_t otherAxes = (source.offsets.size() - 1) & ~axisMask(shape, axis);
  LinearMap lineStart =
      reductionMap(tile::shapeOf(op.getResult()), axis).then(LinearMap(splitBits(otherAxes)));

  Layout layout = emitter.layout(op);
  llvm::Value *threadPart =
      applyMap(builder, layout.threads().then(lineStart), emitter.threads.thread());
  LinearMap registerPart = layout.registers().then(lineStart);
  unsigned bytes = bytesOf(element);
  llvm::Type *stored = element->isIntegerTy(1) ? builder.getInt8Ty() : element;
  Values results;
  for (auto [reg, index] : llvm::enumerate(emitter.registers(op.getIndices()))) {
    llvm::Value *along = builder.CreateShl(builder.CreateAnd(index, shape[axis] - 1),
                                           bitsOf(axisStride(shape, axis)));
    llvm::Value *offset = builder.CreateShl(builder.CreateOr(threadPart, along), bitsOf(bytes));
    llvm::Value *address = addBytes(builder, addBytes(builder, source.base, offset),
                                    int64_t{registerPart(reg)} * bytes);
    llvm::Value *loaded = builder.CreateAlignedLoad(stored, address, llvm::Align(bytes));
    results.push_back(stored == element ? loaded : builder.CreateIsNotNull(loaded));
  }
  emitter.define(op, results);
}

} // namespace tilewright::lowering
