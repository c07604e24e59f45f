#include "AssemblerFaults.h"
#include "Machine.h"
#include "tilewright/Target/Ptx.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Pass.h"
#include "llvm/PassInfo.h"

using namespace llvm;

namespace tilewright {
namespace {

/// The back end's pipeline without the passes that have nothing to do here, and so without the
/// analyses that only they ask for.
struct LeanPassManager : legacy::PassManager {
  void add(Pass *pass) override {
    static const StringSet<> kLeftOut = {
        // The lowering has already shaped addresses and accesses, and the assembler schedules.
        "separate-const-offset-from-gep", "slsr", "nary-reassociate", "load-store-vectorizer",
        "machine-scheduler",
        // These serve a C library, other languages' runtimes, debuggers and profilers.
        "mergeicmps", "expand-memcmp", "replace-with-veclib", "partially-inline-libcalls",
        "gc-lowering", "shadow-stack-gc-lowering", "gc-analysis", "fixup-statepoint-caller-saved",
        "objc-arc-contract", "safe-stack", "stack-slot-coloring", "stack-frame-layout",
        "livedebugvalues", "removeredundantdebugvalues", "post-inline-ee-instrument",
        "fentry-insert", "xray-instrumentation", "machine-sanmd"};
    const PassInfo *info = Pass::lookupPassInfo(pass->getPassID());
    StringRef name = info ? info->getPassArgument() : "";
    bool hasNothingToTidy = isLastLeftOut && name == "early-cse";
    isLastLeftOut = kLeftOut.contains(name) || hasNothingToTidy;
    if (isLastLeftOut)
      delete pass;
    else
      PassManager::add(pass);
  }

  bool isLastLeftOut = false;
};

std::string tidied(StringRef ptx) {
  std::string text;
  text.reserve(ptx.size());
  for (StringRef line : split(ptx.rtrim('\n'), '\n')) {
    // The numbers of calls count all that the thread has compiled, so equal kernels would differ.
    if (line.starts_with("\t{ // callseq") || line.starts_with("\t} // callseq"))
      line = line.take_front(2);
    if (std::optional<std::string> safe = safeFormOf(line))
      text.append(*safe).push_back('\n');
    else if (line != "\t// begin inline asm" && line != "\t// end inline asm")
      text.append(line).push_back('\n');
  }
  return text;
}

} // namespace

Expected<std::string> emitPtxText(Module &module, const Options &options) {
  SmallString<0> ptx;
  raw_svector_ostream stream(ptx);
  Error error = catchErrors(module.getContext(), [&] {
    auto passes = std::make_unique<LeanPassManager>();
    passes->add(new TargetLibraryInfoWrapperPass(module.getTargetTriple()));
    targetMachine(options.gpu)
        .addPassesToEmitFile(*passes, stream, nullptr, CodeGenFileType::AssemblyFile,
                             /*DisableVerify=*/!options.verifyEachPass);
    // Passes that a fatal error stops half-way cannot be destroyed safely, so then they leak.
    LeanPassManager *running = passes.release();
    running->run(module);
    passes.reset(running);
  });
  if (error)
    return error;
  return tidied(ptx);
}

} // namespace tilewright
