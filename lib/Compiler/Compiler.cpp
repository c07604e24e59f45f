#include "tilewright/Compiler/Compiler.h"

#include "Source.h"
#include "tilewright/Analysis/Interface.h"
#include "tilewright/Compiler/Contracts.h"
#include "tilewright/Compiler/Pipeline.h"
#include "tilewright/Compiler/Recovery.h"
#include "tilewright/Lowering/Lower.h"
#include "tilewright/Planning/Launch.h"
#include "tilewright/Target/Ptx.h"

#include "mlir/IR/Verifier.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/ScopedPrinter.h"

#include <chrono>

namespace tilewright {
namespace {

/// Unlike `<<`, this names each layout once.
std::string listingOf(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(out);
  return text;
}

std::string listingOf(const auto &code) { return llvm::to_string(code); }

/// A kernel is inspected once or twice and then compiled, and parsing takes longer than inspecting.
thread_local std::unique_ptr<Source> lastInspected;

std::unique_ptr<Source> sourceOf(std::string_view tileIR) {
  std::unique_ptr<Source> last = std::move(lastInspected);
  return last && last->text() == tileIR ? std::move(last) : std::make_unique<Source>(tileIR);
}

class Compilation {
public:
  Compilation(Source &source, const Options &options, Trace *trace)
      : source(source), options(options), trace(trace) {}

  CompiledKernel run(const Facts &facts) {
    runPasses(preparingPasses(), source.kernel(), {facts, options});
    if (mlir::failed(verifyPrepared(source.kernel())))
      source.throwInternalError("after preparing");
    record("tile", moduleOf(source.kernel()));
    mlir::OwningOpRef<mlir::ModuleOp> planned = planToFit(facts);
    return lower(kernelOf(*planned));
  }

  CompiledKernel runPlanned() { return lower(source.kernel()); }

private:
  using Clock = std::chrono::steady_clock;

  static mlir::ModuleOp moduleOf(Kernel kernel) {
    return kernel->getParentOfType<mlir::ModuleOp>();
  }
  static Kernel kernelOf(mlir::ModuleOp module) { return *module.getOps<Kernel>().begin(); }

  /// Ends a step. The time for printing its code counts toward none.
  template <typename Code>
  void record(llvm::StringRef name, const Code &code) {
    if (!trace)
      return;
    std::chrono::duration<double> taken = Clock::now() - lastStep;
    Trace::Step &step = trace->steps.emplace_back(name.str(), taken.count());
    if (llvm::is_contained(trace->listed, name))
      step.listing = listingOf(code);
    lastStep = Clock::now();
  }

  void runPasses(llvm::ArrayRef<Pass> passes, Kernel kernel, const Planning &planning) {
    for (const Pass &pass : passes) {
      pass.run(kernel, planning);
      record(pass.name, moduleOf(kernel));
      if (options.verifyEachPass && mlir::failed(mlir::verify(kernel)))
        source.throwInternalError("after " + pass.name.str());
      if (source.hasError())
        source.throwError();
    }
  }

  /// Plans a copy of the kernel, within the largest budget with which it fits in shared memory.
  mlir::OwningOpRef<mlir::ModuleOp> planToFit(const Facts &facts) {
    size_t earlierRemarks = source.remarks().size();
    Budget budget = Budget::whole(options.gpu);
    for (;;) {
      mlir::OwningOpRef<mlir::ModuleOp> module = moduleOf(source.kernel()).clone();
      Kernel kernel = kernelOf(*module);
      runPasses(planningPasses(), kernel, {facts, options, budget});
      tile::Schedule schedule = tile::Schedule::of(kernel);
      unsigned limit = options.gpu.maxSharedBytes(schedule.occupancy);
      if (schedule.sharedBytes <= limit)
        return module;
      std::optional<Budget> tighter = budget.tighter(kernel, options.gpu);
      if (!tighter)
        throw ResourceError("shared memory", schedule.sharedBytes, limit);
      source.remarks().resize(earlierRemarks);
      if (tighter->stages < budget.stages &&
          tighter->mayShareMultiprocessor == budget.mayShareMultiprocessor)
        remark(kernel, "fewer-stages")
            << "at most " << tighter->stages << " stages fit in shared memory";
      budget = *tighter;
    }
  }

  CompiledKernel lower(Kernel kernel) {
    if (mlir::failed(verifyPlanned(kernel)))
      source.throwInternalError("after planning");
    LaunchPlan plan = launchPlanOf(kernel);
    record("planned", moduleOf(kernel));

    llvm::LLVMContext context;
    context.setDiscardValueNames(!trace || trace->listed.empty());
    llvm::Module module(kernel.getName(), context);
    prepareModule(module, options.gpu);
    llvm::Function *entry = lowerKernel(kernel, options, plan, module);
    if (!entry)
      source.throwError();
    record("lowered", module);
    std::string problems;
    llvm::raw_string_ostream report(problems);
    if (options.verifyEachPass && llvm::verifyModule(module, &report))
      throw internalError("after lowering, " + problems);
    std::string name = entry->getName().str();

    if (llvm::Error error = optimizeModule(module, options))
      throw CompileError(llvm::toString(std::move(error)), {});
    record("llvm", module);
    llvm::Expected<std::string> ptx = emitPtxText(module, options);
    if (!ptx)
      throw CompileError(llvm::toString(ptx.takeError()), {});
    record("ptx", *ptx);
    return {name, std::move(*ptx), std::move(plan), std::move(source.remarks())};
  }

  Source &source;
  const Options &options;
  Trace *trace;
  Clock::time_point lastStep = Clock::now();
};

} // namespace

KernelInterface inspect(std::string_view tileIR, const std::vector<bool> &ones) {
  KernelInterface interface;
  runRecoverably([&] {
    std::unique_ptr<Source> source = sourceOf(tileIR);
    Facts facts;
    Options options;
    for (auto *pass : {expandWindows, expandPadding})
      pass(source->kernel(), {facts, options});
    interface = interfaceOf(source->kernel(), ones);
    lastInspected = std::move(source);
  });
  return interface;
}

CompiledKernel compile(std::string_view tileIR, const Facts &facts, const Options &options,
                       Trace *trace) {
  CompiledKernel compiled;
  runRecoverably([&] { compiled = Compilation(*sourceOf(tileIR), options, trace).run(facts); });
  return compiled;
}

CompiledKernel compilePlanned(std::string_view plannedIR, const Options &options) {
  CompiledKernel compiled;
  runRecoverably(
      [&] { compiled = Compilation(*sourceOf(plannedIR), options, nullptr).runPlanned(); });
  return compiled;
}

} // namespace tilewright
