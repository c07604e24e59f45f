// What a producer may do ahead of the warps that compute.
//
// It repeats the program's index arithmetic, and reads memory earlier than the program would, or
// for a scalar perhaps later. Where that could show, the consumers come first: they *send* a scalar
// that the producer may not work out itself, and a *fence* holds it back until they have caught up.

#pragma once

#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Slice.h"

namespace tilewright {

class RunningAhead {
public:
  explicit RunningAhead(mlir::func::FuncOp kernel)
      : kernel(kernel), aliases(kernel), formulas(/*looksUp=*/true) {}

  /// An empty slice, whose given values will be the scalars that have to be sent.
  Slice newSlice();
  bool mustBeSent(mlir::Value value);

  /// Why the producer cannot make `load` throughout `scope`, which is its loop or the load itself.
  std::optional<llvm::StringRef> obstacleTo(tile::LoadOp load, mlir::Operation *scope);
  bool needsFence(tile::LoadOp load, mlir::Operation *scope);

private:
  mlir::func::FuncOp kernel;
  AliasAnalysis aliases;
  FormulaAnalysis formulas;
};

} // namespace tilewright
