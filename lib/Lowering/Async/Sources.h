// The global addresses of one thread's `cp.async` copies.
//
// Rows that lie a run-time stride apart are reached one from the other, as a loop would otherwise
// keep two registers for each.

#pragma once

#include "Memory/Vectors.h"
#include "tilewright/Analysis/Index/Affine.h"

namespace tilewright::lowering {

class Sources {
public:
  Sources(Emitter &emitter, const Vectors &vectors, tile::PutOp op);

  /// One for each of `Vectors::starts`.
  llvm::SmallVector<Address> addresses();
  llvm::Value *areAligned();

private:
  llvm::Value *evaluate(const Polynomial &bytes);
  llvm::Value *firstAddress();

  Emitter &emitter;
  const Vectors &vectors;
  AffineAnalysis affine;
  /// Absent for rows that may lie anywhere.
  std::optional<AffineForm> form;
  Shape shape;
};

} // namespace tilewright::lowering
