// Says which elements inline assembly takes together: those that were neighbours in memory.
//
// The language leaves that open, but Triton packs them so, and decoders of 4-bit weights count on
// it. Elements that were not loaded are packed along the last axis, unless a dot made them.

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The index bits of the assembly's operands, from the one that moves least in memory.
std::vector<uint32_t> memoryOrderOf(tile::InlineAsmOp assembly, const StrideAnalysis &strideInfo) {
  LinearMap identity = LinearMap::identity(tile::indexBitsOf(assembly->getResult(0)));
  // Each block that the operands are made from, and the way from their index to its own.
  llvm::MapVector<Value, LinearMap> sources;
  for (Value operand : assembly.getArguments())
    sources.try_emplace(operand, identity);
  for (size_t next = 0; next < sources.size(); ++next) {
    auto [block, index] = *(sources.begin() + next);
    Operation *op = block.getDefiningOp();
    if (isa_and_nonnull<tile::DotOp>(op))
      return {};
    if (auto load = dyn_cast_or_null<tile::LoadOp>(op)) {
      std::vector<uint32_t> order;
      for (uint32_t bit : Access(load.getPointer(), load.getMask(), strideInfo).order())
        if (std::optional<uint32_t> own = index.preimage(bit))
          order.push_back(*own);
      return order;
    }
    if (std::optional<LinearMap> rearranged = op ? tile::sourceIndexMap(op) : std::nullopt)
      index = index.then(*rearranged);
    for (Value input : inputsOf(block))
      if (index.reach() + 1 == tile::elementsOf(input) && !index.ignoredBits())
        sources.try_emplace(input, index);
  }
  return {identity.begin(), identity.end()};
}

} // namespace

void packNeighbours(Kernel kernel, const Planning &) {
  std::optional<StrideAnalysis> strideInfo;
  kernel.walk([&](tile::InlineAsmOp assembly) {
    if (assembly.getPack() == 1 || !tile::isBlock(assembly->getResult(0)))
      return;
    if (!strideInfo)
      strideInfo.emplace(kernel);
    std::vector<uint32_t> order = memoryOrderOf(assembly, *strideInfo);
    order.resize(std::min<size_t>(order.size(), bitsOf(assembly.getPack())));
    assembly.setNeighbours(llvm::to_vector_of<int32_t>(order));
  });
}

} // namespace tilewright
