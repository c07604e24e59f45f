// Finds the long rows that several loops of a kernel read.

#pragma once

#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

namespace tilewright {

/// A loop's load of a contiguous block.
struct Sweep {
  tile::LoadOp load;
  mlir::scf::ForOp loop;
  Polynomial address;
  MaskForm mask;

  int64_t blockBytes() const { return tile::bytesOf(tile::LoadOp(load)); }
  int64_t elementBytes() const { return tile::elementBytesOf(tile::LoadOp(load)); }
  /// What each step of 1 in the loop's index adds, if that is a constant.
  std::optional<int64_t> slopeOf(const Polynomial &polynomial, AffineAnalysis &affine) const;
  /// What each iteration adds, if that is a constant.
  std::optional<int64_t> advanceOf(const Polynomial &polynomial, AffineAnalysis &affine) const;
  /// For a polynomial that has a slope.
  Polynomial inIteration(int64_t number, const Polynomial &polynomial,
                         AffineAnalysis &affine) const;
};

/// The first sweep reads every byte from `start` on, up to the end of its loop or its mask. The
/// others, of which there is at least one, find the same data wherever they meet those bytes.
struct SweptRow {
  llvm::SmallVector<Sweep, 2> sweeps;
  Polynomial start;
  /// What is known of its length, in bytes.
  int64_t least;
  int64_t most;
};

/// A load or a store of a vector in a loop, with its operands as formulas. The mask may be null.
struct VectorAccess {
  mlir::Operation *op;
  mlir::Value pointer;
  mlir::Value mask;
};

/// May add dead code, and so comes before the analyses are made.
llvm::SmallVector<VectorAccess> vectorAccessesInLoops(Kernel kernel);

llvm::SmallVector<SweptRow, 0> findSweptRows(llvm::ArrayRef<VectorAccess> accesses, Kernel kernel,
                                             const Planning &planning, AffineAnalysis &affine);

} // namespace tilewright
