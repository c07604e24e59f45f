// Moves a block from one layout to another, as `planConversion` decides.

#include "Memory/SharedMemory.h"
#include "Mma/Mma.h"
#include "Operations.h"
#include "Shuffles.h"
#include "tilewright/Layout/Exchange.h"

namespace tilewright::lowering {
namespace {

/// For each register of `part`, its number in `whole`, in the round whose index bits are `round`.
llvm::SmallVector<unsigned> registersOfRound(const Layout &whole, const Layout &part,
                                             uint32_t round) {
  LinearMap indices = part.registers();
  llvm::SmallVector<unsigned> numbers;
  for (uint32_t reg = 0; reg < indices.size(); ++reg)
    numbers.push_back(whole.registerOf(indices(reg) | round));
  return numbers;
}

Values throughShared(Emitter &emitter, const Exchange &exchange, llvm::Value *scratch,
                     const Layout &source, const Layout &target, ValuesRef registers,
                     const LinearMap &order) {
  Layout from = withoutBits(source, exchange.rounds);
  Layout to = withoutBits(target, exchange.rounds);
  llvm::Type *element = registers[0]->getType();
  SharedBlock block{scratch, swizzleBetween(from, to, bytesOf(element), emitter.options.gpu),
                    element};
  auto barrier = [&] {
    exchange.isWarpLocal ? emitter.threads.warpBarrier() : emitter.threads.localBarrier();
  };

  LinearMap rounds(splitBits(exchange.rounds));
  Values result(target.numRegisters());
  for (uint32_t round = 0; round < rounds.size(); ++round) {
    if (round > 0)
      barrier();
    Values leaving;
    for (unsigned reg : registersOfRound(source, from, rounds(round)))
      leaving.push_back(registers[reg]);
    storeShared(emitter, block, from, leaving);
    barrier();
    for (auto [reg, arrived] : llvm::zip(registersOfRound(target, to, rounds(round)),
                                         loadShared(emitter, block, to, nullptr, order)))
      result[reg] = arrived;
  }
  return result;
}

} // namespace

void emit(Emitter &emitter, tile::ConvertOp op) {
  const Layout &source = tile::layoutOf(op.getSource());
  const Layout &target = tile::layoutOf(op);
  Values registers = emitter.registers(op.getSource());
  if (source == target)
    return emitter.define(op, registers);
  Conversion conversion = planConversion(source, target, tile::elementBytesOf(op.getResult()));
  if (const auto *plan = std::get_if<ShufflePlan>(&conversion)) {
    remark(op, "conversion-by-shuffles") << "an operand changes its layout within each warp";
    return emitter.define(op, followPlan(emitter, *plan, source, registers));
  }
  const Exchange &exchange = std::get<Exchange>(conversion);
  remark(op, "conversion-in-shared")
      << "an operand changes its layout through " << exchange.bytes << " bytes of shared memory";
  emitter.define(op, throughShared(emitter, exchange, emitter.sharedMemory(op), source, target,
                                   registers, exchange.rounds ? LinearMap() : wantedOrderOf(op)));
}

} // namespace tilewright::lowering
