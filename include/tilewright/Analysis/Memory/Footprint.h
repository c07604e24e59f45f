// Which elements a launch accesses, given its arguments' values and its grid.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/Gradient.h"

namespace tilewright {

/// `values` has one entry for each argument, of which only the integers' are read. No tensor may
/// be so large that offsets get 64 bits.
Survey surveyOf(mlir::func::FuncOp kernel, llvm::ArrayRef<int64_t> values,
                llvm::ArrayRef<int64_t> grid);

} // namespace tilewright
