// The parts of `emitElement`. Operands are scalars, or pairs (`<2 x T>`) where that is said.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

// Elementwise.cpp
/// If the block goes on to be an operand of a dot, the index bit between the halves of its words.
uint32_t pairBitOf(mlir::Value block);

// Casts.cpp
/// Converts a float or a pair between any two float types, rounding once.
llvm::Value *castFloat(Emitter &emitter, llvm::Value *value, mlir::Type from, mlir::Type to,
                       tile::Rounding rounding = tile::Rounding::Nearest);
/// Converts an integer or a pair. Floats narrower than `f32` are reached through it.
llvm::Value *integerToFloat(Emitter &emitter, llvm::Value *value, bool isSigned, mlir::Type to);
/// Truncates toward zero. A value out of range gives what `cvt` gives.
llvm::Value *floatToInteger(Emitter &emitter, llvm::Value *value, mlir::Type from, llvm::Type *to,
                            bool isSigned);

// Division.cpp
llvm::Value *multiplyHigh(Builder &builder, llvm::Value *lhs, llvm::Value *rhs);
/// The low and the high word of a product, for the price of the high one.
Values multiplyWide(Builder &builder, llvm::Value *lhs, llvm::Value *rhs);
/// Gives no poison, whatever the divisor.
llvm::Value *divide(Builder &builder, llvm::Instruction::BinaryOps opcode, llvm::Value *dividend,
                    llvm::Value *divisor);
/// The same, or a multiplication where a loop divides by one number again and again.
llvm::Value *emitDivision(Emitter &emitter, mlir::Operation *op,
                          llvm::Instruction::BinaryOps opcode,
                          llvm::ArrayRef<llvm::Value *> operands);

// SmallIntegers.cpp
/// Where a thread shifts one word to both fields of a byte, shifts it to the byte first, which the
/// conversion below looks for. Returns whether the operation was such a shift.
bool emitShiftsWithinBytes(Emitter &emitter, mlir::Operation *op);
/// Converts a pair to `f16` or `bf16`. Null unless they are bytes, or known to be small.
llvm::Value *smallIntegersToHalves(Builder &builder, llvm::Value *pair, bool isSigned,
                                   llvm::Type *half);

// Math.cpp
llvm::Value *callLibdevice(Emitter &emitter, llvm::StringRef symbol, llvm::Type *result,
                           ValuesRef arguments);
/// A float division or remainder, or a `math` function that has no exact instruction. Null if `op`
/// is none that is known.
llvm::Value *emitFloatFunction(Emitter &emitter, mlir::Operation *op, ValuesRef operands);

} // namespace tilewright::lowering
