#include "Combining.h"

#include "Memory/SharedMemory.h"

namespace tilewright::lowering {
namespace {

/// A cluster works on one row, so each warp has one tuple by now. Each element travels as a word.
Tuples gatherInCluster(Emitter &emitter, mlir::Operation *op, const Partials &partials,
                       const Tuple &own) {
  Builder &builder = emitter.builder;
  llvm::SmallVector<SharedBlock> buffers;
  Values addresses;
  Values words;
  llvm::Value *next = emitter.sharedMemory(op);
  for (llvm::Value *element : own) {
    unsigned bytes = std::max(bytesOf(element->getType()), kWordBytes);
    llvm::Type *word = builder.getIntNTy(8 * bytes);
    LinearMap offsets =
        swizzleBetween(partials.scattered, partials.gathered, bytes, emitter.options.gpu);
    llvm::Value *offset =
        applyMap(builder, partials.scattered.threads().then(offsets), emitter.threads.thread());
    addresses.push_back(addBytes(builder, next, builder.CreateShl(offset, bitsOf(bytes))));
    words.push_back(reinterpret(builder, element, word));
    buffers.push_back({next, offsets, word});
    next = addBytes(builder, next, partials.bytes(bytes));
  }
  emitter.threads.shareInCluster(addresses, words);

  llvm::SmallVector<Values> blocks;
  for (auto [buffer, element] : llvm::zip_equal(buffers, own))
    for (llvm::Value *&word : blocks.emplace_back(loadShared(emitter, buffer, partials.gathered)))
      word = reinterpret(builder, word, element->getType());
  return Tuples::ofBlocks(partials.gathered, blocks);
}

} // namespace

Tuples Tuples::ofOperands(Emitter &emitter, mlir::Operation *op) {
  auto registersOf = [&](mlir::Value operand) { return emitter.registers(operand); };
  return ofBlocks(emitter.layout(op->getOperand(0)),
                  llvm::map_to_vector(op->getOperands(), registersOf));
}

Tuples Tuples::ofBlocks(Layout layout, llvm::ArrayRef<Values> blocks) {
  std::vector<Tuple> registers(layout.numRegisters());
  for (const Values &block : blocks)
    for (auto [tuple, element] : llvm::zip_equal(registers, block))
      tuple.push_back(element);
  return {std::move(layout), std::move(registers)};
}

Values Tuples::block(unsigned source) const {
  return llvm::map_to_vector<8>(registers, [&](const Tuple &tuple) { return tuple[source]; });
}

Tuples Tuples::moved(Layout target, llvm::function_ref<Values(ValuesRef)> move) const {
  llvm::SmallVector<Values> blocks;
  for (unsigned source = 0; source < numSources(); ++source)
    blocks.push_back(move(block(source)));
  return ofBlocks(std::move(target), blocks);
}

void Tuples::defineResultsOf(Emitter &emitter, mlir::Operation *op) const {
  for (mlir::OpResult result : op->getResults())
    emitter.define(result, block(result.getResultNumber()));
}

Tuple combine(Emitter &emitter, mlir::Operation *op, const Tuple &earlier, const Tuple &later) {
  Values arguments = earlier;
  arguments.append(later);
  return emitter.emitBlock(op->getRegion(0).front(), arguments);
}

Tuple select(Builder &builder, llvm::Value *condition, const Tuple &then, const Tuple &otherwise) {
  Tuple chosen;
  for (auto [first, second] : llvm::zip_equal(then, otherwise))
    chosen.push_back(builder.CreateSelect(condition, first, second));
  return chosen;
}

Tuples gatherPartials(Emitter &emitter, mlir::Operation *op, const Partials &partials,
                      const Tuples &scattered) {
  if (emitter.threads.team().blocks > 1)
    return gatherInCluster(emitter, op, partials, scattered.registers.front());
  llvm::SmallVector<SharedBlock> buffers;
  llvm::Value *next = emitter.sharedMemory(op);
  for (unsigned source = 0; source < scattered.numSources(); ++source) {
    llvm::Type *element = scattered.registers[0][source]->getType();
    unsigned bytes = bytesOf(element);
    buffers.push_back(
        {next, swizzleBetween(partials.scattered, partials.gathered, bytes, emitter.options.gpu),
         element});
    storeShared(emitter, buffers.back(), partials.scattered, scattered.block(source));
    next = addBytes(emitter.builder, next, partials.bytes(bytes));
  }
  emitter.threads.barrier();
  auto load = [&](const SharedBlock &buffer) {
    return loadShared(emitter, buffer, partials.gathered);
  };
  return Tuples::ofBlocks(partials.gathered, llvm::map_to_vector(buffers, load));
}

} // namespace tilewright::lowering
