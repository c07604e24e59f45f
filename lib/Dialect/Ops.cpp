// The operations' generated code, their syntax and their effects.

#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

/// The types of an access's mask and value follow from the type of its pointer.
ParseResult parseAccessTypes(OpAsmParser &parser, Type pointer, Type &mask, Type &value) {
  auto element = dyn_cast<PointerType>(elementTypeOf(pointer));
  if (!element)
    return parser.emitError(parser.getNameLoc(), "expected pointers, found ") << pointer;
  mask = withElementType(pointer, parser.getBuilder().getI1Type());
  value = withElementType(pointer, element.getPointee());
  return success();
}

void printAccessTypes(OpAsmPrinter &, Operation *, Type, Type, Type) {}

} // namespace

void YieldOp::build(OpBuilder &, OperationState &) {}

void LoadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  if (getIsVolatile())
    effects.emplace_back(MemoryEffects::Write::get());
}

void InlineAsmOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getPure())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

void MmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  // Other warpgroups wait for the turn even if nothing uses the result.
  if (getTakesTurn() || getPassesTurn())
    effects.emplace_back(MemoryEffects::Write::get());
}

static Operation *symmetricOperationOf(Block &block) {
  if (block.getNumArguments() != 2 || block.getOperations().size() != 2)
    return nullptr;
  Operation &only = block.front();
  bool isSymmetric = only.hasTrait<OpTrait::IsCommutative>() && only.getNumOperands() == 2 &&
                     llvm::is_contained(only.getOperands(), block.getArgument(0)) &&
                     llvm::is_contained(only.getOperands(), block.getArgument(1)) &&
                     block.getTerminator()->getOperand(0).getDefiningOp() == &only;
  return isSymmetric ? &only : nullptr;
}

bool ReduceOp::hasFixedOrder() {
  Operation *only = getSymmetricOperation();
  return !getAnyOrder() && (!only || isa<arith::AddFOp, arith::MulFOp>(only));
}

bool InlineAsmOp::mayAccessMemory() {
  return getText().contains('[') || getText().contains("call");
}

bool InlineAsmOp::mayWriteMemory() {
  static const llvm::Regex reads(R"(^[[:space:]{}]*(@[^[:space:]]+[[:space:]]+)?(ld|prefetch))");
  return llvm::any_of(llvm::split(getText(), ';'), [](StringRef statement) {
    return statement.contains("call") || (statement.contains('[') && !reads.match(statement));
  });
}

} // namespace tilewright::tile

#define GET_OP_CLASSES
#include "tilewright/Dialect/TileOps.cpp.inc"
