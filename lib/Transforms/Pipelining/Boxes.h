// Turns a `Box` into a tensor map for the launcher and into coordinates in the kernel.

#pragma once

#include "Utils/Polynomials.h"
#include "tilewright/Analysis/Memory/Box.h"

namespace tilewright {

struct BoxOperands {
  /// The number of the tensor map among the kernel's.
  unsigned map;
  /// Innermost first.
  llvm::SmallVector<mlir::Value, 3> coordinates;
  /// Whether the coordinates are in the range in which TMA does what the access would.
  mlir::Value fits;
};

/// One copy moves one panel of `rows` rows.
BoxOperands buildBox(LocatedBuilder &builder, const Box &box, unsigned elementBytes, unsigned rows,
                     AffineAnalysis &affine, tile::LaunchNeeds &needs,
                     ElementKind kind = ElementKind::Unsigned);

/// For a box that is resized: does so outside as many loops as possible.
tile::ResizeMapOp resizeMap(tile::PutBoxOp put, const Box &box, AffineAnalysis &affine);

/// If a loop's puts all reach equally far past the matrix's end, lets them keep the zeros that are
/// in the ring. TMA takes longer over those than over real rows: 5% of a GEMM with 4,100 rows.
void keepZeros(tile::PutBoxOp put, const Box &box, AffineAnalysis &affine, const Tuning &tuning,
               tile::LaunchNeeds &needs);

} // namespace tilewright
