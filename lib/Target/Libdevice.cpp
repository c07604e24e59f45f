#include "Libdevice.h"

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace tilewright {
namespace {

bool isWanted(const Function &function) {
  return function.isDeclaration() && function.getName().starts_with("__nv_");
}

Error checkDeclarations(const Module &module, const Module &library) {
  for (const Function &wanted : make_filter_range(module, isWanted)) {
    const Function *found = library.getFunction(wanted.getName());
    if (!found)
      return createStringError("libdevice has no function " + wanted.getName());
    if (found->getFunctionType() != wanted.getFunctionType())
      return createStringError("libdevice's " + wanted.getName() + " takes or gives other types");
  }
  return Error::success();
}

} // namespace

bool needsLibdevice(const Module &module) { return any_of(module, isWanted); }

Error linkLibdevice(Module &module, StringRef path, bool flushDenormals) {
  auto unreadable = [&](const std::string &reason) {
    return createStringError("cannot read libdevice at '" + path + "': " + reason);
  };
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return unreadable(file.getError().message());
  auto parsed = getOwningLazyBitcodeModule(std::move(*file), module.getContext());
  if (!parsed)
    return unreadable(toString(parsed.takeError()));
  std::unique_ptr<Module> library = std::move(*parsed);
  if (Error error = checkDeclarations(module, *library))
    return error;

  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  module.addModuleFlag(Module::Override, "nvvm-reflect-ftz", flushDenormals);
  auto internalize = [](Module &linked, const StringSet<> &names) {
    for (StringRef name : names.keys())
      if (GlobalValue *value = linked.getNamedValue(name); value && !value->isDeclaration())
        value->setLinkage(GlobalValue::InternalLinkage);
  };
  if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded, internalize))
    return unreadable("it does not link");
  return Error::success();
}

} // namespace tilewright
