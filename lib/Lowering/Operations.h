// How each operation is lowered, by the file that does it. An `emit` defines the operation's
// results in the emitter.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

// Elementwise.cpp
/// Whether this is an `arith` or `math` operation, or one of `tile`'s that is a pure function of
/// one element of each operand: addptr, cast_pointer, cast_float, mul_high, libdevice, promise.
bool isElementwise(mlir::Operation *op);
/// One element of such an operation's result, from one element of each operand.
llvm::Value *emitElement(Emitter &emitter, mlir::Operation *op, ValuesRef operands);
/// All of its result, scalar or block.
void emitElementwise(Emitter &emitter, mlir::Operation *op);
/// An integer or float attribute as a constant of the lowered type.
llvm::Constant *lowerConstant(Builder &builder, mlir::Attribute scalar);
void emit(Emitter &emitter, tile::MapOp op);

// InlineAsm.cpp
void emit(Emitter &emitter, tile::InlineAsmOp op);

// Shapes.cpp
void emit(Emitter &emitter, mlir::arith::ConstantOp op);
void emit(Emitter &emitter, tile::JoinOp op);
void emit(Emitter &emitter, tile::SplitOp op);
/// A broadcast, reshape or transpose, which only renames registers.
void emitRearrangement(Emitter &emitter, mlir::Operation *op, const LinearMap &sourceIndex);

// ControlFlow.cpp
void emit(Emitter &emitter, mlir::scf::ForOp op);
void emit(Emitter &emitter, mlir::scf::IfOp op);
void emit(Emitter &emitter, mlir::scf::WhileOp op);

// GlobalMemory.cpp
void emit(Emitter &emitter, tile::LoadOp op);
void emit(Emitter &emitter, tile::LoadCachedOp op);
void emit(Emitter &emitter, tile::StoreOp op);
void emit(Emitter &emitter, tile::PrefetchOp op);

// Atomics.cpp
void emit(Emitter &emitter, tile::AtomicUpdateOp op);
void emit(Emitter &emitter, tile::AtomicCasOp op);
void emit(Emitter &emitter, tile::AtomicLoadOp op);
void emit(Emitter &emitter, tile::AtomicPollOp op);
void emit(Emitter &emitter, tile::AtomicStoreOp op);
/// A relaxed atomic addition of one float of this type.
void emitAtomicAdd(Builder &builder, mlir::Type type, llvm::Value *address, llvm::Value *addend);

// SharedMemory.cpp
void emit(Emitter &emitter, tile::ToSharedOp op);
void emit(Emitter &emitter, tile::FromSharedOp op);

// Convert.cpp: from a source that has a layout.
void emit(Emitter &emitter, tile::ConvertOp op);

// Reduce.cpp, Scan.cpp, Gather.cpp, Histogram.cpp
void emit(Emitter &emitter, tile::ReduceOp op);
void emit(Emitter &emitter, tile::ScanOp op);
void emit(Emitter &emitter, tile::GatherOp op);
void emit(Emitter &emitter, tile::HistogramOp op);

// FmaDot.cpp, WarpMma.cpp, WarpgroupMma.cpp
void emitFmaDot(Emitter &emitter, tile::MmaOp op);
void emitWarpMma(Emitter &emitter, tile::MmaOp op);
void emitWarpgroupMma(Emitter &emitter, tile::MmaOp op);
void emit(Emitter &emitter, tile::WaitDotsOp op);

// AsyncCopy.cpp
void emit(Emitter &emitter, tile::PutOp op);
void emit(Emitter &emitter, tile::CommitOp op);
void emit(Emitter &emitter, tile::WaitCopiesOp op);

// RowCache.cpp
void emit(Emitter &emitter, tile::CacheRowOp op);
void emit(Emitter &emitter, tile::AwaitRowOp op);

// TensorCopy.cpp
void emit(Emitter &emitter, tile::PutBoxOp op);
void emit(Emitter &emitter, tile::ResizeMapOp op);
void emit(Emitter &emitter, tile::StoreBoxOp op);
void emit(Emitter &emitter, tile::WaitStoresOp op);
/// Waits until all but the last `pending` groups of this thread's TMA stores have left their
/// buffers.
void awaitBuffers(Emitter &emitter, unsigned pending);

// StreamK.cpp
void emit(Emitter &emitter, tile::SegmentOp op);
void emit(Emitter &emitter, tile::HandOffOp op);
void emit(Emitter &emitter, tile::TakeOverOp op);

// Specialize.cpp
void emit(Emitter &emitter, tile::SpecializeOp op);
void emit(Emitter &emitter, tile::PutScalarsOp op);
void emit(Emitter &emitter, tile::GetScalarsOp op);

// Debugging.cpp
void emit(Emitter &emitter, tile::PrintOp op);
void emit(Emitter &emitter, tile::PrintfOp op);
void emit(Emitter &emitter, tile::CallHostOp op);
void emit(Emitter &emitter, tile::AssertOp op);

} // namespace tilewright::lowering
