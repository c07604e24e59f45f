#include "Emitter.h"

#include "Async/Rings.h"
#include "Formulas.h"
#include "Operations.h"
#include "SourceLines.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Support/LaunchPlan.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tilewright::lowering {
namespace {

Values gridParameters(llvm::Function &function, const LaunchPlan &plan) {
  Values grid;
  for (auto [parameter, value] : llvm::zip_equal(plan.parameters, function.args()))
    if (parameter.kind == Parameter::Kind::Grid)
      grid.push_back(&value);
  return grid;
}

void emit(Emitter &emitter, tile::MmaOp op) {
  switch (op.getUnit()) {
  case tile::Unit::Fma:
    return emitFmaDot(emitter, op);
  case tile::Unit::Warp:
    return emitWarpMma(emitter, op);
  case tile::Unit::Warpgroup:
    return emitWarpgroupMma(emitter, op);
  }
}

/// Older GPUs run one kernel after another, which is all that these ask for.
void controlGrids(Emitter &emitter, llvm::StringRef action) {
  if (emitter.options.gpu.has(Feature::DependentLaunch))
    emitPtx(emitter.builder, "griddepcontrol." + action + ";");
}

} // namespace

Emitter::Emitter(mlir::func::FuncOp kernel, const Options &options, const LaunchPlan &plan,
                 llvm::Function &function, Builder &builder)
    : builder(builder), options(options), plan(plan),
      threads(builder, tile::Schedule::of(kernel), gridParameters(function, plan)), kernel(kernel),
      function(function), aliasAnalysis(std::make_unique<AliasAnalysis>(kernel)),
      strideAnalysis(std::make_unique<StrideAnalysis>(kernel)),
      formulaEvaluator(std::make_unique<Formulas>(*this)),
      ringStates(std::make_unique<Rings>(*this)),
      sourceLines(std::make_unique<SourceLines>(function, kernel.getLoc(), options.checked)) {
  builder.SetCurrentDebugLocation(sourceLines->lineOf(kernel.getLoc()));
}

Emitter::~Emitter() = default;

void Emitter::attributeTo(mlir::Operation *op) {
  builder.SetCurrentDebugLocation(sourceLines->lineOf(op->getLoc()));
}

bool Emitter::isReadOnly(mlir::Value pointer) const {
  return !plan.awaitsPredecessor && !aliasAnalysis->mayChangeIn(kernel, pointer);
}

llvm::Value *Emitter::parameter(Parameter::Kind kind, unsigned index) const {
  return function.getArg(llvm::find(plan.parameters, Parameter{kind, index}) -
                         plan.parameters.begin());
}

Values Emitter::registers(mlir::Value value) {
  if (!formulaOf(value))
    return definitions.lookup(value);
  Values all;
  for (unsigned reg : llvm::seq(tile::layoutOf(value).numRegisters()))
    all.push_back(get(value, reg));
  return all;
}

llvm::Value *Emitter::get(mlir::Value value, unsigned reg) {
  mlir::Value formula = formulaOf(value);
  if (!formula)
    return definitions.find(value)->second[reg];
  const Layout &held = tile::layoutOf(value);
  return formulas().at(formula, {threads.thread(), held.threads(), held.registers()(reg)});
}

void Emitter::define(mlir::Value value, Values registers) {
  definitions[value] = std::move(registers);
}

Layout Emitter::layout(mlir::Value value) const {
  return tile::isBlock(value) ? tile::layoutOf(value) : Layout::coalesced({}, 1, threads.team());
}

llvm::Value *Emitter::threadIndex(const Layout &layout) {
  return applyMap(builder, layout.threads(), threads.thread());
}

llvm::Value *Emitter::isOwner(const Layout &layout) {
  uint32_t copies = layout.threads().ignoredBits();
  return copies ? builder.CreateIsNull(builder.CreateAnd(threads.thread(), copies))
                : builder.getTrue();
}

llvm::Value *Emitter::sharedMemory(mlir::Operation *op) {
  return addBytes(builder, threads.sharedBase(),
                  op->getAttrOfType<mlir::IntegerAttr>(tile::kSharedOffset).getInt());
}

void Emitter::countValues(uint64_t count) {
  countedValues += count;
  if (countedValues > kMaxValues)
    throw TooManyValues();
}

void Emitter::fail(mlir::Operation *op, const llvm::Twine &message) {
  op->emitError(message);
  hasFailed = true;
}

Values Emitter::emitBlock(mlir::Block &block, ValuesRef arguments) {
  if (isa<tile::CombiningOp, tile::MapOp>(block.getParentOp()))
    block.walk([&](mlir::Operation *op) { countValues(op->getNumResults()); });
  Formulas::Scope scope(formulas());
  defineAll(block.getArguments(), arguments);
  llvm::DebugLoc outerLine = builder.getCurrentDebugLocation();
  for (mlir::Operation &op : block.without_terminator()) {
    attributeTo(&op);
    emitOperation(&op);
  }
  builder.SetCurrentDebugLocation(outerLine);
  return registersOfAll(block.getTerminator()->getOperands());
}

Values Emitter::registersOfAll(mlir::ValueRange values) {
  Values all;
  for (mlir::Value value : values)
    all.append(registers(value));
  return all;
}

void Emitter::defineAll(mlir::ValueRange values, ValuesRef registers) {
  for (mlir::Value value : values) {
    unsigned count = tile::isBlock(value) ? tile::layoutOf(value).numRegisters() : 1;
    define(value, Values(registers.take_front(count)));
    registers = registers.drop_front(count);
  }
}

void Emitter::emitOperation(mlir::Operation *op) {
  if (op->getNumResults() == 1) {
    mlir::Value result = op->getResult(0);
    if (tile::isBlock(result) && (!tile::hasLayout(result) || formulaOf(result)))
      return;
  }
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
    return emitRearrangement(*this, op, *sourceIndex);

  using namespace tile;
  llvm::TypeSwitch<mlir::Operation *>(op)
      .Case<mlir::arith::ConstantOp, mlir::scf::ForOp, mlir::scf::IfOp, mlir::scf::WhileOp,
            AssertOp, AtomicCasOp, AtomicUpdateOp, WaitCopiesOp, CommitOp, ConvertOp, GatherOp,
            HistogramOp, InlineAsmOp, JoinOp, LoadOp, MapOp, MmaOp, PrefetchOp, PrintOp, PutBoxOp,
            PutOp, ReduceOp, ResizeMapOp, ScanOp, SpecializeOp, SplitOp, ToSharedOp, StoreBoxOp,
            StoreOp, FromSharedOp, WaitDotsOp, PutScalarsOp, GetScalarsOp, SegmentOp, HandOffOp,
            TakeOverOp>([&](auto typed) { emit(*this, typed); })
      .Case<CacheRowOp, AwaitRowOp, LoadCachedOp>([&](auto typed) { emit(*this, typed); })
      .Case<CallHostOp, PrintfOp, WaitStoresOp>([&](auto typed) { emit(*this, typed); })
      .Case<AtomicLoadOp, AtomicPollOp, AtomicStoreOp>([&](auto typed) { emit(*this, typed); })
      .Case([&](ProgramIdOp id) { define(id, {threads.programId(id.getAxis())}); })
      .Case([&](NumProgramsOp size) { define(size, {threads.numPrograms(size.getAxis())}); })
      .Case([&](BarrierOp) { threads.barrier(); })
      .Case([&](GridWaitOp) { controlGrids(*this, "wait"); })
      .Case([&](LaunchDependentsOp) { controlGrids(*this, "launch_dependents"); })
      .Case([&](GuessOp guess) { define(guess, registers(guess.getSource())); })
      .Case([&](ViewOp view) { define(view, registers(view.getSource())); })
      .Case([&](RingOp ring) { rings().create(ring); })
      .Case([&](GetOp get) { define(get, {rings().get(get)}); })
      .Case([&](ReleaseOp end) { rings().release(end.getRing(), get(end.getCondition())); })
      .Default([&](mlir::Operation *) {
        if (!isElementwise(op))
          throw std::logic_error("no lowering for " + op->getName().getStringRef().str());
        emitElementwise(*this, op);
      });
}

} // namespace tilewright::lowering
