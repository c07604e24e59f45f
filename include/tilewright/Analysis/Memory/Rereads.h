// Tensors that a program loads more than once, in ways that let it write each gradient once.

#pragma once

#include "tilewright/Analysis/Memory/Aliasing.h"

namespace tilewright {

/// All the accesses to one argument.
struct Rereads {
  /// None unless there are several, and each is one of the two kinds below.
  static std::optional<Rereads> of(mlir::func::FuncOp kernel, unsigned argument);

  unsigned argument;
  /// Loads of blocks with the same addresses and mask, in order. Each is beside the first, or in a
  /// later loop of the same iterations, which hands on nothing but sums.
  llvm::SmallVector<tile::LoadOp> passes;
  /// A load of one element outside all loops, whose address comes from memory, as a label's does.
  tile::LoadOp pick;
};

} // namespace tilewright
