// How the elements of an integer, pointer or mask block differ from each other.
//
// The description follows the bits of the index, as layouts do. For `p + row[:, None] * n + col`
// on a 2 x 4 block of f32, with `n` a multiple of 4 and `p` aligned:
//
//     index bit    1    2    4 (the row)
//     step         4    8    unknown          divisor 16
//
// so four neighbours are one aligned 16-byte vector.
//
// Integers wrap, so a step holds modulo 2^width. It is *exact* where no wrap can lie between two
// elements: if none is negative, or if both lie between two neighbouring multiples of the divisor.
// Only exact steps say anything about a comparison or a quotient. Extending the sign *presumes* the
// other steps to be exact too. That is good enough for an address, whose index chain must not wrap.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

/// Scalars that are taken to lie in `0..largestUnderProviso`, which leaves room to add to them.
/// Code that relies on this tests it at run time.
using Provisos = llvm::SmallVector<mlir::Value, 1>;
constexpr uint64_t largestUnderProviso(unsigned width) {
  return (uint64_t{1} << (width - 1)) - (uint64_t{1} << (width * 3 / 4 - 1)) - 1;
}

struct StrideInfo {
  static constexpr uint64_t kMaxDivisor = uint64_t{1} << 30;

  /// For each index bit, what setting it adds to the element, if that is one known number.
  /// Pointers count bytes. In a mask, -1 means that setting the bit never turns false to true, and
  /// 1 that it never turns true to false.
  llvm::SmallVector<std::optional<int64_t>> steps;
  /// A power of two that divides each element whose index sets no bit with a known step.
  uint64_t divisor = 1;
  /// What the steps and the divisor rely on.
  Provisos provisos;
  /// What it takes for no element to be negative, if anything is enough.
  std::optional<Provisos> nonNegative;
  /// In a rotated row, steps other than zero hold only among the elements whose index sets one of
  /// these bits. The others are its *seam*. Zero if there is none.
  uint32_t pastSeam = 0;
  /// Where `nonNegative` holds, no element is larger.
  uint64_t largest = UINT64_MAX;
  /// The index bits whose steps are presumed, and may be off by a multiple of 2^32. None is zero.
  uint32_t presumed = 0;
  /// Whether the divisor takes a promise about the starts of runs to speak of every element.
  bool isDivisorGuessed = false;

  static StrideInfo unknown(mlir::Value value);

  /// The index bits whose step is known, and those among them whose step is zero.
  uint32_t knownBits() const;
  uint32_t constantBits() const;
  /// The index bit whose step is `step`, or zero.
  uint32_t bitWithStep(int64_t step) const;
  /// A power of two that divides each element whose index sets none of `clearBits`.
  uint64_t divisorWithout(uint32_t clearBits) const;
  /// Whether no two elements are equal, for certain.
  bool isInjective() const;
  bool isNonNegative() const { return nonNegative && nonNegative->empty(); }

  /// A bound that needs no proviso, on the elements read as unsigned.
  uint64_t largestForSure() const { return isNonNegative() ? largest : UINT64_MAX; }

  bool operator==(const StrideInfo &) const = default;
};

/// What an analysis may rely on. Each level includes those before it.
enum class Trust : uint8_t {
  Proofs,
  Provisos,
  /// The user's `multiple_of`, `max_contiguous` and `max_constancy`, which may be overstated.
  Promises,
};

class StrideAnalysis {
public:
  explicit StrideAnalysis(mlir::func::FuncOp kernel);

  /// Nothing is known of a value that was made after the analysis.
  StrideInfo of(mlir::Value value) const;
  /// The same analysis at another level.
  const StrideAnalysis &trusting(Trust wanted) const;
  Trust trust() const { return level; }
  /// Along any axis of the grid.
  uint64_t mostPrograms() const { return gridLimit; }
  /// The threads over which the user's `num_warps` would spread a block.
  unsigned hintedThreads() const { return threads; }

private:
  StrideAnalysis(mlir::func::FuncOp kernel, Trust level);

  void visit(mlir::Block &block);
  void visitLoop(mlir::LoopLikeOpInterface loop);
  void visitIf(mlir::scf::IfOp op);
  StrideInfo leaving(mlir::Operation *op, mlir::Value yielded) const;

  Trust level;
  llvm::DenseMap<mlir::Value, StrideInfo> strideInfo;
  uint64_t gridLimit = INT32_MAX;
  unsigned threads;
  /// Null where the level would change nothing.
  std::unique_ptr<StrideAnalysis> proved;
  std::unique_ptr<StrideAnalysis> promised;
};

} // namespace tilewright
