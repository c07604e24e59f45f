#include "Machine.h"
#include "tilewright/Target/Ptx.h"

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"

using namespace llvm;

namespace tilewright {
namespace {

/// Turns off the back end's passes that rework addresses and accesses. The lowering has already
/// shaped those, and on long blocks these passes take most of the time.
struct PassFilter : OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef name, StringRef) const override {
    return !is_contained<StringRef>({"slsr", "nary-reassociate", "separate-const-offset-from-gep",
                                     "load-store-vectorizer", "machine-scheduler"},
                                    name);
  }
};

/// The numbers of calls count all that the thread has compiled, so equal kernels would differ.
std::string withoutMarkers(StringRef ptx) {
  std::string text;
  text.reserve(ptx.size());
  for (StringRef line : split(ptx.rtrim('\n'), '\n')) {
    if (line.starts_with("\t{ // callseq") || line.starts_with("\t} // callseq"))
      line = line.take_front(2);
    if (line != "\t// begin inline asm" && line != "\t// end inline asm")
      text.append(line).push_back('\n');
  }
  return text;
}

} // namespace

Expected<std::string> emitPtxText(Module &module, const Options &options) {
  static PassFilter filter;
  module.getContext().setOptPassGate(filter);

  SmallString<0> ptx;
  raw_svector_ostream stream(ptx);
  Error error = catchErrors(module.getContext(), [&] {
    auto passes = std::make_unique<legacy::PassManager>();
    passes->add(new TargetLibraryInfoWrapperPass(module.getTargetTriple()));
    targetMachine(options.gpu)
        .addPassesToEmitFile(*passes, stream, nullptr, CodeGenFileType::AssemblyFile,
                             /*DisableVerify=*/!options.verifyEachPass);
    // Passes that a fatal error stops half-way cannot be destroyed safely, so then they leak.
    legacy::PassManager *running = passes.release();
    running->run(module);
    passes.reset(running);
  });
  if (error)
    return error;
  return withoutMarkers(ptx);
}

} // namespace tilewright
