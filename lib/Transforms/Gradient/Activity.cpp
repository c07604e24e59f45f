#include "Activity.h"

#include "Marks.h"
#include "Partials.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Synchronization.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

/// Holds the reason.
constexpr llvm::StringLiteral kUnrepeatable = "tile.unrepeatable";
constexpr llvm::StringLiteral kConstant = "tile.held_constant";
/// On `select(true, value, known)`, which has the gradient of its first choice.
constexpr llvm::StringLiteral kKnown = "tile.known";

bool mayReadMemory(Operation *op) {
  auto assembly = dyn_cast<tile::InlineAsmOp>(op);
  return assembly && assembly.mayAccessMemory();
}

bool waitsForOthers(Operation *op) {
  return isa<tile::AtomicPollOp>(op) || (polls(op) && op->getParentOfType<scf::WhileOp>());
}

/// Null if the operation gives the same results whenever it runs.
const char *whyUnrepeatable(Operation *op, AliasAnalysis &aliases,
                            const llvm::SmallBitVector &overwritten) {
  if (auto assembly = dyn_cast<tile::InlineAsmOp>(op); assembly && !assembly.getPure())
    return "it needs this assembly's result again, and the assembly is not pure";
  if (mayReadMemory(op))
    return "it needs this assembly's result again, and the assembly may read any memory";
  if (isa<tile::AtomicOp>(op))
    return "it needs this atomic operation's result, which depends on the order in which programs "
           "ran";
  auto load = dyn_cast<tile::LoadOp>(op);
  if (!load)
    return nullptr;
  Roots roots = aliases.rootsOf(load.getPointer());
  if (roots.unknown)
    return "this address may be any tensor's. Pass the tensor as an argument";
  if (roots.arguments.anyCommon(overwritten))
    return "it needs what this load read, and that memory is overwritten. Write the result to a "
           "tensor of its own, or add to it with tl.atomic_add";
  return nullptr;
}

} // namespace

SmallVector<Value> smoothInputsOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (tile::holdsPointers(value) || tile::elementTypeOf(value).isInteger(1) ||
      (op && (isPiecewiseConstant(op) || isHeldConstant(op))))
    return {};
  if (knownValueOf(value))
    return {cast<arith::SelectOp>(op).getTrueValue()};
  if (auto load = dyn_cast_or_null<tile::LoadOp>(op))
    return {load.getOther()};
  if (auto gather = dyn_cast_or_null<tile::GatherOp>(op))
    return {gather.getSource()};
  SmallVector<Value> inputs = inputsOf(value);
  if (isa_and_nonnull<tile::CombiningOp, tile::MapOp>(op))
    visitUsedValuesDefinedAbove(op->getRegions(),
                                [&](OpOperand *use) { inputs.push_back(use->get()); });
  return inputs;
}

void holdConstant(Operation *op) { mark(op, kConstant); }

bool isHeldConstant(Operation *op) { return op->hasAttr(kConstant); }

void giveKnownValue(Value value, Value known) {
  LocatedBuilder builder(value.getLoc(), value.getDefiningOp()->getNextNode());
  Value always = splatLike(builder, boolean(builder, true), value);
  auto both = arith::SelectOp::create(builder, always, value, known);
  value.replaceAllUsesExcept(both, both);
  mark(both, kKnown);
}

Value knownValueOf(Value value) {
  auto both = value.getDefiningOp<arith::SelectOp>();
  return both && both->hasAttr(kKnown) ? both.getFalseValue() : Value();
}

void takeKnownValues(Kernel kernel) {
  kernel.walk([](arith::SelectOp both) {
    if (Value known = knownValueOf(both))
      both.replaceAllUsesWith(known);
  });
}

Activity::Activity(Kernel kernel, const GradientRequest &request)
    : request(request), aliases(kernel) {
  DenseMap<Value, SmallVector<Value>> dependents;
  llvm::SetVector<Value> varied;
  SmallVector<Value> written;
  kernel.walk([&](Operation *op) {
    auto values = llvm::to_vector_of<Value>(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(values, region.getArguments());
    for (Value value : values)
      for (Value input : smoothInputsOf(value))
        dependents[input].push_back(value);
    // What cannot be read again may be something that the kernel made from its inputs, or its bits.
    if (op->hasAttr(kUnrepeatable) && (GlobalAccess::of(op) || mayReadMemory(op)))
      varied.insert_range(values);
    if (auto load = dyn_cast<tile::LoadOp>(op);
        load && reachesShadow(load.getPointer(), {Shadow::Stored, Shadow::Summed, Shadow::Patched}))
      varied.insert(load);
    if (op->hasAttr(kProduct))
      varied.insert_range(values);
    if (writesOutput(op))
      llvm::append_range(written, op->getOperands());
  });
  for (size_t next = 0; next < varied.size(); ++next)
    varied.insert_range(dependents.lookup(varied[next]));
  while (!written.empty())
    if (Value value = written.pop_back_val(); varied.contains(value) && active.insert(value).second)
      written.append(smoothInputsOf(value));
}

bool Activity::reachesShadow(Value pointer, std::initializer_list<Shadow> kinds) {
  Roots roots = aliases.rootsOf(pointer);
  return llvm::any_of(roots.arguments.set_bits(), [&](unsigned root) {
    return llvm::is_contained(kinds, request.shadows[root]);
  });
}

bool Activity::writesOutput(Operation *op) {
  std::optional<GlobalAccess> access = GlobalAccess::of(op);
  return access && access->writes &&
         reachesShadow(access->pointer, {Shadow::Loaded, Shadow::Consumed});
}

bool Activity::matters(Operation *op) {
  return llvm::any_of(op->getResults(), [&](Value result) { return isActive(result); }) ||
         anyWithin(op, [&](Operation *inner) { return writesOutput(inner); });
}

void refuse(Operation *op, const Twine &reason) {
  op->emitError() << "the gradient cannot be derived: " << reason
                  << ". You can also write the backward yourself, and register it.";
}

void markUnrepeatable(Kernel kernel, const GradientRequest &request) {
  AliasAnalysis aliases(kernel);
  llvm::SmallBitVector overwritten(kernel.getNumArguments());
  for (auto [number, isOverwritten] : llvm::enumerate(request.overwritten))
    overwritten[number] = isOverwritten;
  kernel.walk([&](Operation *op) {
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    if (assembly && assembly.mayWriteMemory())
      refuse(op, "this assembly may write any tensor. Use tl.store");
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op); access && access->writes) {
      Roots roots = aliases.rootsOf(access->pointer);
      overwritten |= roots.arguments;
      if (roots.unknown)
        refuse(op, "this address may be any tensor's. Pass the tensor as an argument");
    }
  });
  bool mayOverwrite = llvm::is_contained(request.shadows, Shadow::Consumed);
  kernel.walk([&](Operation *op) {
    const char *reason = whyUnrepeatable(op, aliases, overwritten);
    if (!reason)
      return;
    op->setAttr(kUnrepeatable, StringAttr::get(op->getContext(), reason));
    if (mayOverwrite && waitsForOthers(op))
      refuse(op, "programs wait for each other here, and a store may overwrite another program's. "
                 "Start from zeros, and use only tl.atomic_add");
  });
}

bool refuseIfUnrepeatable(Operation *op) {
  auto reason = op->getAttrOfType<StringAttr>(kUnrepeatable);
  if (reason)
    refuse(op, reason.getValue());
  return static_cast<bool>(reason);
}

void replay(OpBuilder &builder, Operation &op, IRMapping &copies) {
  auto placeholderFor = [](OpBuilder &at, Operation *original) {
    auto made = UnrealizedConversionCastOp::create(at, original->getLoc(),
                                                   original->getResultTypes(), ValueRange());
    made->setAttr(kUnrepeatable, original->getAttr(kUnrepeatable));
    return made.getResults();
  };
  auto isOnlyEffect = [](Operation *each) {
    return each->getNumResults() == 0 && each->getNumRegions() == 0 &&
           !each->hasTrait<OpTrait::IsTerminator>();
  };
  if (isOnlyEffect(&op))
    return;
  if (op.hasAttr(kUnrepeatable))
    return copies.map(op.getResults(), placeholderFor(builder, &op));
  // A clone leaves out the block arguments that have a copy already.
  op.walk([&](Block *block) {
    for (Value argument : block->getArguments())
      copies.erase(argument);
  });
  builder.clone(op, copies)->walk([&](Operation *inner) {
    if (!isOnlyEffect(inner) && !inner->hasAttr(kUnrepeatable))
      return;
    OpBuilder beside(inner);
    if (inner->getNumResults() > 0)
      inner->replaceAllUsesWith(placeholderFor(beside, inner));
    inner->erase();
  });
}

} // namespace tilewright::gradient
