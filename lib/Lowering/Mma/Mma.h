// What the three ways of lowering a dot have in common.

#pragma once

#include "Memory/SharedMemory.h"

namespace tilewright::lowering {

/// One operand of a dot, and how its index goes with the result's.
struct MmaOperand {
  /// `number` is 0 for `a` and 1 for `b`.
  MmaOperand(tile::MmaOp op, unsigned number);

  uint32_t atK(unsigned k) const { return along(shape, axisOfK, k); }
  /// The operand's part of a tensor-core instruction's name.
  llvm::StringRef typeName() const;

  mlir::Value value;
  Shape shape;
  unsigned elementBytes;
  unsigned axisOfK;
  /// From an index of the result to the operand's at k = 0.
  LinearMap fromResult;
};

/// How much of K, and how many columns of the result, are not padding.
unsigned realK(tile::MmaOp op);
unsigned realColumns(tile::MmaOp op);

/// The words that a tensor-core instruction takes from each thread for the fragment at `origin`:
/// for each half of K, one word for each of `rows` (index offsets).
Values fragmentWords(Builder &builder, const MmaOperand &operand, const Layout &layout,
                     ValuesRef registers, uint32_t origin, llvm::ArrayRef<uint32_t> rows);

/// The index offsets of a thread's four accumulators in a 16 x 8 tile, in the hardware's order.
std::array<uint32_t, 4> accumulatorOffsets(Shape result);

/// An asynchronous `wgmma` with partial sums leaves the last of them running, so that it covers the
/// waits and the address arithmetic that start the next iteration. Its loop carries these registers
/// beside its own values, and adds them to the accumulator at the end.
class LateSums {
public:
  LateSums(Emitter &emitter, mlir::scf::ForOp loop);

  /// What the first iteration adds. Empty if the loop has no such dot.
  ValuesRef initial() const { return neutral; }
  /// Call this when the loop's results are defined.
  void finish(ValuesRef last) const;

private:
  Emitter &emitter;
  tile::MmaOp dot;
  Values neutral;
};

} // namespace tilewright::lowering
