// Integer quotients and remainders. The GPU has no instruction for them: the assembler works one
// out through a float's reciprocal, in some 130 cycles.

#include "Arithmetic.h"
#include "Formulas.h"
#include "tilewright/Analysis/Index/Strides.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

using llvm::Instruction;
using llvm::Value;

bool isSigned(Instruction::BinaryOps opcode) {
  return opcode == Instruction::SDiv || opcode == Instruction::SRem;
}

bool isQuotient(Instruction::BinaryOps opcode) {
  return opcode == Instruction::SDiv || opcode == Instruction::UDiv;
}

/// Null unless the operation divides scalars of 32 bits in a loop that does not change the divisor.
Value *divideInLoop(Emitter &emitter, mlir::Operation *op, Instruction::BinaryOps opcode,
                    ValuesRef operands) {
  Builder &builder = emitter.builder;
  if (!op->getResult(0).getType().isInteger(32) || isa<llvm::Constant>(operands[1]))
    return nullptr;
  auto isNegative = [&](unsigned number) -> Value * {
    bool mayBe =
        isSigned(opcode) &&
        !emitter.strideInfo().trusting(Trust::Proofs).of(op->getOperand(number)).isNonNegative();
    return mayBe ? builder.CreateIsNeg(operands[number]) : builder.getFalse();
  };
  auto negatedIf = [&](Value *condition, Value *value) {
    return condition == builder.getFalse()
               ? value
               : builder.CreateSelect(condition, builder.CreateNeg(value), value);
  };
  Value *divisor = nullptr;
  Value *reciprocal = emitter.formulas().beforeLoop(op->getOperand(1), [&] {
    divisor = negatedIf(isNegative(1), operands[1]);
    return divide(builder, Instruction::UDiv, builder.getInt32(UINT32_MAX), divisor);
  });
  if (!reciprocal)
    return nullptr;

  // The reciprocal is rounded down, which leaves the quotient short by one at most.
  Value *dividend = negatedIf(isNegative(0), operands[0]);
  Value *quotient = multiplyHigh(builder, dividend, reciprocal);
  Value *rest = builder.CreateSub(dividend, builder.CreateMul(quotient, divisor));
  Value *isShort = builder.CreateICmpUGE(rest, divisor);
  if (!isQuotient(opcode))
    return negatedIf(isNegative(0),
                     builder.CreateSelect(isShort, builder.CreateSub(rest, divisor), rest));
  return negatedIf(builder.CreateXor(isNegative(0), isNegative(1)),
                   builder.CreateAdd(quotient, builder.CreateZExt(isShort, rest->getType())));
}

} // namespace

Value *multiplyHigh(Builder &builder, Value *lhs, Value *rhs) {
  unsigned bits = lhs->getType()->getIntegerBitWidth();
  if (bits == 64)
    return builder.CreateIntrinsic(llvm::Intrinsic::nvvm_mulhi_ull, {lhs, rhs});
  llvm::Type *wide = builder.getIntNTy(2 * bits);
  Value *product = builder.CreateMul(builder.CreateZExt(lhs, wide), builder.CreateZExt(rhs, wide));
  return builder.CreateTrunc(builder.CreateLShr(product, bits), lhs->getType());
}

Values multiplyWide(Builder &builder, Value *lhs, Value *rhs) {
  // LLVM would make two multiplications of it.
  llvm::Type *word = builder.getInt32Ty();
  return emitPtx(
      builder, "{\n\t.reg .b64 both;\n\tmul.wide.u32 both, $2, $3;\n\tmov.b64 {$0, $1}, both;\n\t}",
      {word, word}, {lhs, rhs}, Effects::None);
}

Value *divide(Builder &builder, Instruction::BinaryOps opcode, Value *dividend, Value *divisor) {
  auto *constant = dyn_cast<llvm::ConstantInt>(divisor);
  if (constant && !constant->isZero() && !constant->isMinusOne())
    return builder.CreateBinOp(opcode, dividend, divisor);

  unsigned bits = std::max(dividend->getType()->getIntegerBitWidth(), 32U);
  llvm::Type *wide = builder.getIntNTy(bits);
  std::string text = llvm::formatv("{0}.{1}{2} $0, $1, $2;", isQuotient(opcode) ? "div" : "rem",
                                   isSigned(opcode) ? 's' : 'u', bits);
  Values operands = {builder.CreateIntCast(dividend, wide, isSigned(opcode)),
                     builder.CreateIntCast(divisor, wide, isSigned(opcode))};
  return builder.CreateTrunc(emitPtx(builder, text, wide, operands, Effects::None)[0],
                             dividend->getType());
}

Value *emitDivision(Emitter &emitter, mlir::Operation *op, Instruction::BinaryOps opcode,
                    ValuesRef operands) {
  if (Value *result = divideInLoop(emitter, op, opcode, operands))
    return result;
  return divide(emitter.builder, opcode, operands[0], operands[1]);
}

} // namespace tilewright::lowering
