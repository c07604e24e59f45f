// The LLVM values that stand for a thread's registers, and inline PTX on them.

#pragma once

#include "tilewright/Layout/LinearMap.h"

#include "mlir/IR/Types.h"
#include "llvm/IR/IRBuilder.h"

namespace tilewright::lowering {

using Builder = llvm::IRBuilder<>;
using Values = llvm::SmallVector<llvm::Value *, 8>;
using ValuesRef = llvm::ArrayRef<llvm::Value *>;

constexpr unsigned kGlobalSpace = 1;
/// Pointers into shared memory have 32 bits.
constexpr unsigned kSharedSpace = 3;

constexpr unsigned kWordBytes = 4;

/// The type of one element. The 8-bit floats are `i8`, and pointers are global.
llvm::Type *lowerType(Builder &builder, mlir::Type type);

/// The bytes that a value of this type takes in memory or in a packed word.
unsigned bytesOf(llvm::Type *type);

/// The same in bits, except that a bool takes one.
unsigned widthOf(llvm::Type *type);
/// The same bits as another type, cut or extended with zeros.
llvm::Value *reinterpret(Builder &builder, llvm::Value *value, llvm::Type *type);

/// Whether a condition is that constant.
bool isTrue(llvm::Value *condition);
bool isFalse(llvm::Value *condition);
/// `a && b`, which is a constant wherever one of them decides it.
llvm::Value *both(Builder &builder, llvm::Value *a, llvm::Value *b);

enum class Effects : uint8_t {
  None,    ///< A function of its operands, which LLVM may move or drop.
  Ordered, ///< Stays in order with other such assembly, and among the threads that reach it.
  Memory,  ///< Also stays in order with loads and stores.
};

/// Inline PTX. `$0`, `$1`, ... name the results and then the operands, whose types choose their
/// register classes. Integer constants become immediates.
Values emitPtx(Builder &builder, const llvm::Twine &text, llvm::ArrayRef<llvm::Type *> results,
               ValuesRef operands, Effects effects);

/// Inline PTX without results, in order with memory.
void emitPtx(Builder &builder, const llvm::Twine &text, ValuesRef operands = {});

/// Inline PTX that changes `updated` in place. They are numbered first, then the operands.
Values emitPtxInPlace(Builder &builder, const llvm::Twine &text, ValuesRef updated,
                      ValuesRef operands, Effects effects);

/// Waits until an `mbarrier` of this thread block has completed the phase of this parity.
void awaitPhase(Builder &builder, llvm::Value *barrier, llvm::Value *parity);

/// The address of a local `i32`, which is set to `initial` here.
llvm::Value *newVariable(Builder &builder, unsigned initial);

/// The assembler moves nothing across this, and it costs nothing. `inputs` are worked out before
/// it.
void pinOrder(Builder &builder, ValuesRef inputs = {});

/// At the start of a loop's body: stops the assembler from unrolling what is meant to stay small.
void keepLoopRolled(Builder &builder);

/// "{$first, ..., $first+count-1}".
std::string operandList(unsigned first, unsigned count);

/// The bytes of `elements` as `i32` words, or as one `i8` or `i16` if there are fewer than four.
/// A bool takes a byte.
Values packWords(Builder &builder, ValuesRef elements);
/// The inverse of `packWords`.
Values unpackWords(Builder &builder, ValuesRef words, llvm::Type *element);

/// A vector of `elements`. If they were just taken out of one, that one.
llvm::Value *packVector(Builder &builder, ValuesRef elements);
Values unpackVector(Builder &builder, llvm::Value *vector);

/// `map(input)` for an `i32` that is below `map.size()`.
llvm::Value *applyMap(Builder &builder, const LinearMap &map, llvm::Value *input);

/// `pointer` moved by a number of bytes.
llvm::Value *addBytes(Builder &builder, llvm::Value *pointer, llvm::Value *bytes);
llvm::Value *addBytes(Builder &builder, llvm::Value *pointer, int64_t bytes);

} // namespace tilewright::lowering
