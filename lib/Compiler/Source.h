// One kernel's IR, with the errors and remarks that are reported on it.

#pragma once

#include "tilewright/Compiler/Compiler.h"
#include "tilewright/Dialect/Tile.h"

#include "mlir/IR/BuiltinOps.h"

namespace tilewright {

class Source {
public:
  /// Throws if the text is no module with one kernel.
  explicit Source(std::string_view tileIR);

  std::string_view text() const { return parsedText; }
  mlir::func::FuncOp kernel() const { return function; }
  std::vector<Remark> &remarks() { return reportedRemarks; }

  bool hasError() const { return !errorMessage.empty(); }
  /// Throws the first error that was reported.
  [[noreturn]] void throwError() const;
  /// The same for one that is the compiler's fault, and was found `when`.
  [[noreturn]] void throwInternalError(const std::string &when) const;

private:
  void record(mlir::Diagnostic &diagnostic);

  std::string parsedText;
  std::shared_ptr<mlir::MLIRContext> context;
  mlir::ScopedDiagnosticHandler handler;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp function;
  std::vector<Remark> reportedRemarks;
  std::string errorMessage;
  std::vector<SourcePosition> errorCalls;
};

} // namespace tilewright
