#include "Ranges.h"

#include "llvm/IR/ConstantRange.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace tilewright::lowering {
namespace {

constexpr unsigned kMostDepth = 8;

/// LLVM's own analyses look through phis, and those of a loop still lack their back edges here.
ConstantRange rangeOf(Value *integer, mlir::func::FuncOp kernel, unsigned depth = 0) {
  unsigned width = integer->getType()->getIntegerBitWidth();
  auto ofOperand = [&](unsigned number) {
    return rangeOf(cast<User>(integer)->getOperand(number), kernel, depth + 1);
  };
  if (auto *constant = dyn_cast<ConstantInt>(integer))
    return constant->getValue();
  if (auto *argument = dyn_cast<Argument>(integer);
      argument && argument->getArgNo() < kernel.getNumArguments())
    if (auto range = kernel.getArgAttrOfType<mlir::DenseI64ArrayAttr>(argument->getArgNo(),
                                                                      tile::kArgumentRange))
      return {APInt(width, range[0]), APInt(width, std::min(range[1], maxIntN(width))) + 1};
  if (depth == kMostDepth)
    return ConstantRange::getFull(width);
  if (auto *binary = dyn_cast<BinaryOperator>(integer))
    return ofOperand(0).binaryOp(binary->getOpcode(), ofOperand(1));
  if (isa<SExtInst, ZExtInst, TruncInst>(integer))
    return ofOperand(0).castOp(cast<CastInst>(integer)->getOpcode(), width);
  if (auto *extreme = dyn_cast<MinMaxIntrinsic>(integer))
    return ConstantRange::intrinsic(extreme->getIntrinsicID(), {ofOperand(0), ofOperand(1)});
  return ConstantRange::getFull(width);
}

} // namespace

Value *settled(Value *element, mlir::func::FuncOp kernel) {
  auto *compare = dyn_cast<ICmpInst>(element);
  if (!compare || !compare->getOperand(0)->getType()->isIntegerTy())
    return element;
  ConstantRange right = rangeOf(compare->getOperand(1), kernel);
  if (right.isFullSet())
    return element;
  ConstantRange left = rangeOf(compare->getOperand(0), kernel);
  bool holds = left.icmp(compare->getPredicate(), right);
  // A range is empty after a division by zero or an overlong shift, which may be masked off.
  if (holds != left.icmp(compare->getInversePredicate(), right))
    return ConstantInt::getBool(element->getContext(), holds);
  return element;
}

} // namespace tilewright::lowering
