// Line information, which becomes `.loc` in the PTX and leads profilers and faults to Python.

#pragma once

#include "Ptx.h"

#include "mlir/IR/Location.h"
#include "llvm/IR/DIBuilder.h"

namespace tilewright::lowering {

class SourceLines {
public:
  /// LLVM's back end cannot write where a line was inlined. So with `keepsCalls` the file of a line
  /// in a helper is named "b.py, called from a.py:20:9", which the simulator takes apart again.
  SourceLines(llvm::Function &function, mlir::Location location, bool keepsCalls);
  ~SourceLines() { debugInfo.finalize(); }

  /// The innermost line of a location, or none.
  llvm::DebugLoc lineOf(mlir::Location location);

private:
  bool keepsCalls;
  llvm::DIBuilder debugInfo;
  llvm::DISubprogram *subprogram;
  llvm::DenseMap<std::pair<mlir::StringAttr, mlir::Attribute>, llvm::DIScope *> files;
};

} // namespace tilewright::lowering
