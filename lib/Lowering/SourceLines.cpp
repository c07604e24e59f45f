#include "SourceLines.h"

#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

/// A string in PTX ends at the first quotation mark, escaped or not.
llvm::DIFile *fileNamed(llvm::DIBuilder &debugInfo, llvm::StringRef path) {
  std::string name = path.str();
  llvm::replace(name, '"', '?');
  return debugInfo.createFile(name, "");
}

std::string describeCalls(mlir::LocationAttr caller) {
  std::string text;
  if (caller)
    caller.walk([&](mlir::Location part) {
      if (auto call = llvm::dyn_cast<mlir::FileLineColLoc>(part))
        text += llvm::formatv(", called from {0}:{1}:{2}", call.getFilename().getValue(),
                              call.getLine(), call.getColumn());
      return mlir::WalkResult::advance();
    });
  return text;
}

} // namespace

SourceLines::SourceLines(llvm::Function &function, mlir::Location location, bool keepsCalls)
    : keepsCalls(keepsCalls), debugInfo(*function.getParent()) {
  auto start = location->findInstanceOf<mlir::FileLineColLoc>();
  llvm::DIFile *file = fileNamed(debugInfo, start ? start.getFilename().getValue() : "kernel");
  unsigned line = start ? start.getLine() : 0;
  debugInfo.createCompileUnit(llvm::dwarf::DW_LANG_Python, file, "tilewright", true, "", 0, "",
                              llvm::DICompileUnit::DebugDirectivesOnly);
  subprogram = debugInfo.createFunction(
      file, function.getName(), "", file, line,
      debugInfo.createSubroutineType(debugInfo.getOrCreateTypeArray({})), line,
      llvm::DINode::FlagZero,
      llvm::DISubprogram::SPFlagDefinition | llvm::DISubprogram::SPFlagOptimized);
  function.setSubprogram(subprogram);
  function.getParent()->addModuleFlag(llvm::Module::Warning, "Debug Info Version",
                                      llvm::DEBUG_METADATA_VERSION);
}

llvm::DebugLoc SourceLines::lineOf(mlir::Location location) {
  auto position = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!position)
    return llvm::DILocation::get(subprogram->getContext(), 0, 0, subprogram);
  auto call = llvm::dyn_cast<mlir::CallSiteLoc>(location);
  mlir::LocationAttr caller = keepsCalls && call ? mlir::LocationAttr(call.getCaller()) : nullptr;
  llvm::DIScope *&scope = files[{position.getFilename(), caller}];
  if (!scope)
    scope = debugInfo.createLexicalBlockFile(
        subprogram, fileNamed(debugInfo, position.getFilename().str() + describeCalls(caller)));
  return llvm::DILocation::get(subprogram->getContext(), position.getLine(), position.getColumn(),
                               scope);
}

} // namespace tilewright::lowering
