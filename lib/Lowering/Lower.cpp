// The kernel's entry: its parameters, its limits, and the launch that goes with them.

#include "tilewright/Lowering/Lower.h"

#include "Formulas.h"
#include "Operations.h"
#include "tilewright/Analysis/Affine.h"
#include "tilewright/Analysis/Aliasing.h"

#include "llvm/IR/Module.h"

namespace tilewright {
namespace {

using namespace lowering;

constexpr unsigned kTensorMapBytes = 128;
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

/// Left to itself, the assembler saves registers by making a loop's loads wait for each other,
/// which takes a matrix-vector product on an H100 from 1.01 of a copy's speed to 0.89. A loop whose
/// threads wait for each other anyway gains more from further thread blocks.
bool wantsRegistersForLoads(mlir::func::FuncOp kernel) {
  constexpr unsigned kManyBytes = 4 * kVectorBytes;
  bool hasManyLoads = false;
  bool waits = false;
  kernel.walk([&](mlir::scf::ForOp loop) {
    unsigned bytes = 0;
    for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
      if (tile::isBlock(load))
        bytes += tile::layoutOf(load).numRegisters() * tile::elementBytesOf(load.getResult());
    hasManyLoads |= bytes >= kManyBytes;
    waits |= llvm::any_of(*loop.getBody(), [](mlir::Operation &op) {
      return op.hasAttr(tile::kSharedOffset) || isa<tile::MmaOp>(op);
    });
  });
  return hasManyLoads && !waits;
}

/// A kernel that waits for its predecessor by itself takes a fifth less of the driver's time to
/// launch. Its loads cannot be non-coherent, since the assembler may move those above the wait. So
/// this is for kernels whose loads come first, and have no store or barrier to be moved across.
bool shouldAwaitPredecessor(mlir::func::FuncOp kernel, const Gpu &gpu) {
  if (!gpu.hasClusters() || needsOwnThreadBlock(kernel))
    return false;
  // A batch's short rows need the freedom: 49 columns fall from 0.84 of a copy's speed to 0.61.
  if (tile::Mapping::of(kernel).programsPerBlock > 1)
    return false;
  bool isAtStart = true;
  mlir::WalkResult result = kernel.walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation *op) {
    if (isa<tile::InlineAsmOp>(op) || (isa<tile::LoadOp>(op) && !isAtStart))
      return mlir::WalkResult::interrupt();
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if ((access && access->writes) || op->hasAttr(tile::kSharedOffset) ||
        isa<mlir::LoopLikeOpInterface, tile::BarrierOp>(op))
      isAtStart = false;
    return mlir::WalkResult::advance();
  });
  return !result.wasInterrupted();
}

void planLaunch(const tile::Mapping &mapping, LaunchPlan &plan) {
  using enum Expression::Op;
  plan.threads = mapping.threadsPerBlock();
  plan.sharedBytes = mapping.sharedBytes;
  plan.clusterSize = mapping.isPaired ? 2 : mapping.team.blocks;
  plan.passesGrid = Threads::needsGrid(mapping);
  auto &[x, y, z] = plan.blocks = {{{{{Grid, 0}}}, {{{Grid, 1}}}, {{{Grid, 2}}}}};

  if (mapping.isPersistent) {
    Expression programs = combine(Multiply, combine(Multiply, x, y), z);
    plan.conditions.push_back({programs, 0, INT32_MAX});
    Expression cluster = constantExpression(plan.clusterSize);
    Expression wanted = combine(Add, programs, constantExpression(plan.clusterSize - 1));
    Expression room =
        combine(Multiply, {{{Multiprocessors}}}, constantExpression(mapping.residentBlocks));
    x = combine(Multiply, combine(Divide, combine(Minimum, wanted, room), cluster), cluster);
    y = z = constantExpression(1);
    if (mapping.isRelayed)
      plan.wantsWorkspace =
          combine(Minimum, plan.wantsWorkspace,
                  combine(Add, programs, combine(Multiply, room, constantExpression(-1))));
  } else if (mapping.programsPerBlock > 1) {
    x = combine(Divide, combine(Add, x, constantExpression(mapping.programsPerBlock - 1)),
                constantExpression(mapping.programsPerBlock));
  } else if (mapping.team.blocks > 1) {
    x = combine(Multiply, x, constantExpression(mapping.team.blocks));
  } else if (mapping.swapsAxes) {
    constexpr int64_t kMaxBlocksAlongY = 65535;
    plan.conditions.push_back({combine(Maximum, x, y), 0, kMaxBlocksAlongY});
    std::swap(x, y);
  }
}

/// The kernel's name, unless PTX or the libraries that a kernel calls have taken it.
std::string entryName(llvm::StringRef name) {
  static constexpr llvm::StringLiteral kTaken[] = {
      "_", "A7", "WARP_SZ", "function_name", "inlined_at", "mailboxes", "vprintf"};
  bool isTaken = name.starts_with("__") || llvm::is_contained(kTaken, name);
  return (isTaken ? "kernel_" : "") + name.str();
}

/// Parameters of less than 32 bits are passed as integers.
llvm::Type *parameterType(Builder &builder, mlir::Type type) {
  unsigned bytes = tile::elementBytesOf(type);
  return bytes < 4 ? builder.getIntNTy(8 * bytes) : lowerType(builder, type);
}

llvm::Function *declareEntry(mlir::func::FuncOp kernel, const LaunchPlan &plan, Builder &builder,
                             llvm::Module &module) {
  llvm::SmallVector<llvm::Type *> parameters;
  for (mlir::Type type : kernel.getArgumentTypes())
    parameters.push_back(parameterType(builder, type));
  parameters.append(plan.passesGrid ? 3 : 0, builder.getInt32Ty());
  parameters.append(plan.passesWorkspace(), builder.getPtrTy(kGlobalSpace));
  parameters.append(plan.tensorMaps.size(), builder.getPtrTy());
  auto *function =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), parameters, false),
                             llvm::Function::ExternalLinkage, entryName(kernel.getName()), module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();
  function->setConvergent();
  for (llvm::Argument &map :
       llvm::drop_begin(function->args(), parameters.size() - plan.tensorMaps.size()))
    map.addAttrs(llvm::AttrBuilder(builder.getContext())
                     .addByValAttr(llvm::ArrayType::get(builder.getInt8Ty(), kTensorMapBytes))
                     .addAlignmentAttr(kTensorMapAlignment)
                     .addAttribute("nvvm.grid_constant"));
  return function;
}

llvm::Function *emitKernel(mlir::func::FuncOp kernel, const Options &options, LaunchPlan &plan,
                           llvm::Module &module) {
  if (valuesPerThread(kernel) > kMaxValues)
    throw TooManyValues();
  tile::Mapping mapping = tile::Mapping::of(kernel);
  planLaunch(mapping, plan);
  plan.awaitsPredecessor = shouldAwaitPredecessor(kernel, options.gpu);
  Builder builder(module.getContext());
  llvm::Function *function = declareEntry(kernel, plan, builder, module);
  function->addFnAttr("nvvm.reqntid", std::to_string(plan.threads));
  if (unsigned registers = mapping.hasProducer ? mapping.registersAtEntry() : options.maxRegisters)
    function->addFnAttr("nvvm.maxnreg", std::to_string(registers));
  else if (mapping.residentBlocks > 1 || wantsRegistersForLoads(kernel))
    function->addFnAttr("nvvm.minctasm", std::to_string(mapping.residentBlocks));

  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  if (plan.awaitsPredecessor)
    emitPtx(builder, "griddepcontrol.wait;");
  Emitter emitter(kernel, options, plan, *function, builder);
  Values arguments;
  for (auto [type, parameter] : llvm::zip(kernel.getArgumentTypes(), function->args()))
    arguments.push_back(builder.CreateTruncOrBitCast(&parameter, lowerType(builder, type)));
  auto emitBody = [&] { emitter.emitBlock(kernel.front(), arguments); };
  // Each side of a `specialize` goes through the programs by itself.
  if (mapping.hasProducer)
    emitBody();
  else
    emitter.threads.forEachProgram(emitBody);
  builder.CreateRetVoid();
  return emitter.failed() ? nullptr : function;
}

} // namespace

llvm::Function *lowerKernel(mlir::func::FuncOp kernel, const Options &options, LaunchPlan &plan,
                            llvm::Module &module) {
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
