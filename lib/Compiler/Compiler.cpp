#include "tilewright/Compiler/Compiler.h"

#include "Source.h"
#include "tilewright/Analysis/Interface.h"
#include "tilewright/Compiler/Contracts.h"
#include "tilewright/Compiler/Pipeline.h"
#include "tilewright/Compiler/Recovery.h"
#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Lowering/Lower.h"
#include "tilewright/Target/Ptx.h"

#include "mlir/IR/Verifier.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"

namespace tilewright {
namespace {

using OwnedKernel = mlir::OwningOpRef<Kernel>;

void runPasses(llvm::ArrayRef<Pass> passes, Kernel kernel, Planning &planning, Source &source) {
  for (const Pass &pass : passes) {
    pass.run(kernel, planning);
    if (planning.options.verifyEachPass && mlir::failed(mlir::verify(kernel)))
      source.throwInternalError("after " + pass.name.str());
    if (source.hasError())
      source.throwError();
  }
}

unsigned deepestRing(Kernel kernel) {
  unsigned depth = 0;
  kernel.walk([&](tile::RingOp ring) { depth = std::max(depth, ring.getType().getDepth()); });
  return depth;
}

/// Plans a copy of the kernel, with the deepest rings that fit in shared memory.
OwnedKernel planToFit(Kernel prepared, Planning &planning, Source &source) {
  size_t earlierRemarks = source.remarks().size();
  for (;;) {
    OwnedKernel kernel = prepared.clone();
    runPasses(planningPasses(), *kernel, planning, source);
    tile::Mapping mapping = tile::Mapping::of(*kernel);
    unsigned limit = planning.options.gpu.maxSharedBytes(mapping.residentBlocks);
    if (mapping.sharedBytes <= limit)
      return kernel;
    unsigned depth = deepestRing(*kernel);
    if (depth < 2)
      throw ResourceError("shared memory", mapping.sharedBytes, limit);
    planning.plan = {};
    source.remarks().resize(earlierRemarks);
    if (mapping.hasProducer && mapping.residentBlocks > 1 && depth <= kEnoughStages) {
      planning.mayShareMultiprocessor = false;
      planning.stageLimit = kMaxStages;
      continue;
    }
    planning.stageLimit = depth - 1;
    prepared.emitRemark("at most ") << depth - 1 << " stages fit in shared memory";
  }
}

template <typename Printable>
void keepStage(std::vector<Stage> *stages, const char *name, Printable &&code) {
  if (stages)
    llvm::raw_string_ostream(stages->emplace_back(Stage{name}).text) << code;
}

[[noreturn]] void throwBackendError(llvm::Error error) {
  throw CompileError(llvm::toString(std::move(error)), {});
}

CompiledKernel runPhases(std::string_view tileIR, const Facts &facts, const Options &options,
                         std::vector<Stage> *stages) {
  Source source(tileIR);
  Planning planning{facts, options};
  runPasses(preparingPasses(), source.kernel(), planning, source);
  if (mlir::failed(verifyPrepared(source.kernel())))
    source.throwInternalError("after preparing");
  keepStage(stages, "tile", source.kernel());
  OwnedKernel kernel = planToFit(source.kernel(), planning, source);
  if (mlir::failed(verifyPlanned(*kernel, planning.plan)))
    source.throwInternalError("after planning");
  keepStage(stages, "planned", *kernel);

  llvm::LLVMContext context;
  context.setDiscardValueNames(!stages);
  llvm::Module module(kernel->getName(), context);
  prepareModule(module, options.gpu);
  llvm::Function *entry = lowerKernel(*kernel, options, planning.plan, module);
  if (!entry)
    source.throwError();
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (options.verifyEachPass && llvm::verifyModule(module, &report))
    throw internalError("after lowering, " + problems);
  std::string name = entry->getName().str();

  if (llvm::Error error = optimizeModule(module, options))
    throwBackendError(std::move(error));
  keepStage(stages, "llvm", module);
  llvm::Expected<std::string> ptx = emitPtxText(module, options);
  if (!ptx)
    throwBackendError(ptx.takeError());
  return {name, std::move(*ptx), std::move(planning.plan), std::move(source.remarks())};
}

} // namespace

KernelInterface inspect(std::string_view tileIR) {
  KernelInterface interface;
  runRecoverably([&] { interface = interfaceOf(Source(tileIR).kernel()); });
  return interface;
}

CompiledKernel compile(std::string_view tileIR, const Facts &facts, const Options &options,
                       std::vector<Stage> *stages) {
  CompiledKernel compiled;
  runRecoverably([&] { compiled = runPhases(tileIR, facts, options, stages); });
  return compiled;
}

} // namespace tilewright
