#include "Machine.h"

#include "tilewright/Target/Ptx.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/TargetSelect.h"

#include <stdexcept>

using namespace llvm;

namespace tilewright {
namespace {

struct FatalError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct ErrorRecorder : DiagnosticHandler {
  explicit ErrorRecorder(std::string &firstError) : firstError(firstError) {}

  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (info.getSeverity() == DS_Error && firstError.empty()) {
      raw_string_ostream stream(firstError);
      DiagnosticPrinterRawOStream printer(stream);
      info.print(printer);
    }
    return true;
  }

  std::string &firstError;
};

const Target &initializeTarget(const Triple &triple) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // The back end has no other switch for 32-bit pointers to shared memory. Our copy of LLVM is
  // private, so neither this nor the handler touches another user of LLVM in the process.
  constexpr StringLiteral kShortPointers = "nvptx-short-ptr";
  cl::getRegisteredOptions().lookup(kShortPointers)->addOccurrence(0, kShortPointers, "true");
  install_fatal_error_handler([](void *, const char *reason, bool) { throw FatalError(reason); });
  std::string unused;
  return *TargetRegistry::lookupTarget(triple, unused);
}

} // namespace

TargetMachine &targetMachine(const Gpu &gpu) {
  static const Triple triple("nvptx64-nvidia-cuda");
  static const Target &target = initializeTarget(triple);
  thread_local StringMap<std::unique_ptr<TargetMachine>> machines;

  std::string features = "+ptx" + std::to_string(gpu.ptxVersion);
  std::unique_ptr<TargetMachine> &machine = machines[gpu.name() + features];
  if (!machine) {
    // By default only instructions marked `contract` are fused, and the lowering marks none. They
    // are written with `.rn`, which the assembler leaves apart too.
    machine.reset(target.createTargetMachine(triple, gpu.name(), features, TargetOptions(),
                                             Reloc::PIC_, std::nullopt, CodeGenOptLevel::Default));
  }
  return *machine;
}

Error catchErrors(LLVMContext &context, function_ref<void()> work) {
  std::string error;
  std::unique_ptr<DiagnosticHandler> previous = context.getDiagnosticHandler();
  context.setDiagnosticHandler(std::make_unique<ErrorRecorder>(error));
  // LLVM is built without exceptions: unwinding through it runs none of its destructors.
  const void *stackTrace = SavePrettyStackState();
  try {
    work();
  } catch (const FatalError &fatal) {
    RestorePrettyStackState(stackTrace);
    error = fatal.what();
  }
  context.setDiagnosticHandler(std::move(previous));
  return error.empty() ? Error::success() : createStringError(Twine(error));
}

void prepareModule(Module &module, const Gpu &gpu) {
  const TargetMachine &machine = targetMachine(gpu);
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
}

} // namespace tilewright
