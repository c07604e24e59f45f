// Runs single passes on tile IR, for the lit tests: `tilewright-opt --select-dots --sm=80 x.mlir`.

#include "tilewright/Compiler/Compiler.h"
#include "tilewright/Compiler/Contracts.h"
#include "tilewright/Compiler/Pipeline.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/CommandLine.h"

namespace {

using namespace tilewright;

llvm::cl::opt<unsigned> capability("sm", llvm::cl::desc("The compute capability"),
                                   llvm::cl::init(90));
llvm::cl::opt<unsigned> numWarps("num-warps", llvm::cl::init(Options().numWarps));
llvm::cl::opt<unsigned> numStages("num-stages", llvm::cl::init(Options().numStages));
llvm::cl::opt<bool> checked("checked", llvm::cl::desc("Make a checked build"));
llvm::cl::opt<bool> manyPrograms("many-programs", llvm::cl::desc("Take the grid to be large"));
llvm::cl::opt<bool> oneWave("one-wave", llvm::cl::desc("Take all programs to run at once"));
llvm::cl::opt<bool> hugeTensor("huge-tensor", llvm::cl::desc("Take a tensor to span 2^31"));
llvm::cl::list<std::string> arguments("arguments", llvm::cl::CommaSeparated,
                                      llvm::cl::desc("For each argument: aligned, one or any"));

/// One of the pipeline's passes as a pass of MLIR's.
class Adapter : public mlir::OperationPass<mlir::ModuleOp> {
public:
  Adapter(const tilewright::Pass &pass, mlir::TypeID id) : OperationPass(id), pass(pass) {}

  llvm::StringRef getName() const override { return pass.name; }
  llvm::StringRef getArgument() const override { return pass.name; }
  std::unique_ptr<mlir::Pass> clonePass() const override {
    return std::make_unique<Adapter>(*this);
  }

  void runOnOperation() override {
    mlir::ScopedDiagnosticHandler failOnError(&getContext(), [&](mlir::Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
        signalPassFailure();
      return mlir::failure();
    });
    Facts facts;
    facts.hasManyPrograms = manyPrograms;
    facts.fitsOneWave = oneWave;
    facts.hasHugeTensor = hugeTensor;
    for (const std::string &kind : arguments)
      facts.arguments.push_back({kind == "aligned" ? kVectorBytes : 1, kind == "one"});
    Options options{Gpu{capability}, numWarps, numStages};
    options.checked = checked;
    for (Kernel kernel : getOperation().getOps<Kernel>())
      pass.run(kernel, {facts, options});
  }

private:
  const tilewright::Pass &pass;
};

/// Goes through the kernel's text, so that nothing but planned IR reaches the lowering.
void printPtx(Kernel kernel, const Planning &planning) {
  std::string text;
  llvm::raw_string_ostream(text) << *kernel;
  try {
    llvm::outs() << compilePlanned(text, planning.options).ptx;
  } catch (const CompileError &error) {
    kernel.emitError(error.what());
  }
}

/// What the compiler does between and after its passes.
constexpr tilewright::Pass kOtherSteps[] = {
    {"verify-prepared",
     [](Kernel kernel, const Planning &) { std::ignore = verifyPrepared(kernel); }},
    {"verify-planned",
     [](Kernel kernel, const Planning &) { std::ignore = verifyPlanned(kernel); }},
    {"print-ptx", printPtx},
};

} // namespace

int main(int argc, char **argv) {
  llvm::StringSet<> registered;
  mlir::TypeIDAllocator ids;
  for (const Pass &pass :
       llvm::concat<const Pass>(preparingPasses(), planningPasses(), kOtherSteps))
    if (registered.insert(pass.name).second)
      mlir::registerPass(
          [&pass, id = ids.allocate()] { return std::make_unique<Adapter>(pass, id); });

  mlir::DialectRegistry registry;
  registry.insert<tile::TileDialect, mlir::arith::ArithDialect, mlir::func::FuncDialect,
                  mlir::math::MathDialect, mlir::scf::SCFDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "tilewright's passes\n", registry));
}
