// The kernel's entry: its name, its parameters and its limits.

#include "tilewright/Lowering/Lower.h"

#include "Formulas.h"
#include "Operations.h"

#include "llvm/IR/Module.h"

namespace tilewright {
namespace {

using namespace lowering;

constexpr unsigned kTensorMapAlignment = 64;

uint64_t valuesPerThread(mlir::func::FuncOp kernel) {
  uint64_t count = 0;
  kernel.walk([&](mlir::Operation *op) {
    for (mlir::Value result : op->getResults())
      if (!formulaOf(result))
        count += tile::hasLayout(result) ? tile::layoutOf(result).numRegisters() : 1;
  });
  return count;
}

/// The kernel's name, unless PTX or the libraries that a kernel calls have taken it.
std::string entryName(llvm::StringRef name) {
  static constexpr llvm::StringLiteral kTaken[] = {
      "_", "A7", "WARP_SZ", "function_name", "inlined_at", "mailboxes", "vprintf"};
  bool isTaken = name.starts_with("__") || llvm::is_contained(kTaken, name);
  return (isTaken ? "kernel_" : "") + name.str();
}

llvm::Type *typeOf(Parameter parameter, mlir::func::FuncOp kernel, Builder &builder) {
  switch (parameter.kind) {
  case Parameter::Kind::Argument: {
    // Those of less than 32 bits are passed as integers.
    mlir::Type type = kernel.getArgumentTypes()[parameter.index];
    unsigned bytes = tile::elementBytesOf(type);
    return bytes < 4 ? builder.getIntNTy(8 * bytes) : lowerType(builder, type);
  }
  case Parameter::Kind::Grid:
    return builder.getInt32Ty();
  case Parameter::Kind::Workspace:
    return builder.getPtrTy(kGlobalSpace);
  case Parameter::Kind::TensorMap:
    return builder.getPtrTy();
  }
  llvm_unreachable("a parameter of no kind");
}

llvm::Function *declareEntry(mlir::func::FuncOp kernel, const LaunchPlan &plan, Builder &builder,
                             llvm::Module &module) {
  auto parameters = llvm::map_to_vector(
      plan.parameters, [&](Parameter parameter) { return typeOf(parameter, kernel, builder); });
  auto *function =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), parameters, false),
                             llvm::Function::ExternalLinkage, entryName(kernel.getName()), module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();
  function->setConvergent();
  for (auto [parameter, value] : llvm::zip_equal(plan.parameters, function->args()))
    if (parameter.kind == Parameter::Kind::TensorMap)
      value.addAttrs(llvm::AttrBuilder(builder.getContext())
                         .addByValAttr(llvm::ArrayType::get(builder.getInt8Ty(), kTensorMapBytes))
                         .addAlignmentAttr(kTensorMapAlignment)
                         .addAttribute("nvvm.grid_constant"));
  return function;
}

llvm::Function *emitKernel(mlir::func::FuncOp kernel, const Options &options,
                           const LaunchPlan &plan, llvm::Module &module) {
  if (valuesPerThread(kernel) > kMaxValues)
    throw TooManyValues();
  tile::Schedule schedule = tile::Schedule::of(kernel);
  Builder builder(module.getContext());
  llvm::Function *function = declareEntry(kernel, plan, builder, module);
  function->addFnAttr("nvvm.reqntid", std::to_string(plan.threads));
  if (schedule.hasProducer)
    function->addFnAttr("nvvm.maxnreg", std::to_string(schedule.registersAtEntry()));
  else if (schedule.registerCap < kMaxRegistersPerThread)
    function->addFnAttr(
        "nvvm.maxnreg",
        std::to_string(std::min(schedule.registerCap, kRegistersPerMultiprocessor / plan.threads)));
  if (schedule.statesOccupancy)
    function->addFnAttr("nvvm.minctasm", std::to_string(schedule.occupancy));

  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  if (plan.awaitsPredecessor)
    emitPtx(builder, "griddepcontrol.wait;");
  Emitter emitter(kernel, options, plan, *function, builder);
  Values arguments;
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes()))
    arguments.push_back(builder.CreateTruncOrBitCast(
        emitter.parameter(Parameter::Kind::Argument, index), lowerType(builder, type)));
  auto emitBody = [&] { emitter.emitBlock(kernel.front(), arguments); };
  // Each side of a `specialize` goes through the programs by itself.
  if (schedule.hasProducer)
    emitBody();
  else
    emitter.threads.forEachProgram(emitBody);
  builder.CreateRetVoid();
  return emitter.failed() ? nullptr : function;
}

} // namespace

llvm::Function *lowerKernel(mlir::func::FuncOp kernel, const Options &options,
                            const LaunchPlan &plan, llvm::Module &module) {
  try {
    return emitKernel(kernel, options, plan, module);
  } catch (const TooManyValues &) {
    kernel.emitError("the kernel is too large: expected at most ")
        << kMaxValues
        << " values for each thread to compute. Use range() for long loops, or smaller blocks";
    return nullptr;
  }
}

} // namespace tilewright
