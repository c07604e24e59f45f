#include "tilewright/Dialect/Mapping.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

/// Registers are given out in multiples of this.
constexpr unsigned kRegisterStep = 8;

unsigned registersOfEach(unsigned threads, unsigned pool, unsigned cap) {
  return llvm::alignDown(std::min(std::max(cap, kRegisterStep), pool / threads), kRegisterStep);
}

/// Calls `visit` with the attribute name and the field of everything in a mapping.
template <typename MappingType, typename Visitor>
void forEachField(MappingType &mapping, Visitor visit) {
  visit("tile.warps", mapping.team.warps);
  visit("tile.blocks", mapping.team.blocks);
  visit("tile.programs_per_block", mapping.programsPerBlock);
  visit("tile.swaps_axes", mapping.swapsAxes);
  visit("tile.has_producer", mapping.hasProducer);
  visit("tile.resident_blocks", mapping.residentBlocks);
  visit("tile.is_persistent", mapping.isPersistent);
  visit("tile.is_paired", mapping.isPaired);
  visit("tile.is_relayed", mapping.isRelayed);
  visit("tile.shared_bytes", mapping.sharedBytes);
  visit("tile.register_cap", mapping.registerCap);
}

} // namespace

Mapping Mapping::of(func::FuncOp kernel) {
  Mapping mapping;
  forEachField(mapping, [&](StringRef name, auto &field) {
    if (auto value = kernel->getAttrOfType<IntegerAttr>(name))
      field = value.getInt();
  });
  return mapping;
}

void Mapping::attachTo(func::FuncOp kernel) const {
  Builder builder(kernel);
  forEachField(*this, [&](StringRef name, unsigned field) {
    kernel->setAttr(name, builder.getI64IntegerAttr(field));
  });
}

unsigned Mapping::registersAtEntry() const {
  return registersOfEach(threadsPerBlock() * residentBlocks, kRegistersPerMultiprocessor,
                         registerCap);
}

unsigned Mapping::consumerRegisters() const {
  unsigned producer = std::min(kProducerRegisters, registersAtEntry());
  return registersOfEach(
      team.threads(),
      registersAtEntry() * threadsPerBlock() - producer * kWarpsPerGroup * kWarpSize, registerCap);
}

bool Mapping::isConsistent() const {
  std::array ways = {programsPerBlock > 1, team.blocks > 1, swapsAxes, hasProducer};
  return llvm::count(ways, true) <= 1 && (hasProducer || !isPersistent) &&
         (isPersistent || !(isPaired || isRelayed));
}

} // namespace tilewright::tile
