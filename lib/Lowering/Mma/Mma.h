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
  /// The index offsets of a fragment's rows, of which `b` has one.
  llvm::SmallVector<uint32_t, 2> fragmentRows() const;
  /// The index bits of a fragment's elements, as `fragmentWords` lists them.
  LinearMap fragmentOrder() const;

  mlir::Value value;
  Shape shape;
  unsigned elementBytes;
  unsigned axisOfK;
  /// From an index of the result to the operand's at k = 0.
  LinearMap fromResult;
};

/// The index bits along which a block's registers should come from shared memory side by side. An
/// instruction takes a fragment only from neighbours, so any other order costs a move for each
/// word.
LinearMap wantedOrderOf(mlir::Value block);

/// How much of K, and how many columns of the result, are not padding.
unsigned realK(tile::MmaOp op);
unsigned realColumns(tile::MmaOp op);

/// The words that a tensor-core instruction takes from each thread for the fragment at `origin`:
/// for each half of K, one word for each of its rows.
Values fragmentWords(Builder &builder, const MmaOperand &operand, const Layout &layout,
                     ValuesRef registers, uint32_t origin);

/// The index offsets of a thread's four accumulators in a 16 x 8 tile, in the hardware's order.
std::array<uint32_t, 4> accumulatorOffsets(Shape result);

/// A dot may leave the last of its work to its next iteration, where that covers the waits and the
/// address arithmetic: a `wgmma` the addition of its last partial sums, and an `mma.sync` its last
/// step along K. The loop carries the registers for that beside its own values.
class LateWork {
public:
  LateWork(Emitter &emitter, mlir::scf::ForOp loop);

  /// What the first iteration of an `mma.sync` works on, to no effect.
  ValuesRef initial() const { return neutral; }
  /// That of a `wgmma` has nothing to add, and a short loop gains from code of its own for it. Such
  /// a loop is in a branch that makes sure that it runs.
  bool peelsFirstIteration() const { return dot && neutral.empty(); }
  /// Call this when the loop's results are defined.
  void finish(ValuesRef last) const;

private:
  Emitter &emitter;
  tile::MmaOp dot;
  Values neutral;
};

void addPartialSums(Emitter &emitter, tile::MmaOp op, ValuesRef partial, Values &sums);
Values neutralFragments(Emitter &emitter, tile::MmaOp op);
void addFragments(Emitter &emitter, tile::MmaOp op, ValuesRef fragments, Values &sums);

} // namespace tilewright::lowering
