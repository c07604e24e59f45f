#include "tilewright/Planning/RunningAhead.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The load itself, and those of its indices.
SmallVector<tile::LoadOp> blockLoadsOf(const Slice &slice) {
  SmallVector<tile::LoadOp> loads;
  for (Operation *op : slice.operations())
    if (auto load = dyn_cast<tile::LoadOp>(op); load && tile::isBlock(load))
      loads.push_back(load);
  return loads;
}

} // namespace

Slice RunningAhead::newSlice() {
  return Slice(kernel, [this](Value value) { return mustBeSent(value); });
}

bool RunningAhead::mustBeSent(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isa<IntegerType, FloatType, tile::PointerType>(value.getType()) ||
      isa<scf::SCFDialect>(op->getDialect()))
    return false;
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return load.getIsVolatile() || aliases.mayWriteIn(kernel, load.getPointer()) ||
           aliases.mayChangeBefore(load, load.getPointer());
  auto assembly = dyn_cast<tile::InlineAsmOp>(op);
  return !isMemoryEffectFree(op) || llvm::any_of(op->getOperands(), tile::isBlock) ||
         (assembly && assembly.mayAccessMemory());
}

std::optional<StringRef> RunningAhead::obstacleTo(tile::LoadOp load, Operation *scope) {
  Slice slice = newSlice().add(load.getOperation());
  for (Value sent : slice.given())
    if (scope->isAncestor(sent.getDefiningOp()))
      return "whether or where it loads depends on what its loop computes or may change";
  if (!llvm::all_of(slice.values(), [&](Value value) { return formulas.contains(value); }))
    return "its addresses or its mask depend on a block that is carried or computed from data";
  for (tile::LoadOp read : blockLoadsOf(slice)) {
    if (read.getIsVolatile() || aliases.mayChangeIn(scope, read.getPointer()))
      return "its loop may change what it reads";
    if (read != load && aliases.mayWriteBefore(scope, read.getPointer()))
      return "the kernel may change its indices";
  }
  return std::nullopt;
}

bool RunningAhead::needsFence(tile::LoadOp load, Operation *scope) {
  return llvm::any_of(blockLoadsOf(newSlice().add(load.getOperation())), [&](tile::LoadOp read) {
    return aliases.mayChangeBefore(scope, read.getPointer());
  });
}

} // namespace tilewright
