#include "Source.h"

#include "tilewright/Compiler/Recovery.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The innermost position first, then each caller.
std::vector<SourcePosition> callsOf(Location location) {
  std::vector<SourcePosition> calls;
  location->walk([&](Location part) {
    if (auto position = dyn_cast<FileLineColLoc>(part))
      calls.push_back({position.getFilename().str(), position.getLine(), position.getColumn()});
    return WalkResult::advance();
  });
  return calls;
}

/// A new context costs a tenth of a small kernel's compilation, but one never frees a type or an
/// attribute. So a thread uses each for a few kernels.
std::shared_ptr<MLIRContext> contextForThread() {
  constexpr unsigned kKernelsPerContext = 32;
  thread_local std::shared_ptr<MLIRContext> context;
  thread_local unsigned kernels = 0;
  if (kernels++ % kKernelsPerContext == 0) {
    context = std::make_shared<MLIRContext>(MLIRContext::Threading::DISABLED);
    context->loadDialect<tile::TileDialect>();
    context->printOpOnDiagnostic(false);
  }
  return context;
}

} // namespace

Source::Source(std::string_view tileIR)
    : parsedText(tileIR), context(contextForThread()),
      handler(context.get(), [this](Diagnostic &diagnostic) { record(diagnostic); }) {
  module = parseSourceString<ModuleOp>(parsedText, context.get());
  if (!module)
    throwInternalError("after the frontend");
  auto functions = module->getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions) || (*functions.begin()).isExternal())
    throw CompileError("expected a module with one kernel", {});
  function = *functions.begin();
}

void Source::record(Diagnostic &diagnostic) {
  std::vector<SourcePosition> calls = callsOf(diagnostic.getLocation());
  if (diagnostic.getSeverity() != DiagnosticSeverity::Error) {
    SourcePosition position = calls.empty() ? SourcePosition() : calls.front();
    std::string message = diagnostic.str();
    auto [name, text] = StringRef(message).split(": ");
    reportedRemarks.push_back({position.file, position.line, name.str(), text.str()});
  } else if (!hasError()) {
    errorMessage = diagnostic.str();
    errorCalls = std::move(calls);
  }
}

void Source::throwError() const { throw CompileError(errorMessage, errorCalls); }

void Source::throwInternalError(const std::string &when) const {
  throw internalError(when + ", " + errorMessage, errorCalls);
}

} // namespace tilewright
