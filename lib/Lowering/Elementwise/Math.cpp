// Float division and the `math` functions. In `f32`, division, `exp`, `exp2`, `sqrt` and `rsqrt`
// are the hardware's approximations; the rest, and all of `f64`, come from libdevice.

#include "Arithmetic.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"

#include <numbers>

namespace tilewright::lowering {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// The name of the operation's function in libdevice, without prefix and suffix.
llvm::StringRef libdeviceName(mlir::Operation *op) {
  llvm::StringRef name = op->getName().stripDialect();
  return llvm::StringSwitch<llvm::StringRef>(name)
      .Case("remf", "fmod")
      .Case("powf", "pow")
      .Case("roundeven", "rint")
      .Cases({"acos", "acosh", "asin",  "asinh", "atan", "atan2", "atanh", "cbrt", "ceil",  "cos",
              "cosh", "erf",   "erfc",  "exp",   "exp2", "expm1", "floor", "log",  "log10", "log1p",
              "log2", "round", "rsqrt", "sin",   "sinh", "sqrt",  "tan",   "tanh", "trunc"},
             name)
      .Default("");
}

/// `div.full.f32` in the form of two multiplications by factors that depend on the divisor alone.
Value *divideByReciprocal(Builder &builder, Value *dividend, Value *divisor) {
  auto constant = [&](double value) { return llvm::ConstantFP::get(builder.getFloatTy(), value); };
  // Both are scaled when the divisor or its reciprocal would be a denormal.
  Value *magnitude = builder.CreateUnaryIntrinsic(intrinsic::fabs, divisor);
  Value *scale = builder.CreateSelect(builder.CreateFCmpOGT(magnitude, constant(0x1p126)),
                                      constant(0x1p-2), constant(1));
  scale = builder.CreateSelect(builder.CreateFCmpOLT(magnitude, constant(0x1p-126)),
                               constant(0x1p24), scale);
  Value *reciprocal = builder.CreateIntrinsic(intrinsic::nvvm_rcp_approx_ftz_f,
                                              {builder.CreateFMul(divisor, scale)});
  return builder.CreateFMul(builder.CreateFMul(dividend, scale), reciprocal);
}

/// For a value of one or more, of which that is exact, and so free within a sum.
Value *quarterOf(Builder &builder, Value *value) {
  using namespace llvm::PatternMatch;
  Value *quarter = llvm::ConstantFP::get(value->getType(), 0.25);
  Value *term = nullptr;
  if (match(value, m_c_FAdd(m_Value(term), m_FPOne())))
    return builder.CreateFMA(term, quarter, quarter);
  return builder.CreateFMul(value, quarter);
}

/// Null unless the hardware has the function for `f32`.
Value *emitSingleInstruction(Builder &builder, mlir::Operation *op, ValuesRef operands,
                             bool flushDenormals) {
  auto call = [&](intrinsic::ID id, ValuesRef arguments) {
    return builder.CreateIntrinsic(builder.getFloatTy(), id, arguments);
  };
  if (op->hasAttr(tile::kByReciprocal))
    return divideByReciprocal(builder, operands[0], operands[1]);
  auto constant = [&](double value) { return llvm::ConstantFP::get(builder.getFloatTy(), value); };
  if (auto division = dyn_cast<mlir::arith::DivFOp>(op);
      division && division.getFastmath() == mlir::arith::FastMathFlags::arcp) {
    // The divisor is one or more. Of a quarter of it, the reciprocal is no denormal.
    Value *reciprocal = call(intrinsic::nvvm_rcp_approx_ftz_f, quarterOf(builder, operands[1]));
    return builder.CreateFMul(operands[0], builder.CreateFMul(reciprocal, constant(0.25)));
  }
  if (auto exp = dyn_cast<mlir::math::ExpOp>(op)) {
    if (exp.getFastmath() == mlir::arith::FastMathFlags::afn)
      return call(intrinsic::nvvm_ex2_approx_ftz,
                  builder.CreateFMul(operands[0], constant(std::numbers::log2e)));
    // The instruction flushes denormal results, but the square root of one is none. Squaring
    // always is cheaper than the assembler's three instructions to do so only then.
    Value *root = call(intrinsic::nvvm_ex2_approx_ftz,
                       builder.CreateFMul(operands[0], constant(std::numbers::log2e / 2)));
    return builder.CreateFMul(root, root);
  }
  // These instructions flush denormals, which libdevice does only if it is told to.
  if (!flushDenormals && !isa<mlir::arith::DivFOp>(op))
    return nullptr;
  intrinsic::ID id = llvm::StringSwitch<intrinsic::ID>(op->getName().stripDialect())
                         .Case("divf", intrinsic::nvvm_div_full)
                         .Case("exp2", intrinsic::nvvm_ex2_approx_ftz)
                         .Case("sqrt", intrinsic::nvvm_sqrt_approx_ftz_f)
                         .Case("rsqrt", intrinsic::nvvm_rsqrt_approx_ftz_f)
                         .Case("floor", intrinsic::nvvm_floor_ftz_f)
                         .Case("ceil", intrinsic::nvvm_ceil_ftz_f)
                         .Default(intrinsic::not_intrinsic);
  return id ? call(id, operands) : nullptr;
}

Value *emitWideFunction(Emitter &emitter, mlir::Operation *op, ValuesRef operands) {
  llvm::Type *type = operands[0]->getType();
  if (type->isFloatTy()) {
    if (Value *result =
            emitSingleInstruction(emitter.builder, op, operands, emitter.options.flushDenormals))
      return result;
  } else if (isa<mlir::arith::DivFOp>(op)) {
    return emitter.builder.CreateFDiv(operands[0], operands[1]);
  }
  llvm::StringRef name = libdeviceName(op);
  if (name.empty())
    return nullptr;
  std::string symbol = ("__nv_" + name + (type->isFloatTy() ? "f" : "")).str();
  return callLibdevice(emitter, symbol, type, operands);
}

} // namespace

Value *callLibdevice(Emitter &emitter, llvm::StringRef symbol, llvm::Type *result,
                     ValuesRef arguments) {
  auto types = llvm::map_to_vector(arguments, [](Value *argument) { return argument->getType(); });
  llvm::FunctionCallee callee =
      emitter.module().getOrInsertFunction(symbol, llvm::FunctionType::get(result, types, false));
  llvm::CallInst *call = emitter.builder.CreateCall(callee, arguments);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

Value *emitFloatFunction(Emitter &emitter, mlir::Operation *op, ValuesRef operands) {
  mlir::Type type = tile::elementTypeOf(op->getResult(0));
  if (!isa<mlir::FloatType>(type))
    return nullptr;
  mlir::Type wide = type.isF64() ? type : mlir::Float32Type::get(op->getContext());
  auto widen = [&](Value *operand) { return castFloat(emitter, operand, type, wide); };
  Value *result = emitWideFunction(emitter, op, llvm::map_to_vector(operands, widen));
  return result ? castFloat(emitter, result, wide, type) : nullptr;
}

} // namespace tilewright::lowering
