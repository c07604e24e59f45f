// Tells from the corners of a block whether a mask is the same all over it.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// Writes its tests before `user`.
class CornerTests {
public:
  CornerTests(mlir::Operation *user, Kernel kernel, const StrideAnalysis &strideInfo)
      : kernel(kernel), known(strideInfo.trusting(Trust::Proofs)), builder(user->getLoc(), user) {}

  /// A scalar that is true only if every element of the mask is `wanted`. Null if there is none.
  mlir::Value everywhere(mlir::Value mask, bool wanted);

private:
  mlir::Value build(mlir::Value mask, bool wanted);
  mlir::Value holdsAtCorners(mlir::arith::CmpIPredicate predicate, mlir::Value left,
                             mlir::Value right);
  /// The largest or least element, provided that no element wraps, which is added to `isExact`.
  mlir::Value extremeOf(mlir::Value block, bool largest, mlir::Value &isExact);

  Kernel kernel;
  const StrideAnalysis &known;
  LocatedBuilder builder;
  mlir::IRMapping firsts;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, mlir::Value> tests;
};

} // namespace tilewright
