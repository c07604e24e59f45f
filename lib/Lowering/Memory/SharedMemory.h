// Moves a thread's registers to and from shared memory, for any layout and any swizzle, with the
// widest instructions that the two allow: vectors, `ldmatrix` and `stmatrix`.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

/// A block in shared memory. Its base is aligned to 16 bytes at least.
struct SharedBlock {
  llvm::Value *base;
  /// From an index to its offset in elements.
  LinearMap offsets;
  llvm::Type *element;

  /// The block that a value of type `!tile.shared` stands for. Its one register is the base.
  static SharedBlock of(Emitter &emitter, mlir::Value shared);
};

/// Whether this thread is the first in its thread block of those that hold the same elements.
llvm::Value *isFirstCopyInBlock(Emitter &emitter, const Layout &layout);

// In both, `layout` may leave out some index bits. It then covers one part of the block, and
// `origin`, an `i32` index that sets only such bits, says which. Neither has a barrier.
// `leading` is that of `SharedAccess::plan`.

Values loadShared(Emitter &emitter, const SharedBlock &block, const Layout &layout,
                  llvm::Value *origin = nullptr, const LinearMap &leading = {});

void storeShared(Emitter &emitter, const SharedBlock &block, const Layout &layout,
                 ValuesRef registers, llvm::Value *origin = nullptr);

} // namespace tilewright::lowering
