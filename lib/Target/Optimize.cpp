// The lowering writes nearly final code, and the assembler optimises it again, so LLVM only tidies
// up. InstCombine is left out on purpose: it is slow on long blocks, splits packed pairs and moves
// conversions through phis.

#include "AssemblerFaults.h"
#include "Libdevice.h"
#include "LongLoops.h"
#include "Machine.h"
#include "tilewright/Target/Ptx.h"

#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/IPO/AlwaysInliner.h"
#include "llvm/Transforms/IPO/GlobalDCE.h"
#include "llvm/Transforms/Scalar/ADCE.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/SROA.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"

using namespace llvm;

namespace tilewright {
namespace {

/// A function stays a call if it is longer than a call and its copies would take more than this.
constexpr unsigned kMaxInlinedInstructions = 16384;
constexpr unsigned kCallInstructions = 64;

struct ChooseInlining : PassInfoMixin<ChooseInlining> {
  PreservedAnalyses run(Function &function, FunctionAnalysisManager &) {
    if (!function.hasLocalLinkage() || function.hasFnAttribute(Attribute::NoInline))
      return PreservedAnalyses::all();
    uint64_t size = function.getInstructionCount();
    if (size <= kCallInstructions || size * function.getNumUses() <= kMaxInlinedInstructions)
      function.addFnAttr(Attribute::AlwaysInline);
    else
      function.removeFnAttr(Attribute::AlwaysInline);
    return PreservedAnalyses::all();
  }
};

FunctionPassManager simplification() {
  FunctionPassManager passes;
  passes.addPass(SROAPass(SROAOptions::PreserveCFG));
  passes.addPass(EarlyCSEPass());
  passes.addPass(ADCEPass());
  passes.addPass(SimplifyCFGPass());
  return passes;
}

/// Each function is simplified once, before it is copied for every register.
void addLibdeviceInlining(PassBuilder &builder, ModulePassManager &passes) {
  // This is where the target answers libdevice's questions about the GPU and denormals.
  builder.invokePipelineStartEPCallbacks(passes, OptimizationLevel::O1);
  FunctionPassManager preparation = simplification();
  preparation.addPass(ChooseInlining());
  passes.addPass(createModuleToFunctionPassAdaptor(std::move(preparation)));
  passes.addPass(AlwaysInlinerPass(/*InsertLifetime=*/false));
  passes.addPass(GlobalDCEPass());
}

void runPasses(Module &module, const Gpu &gpu, bool hasLibdevice) {
  LoopAnalysisManager loopAnalyses;
  FunctionAnalysisManager functionAnalyses;
  CGSCCAnalysisManager callGraphAnalyses;
  ModuleAnalysisManager moduleAnalyses;
  PassBuilder builder(&targetMachine(gpu));
  builder.registerLoopAnalyses(loopAnalyses);
  builder.registerFunctionAnalyses(functionAnalyses);
  builder.registerCGSCCAnalyses(callGraphAnalyses);
  builder.registerModuleAnalyses(moduleAnalyses);
  builder.crossRegisterProxies(loopAnalyses, functionAnalyses, callGraphAnalyses, moduleAnalyses);

  ModulePassManager passes;
  if (hasLibdevice)
    addLibdeviceInlining(builder, passes);
  FunctionPassManager cleanup = simplification();
  cleanup.addPass(RecomputeInLongLoops());
  cleanup.addPass(createFunctionToLoopPassAdaptor(LICMPass(LICMOptions()), /*UseMemorySSA=*/true));
  cleanup.addPass(WidenBooleanPhis());
  cleanup.addPass(RefreshWgmmaOperands());
  passes.addPass(createModuleToFunctionPassAdaptor(std::move(cleanup)));
  passes.run(module, moduleAnalyses);
}

} // namespace

Error optimizeModule(Module &module, const Options &options) {
  bool hasLibdevice = needsLibdevice(module);
  Error unlinked = Error::success();
  Error fatal = catchErrors(module.getContext(), [&] {
    if (hasLibdevice)
      unlinked = joinErrors(std::move(unlinked),
                            linkLibdevice(module, options.libdevicePath, options.flushDenormals));
    if (!unlinked)
      runPasses(module, options.gpu, hasLibdevice);
  });
  return joinErrors(std::move(unlinked), std::move(fatal));
}

} // namespace tilewright
