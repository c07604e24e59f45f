#include "tilewright/Analysis/Memory/Aliasing.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

bool acquires(Operation *op) {
  std::optional<tile::Order> order = orderOf(op);
  return order == tile::Order::Acquire || order == tile::Order::Acq_Rel;
}

/// Whether an integer may be the distance from one tensor to another.
bool isMadeFromAddress(Value offset) {
  llvm::SetVector<Value> reached;
  reached.insert(offset);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    // A scalar from the other side of a `specialize` may be made from anything.
    if (isa_and_nonnull<tile::CastPointerOp, tile::GetScalarsOp>(op))
      return true;
    // What is left of an address after these is only its alignment.
    if (!isa_and_nonnull<arith::AndIOp, arith::RemSIOp, arith::RemUIOp, arith::CmpIOp>(op) &&
        !(op && GlobalAccess::of(op)))
      reached.insert_range(inputsOf(reached[next]));
  }
  return false;
}

/// Whether `passes` holds for any operation of which some part may run before `point` does.
bool anyBefore(Operation *point, function_ref<bool(Operation *)> passes) {
  for (Operation *op = point; !isa<func::FuncOp>(op); op = op->getParentOp()) {
    if (op != point && isa<LoopLikeOpInterface>(op) && passes(op))
      return true;
    for (Operation *earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode())
      if (!isPure(earlier) && passes(earlier))
        return true;
  }
  return false;
}

} // namespace

std::optional<GlobalAccess> GlobalAccess::of(Operation *op) {
  auto access = dyn_cast<tile::GlobalAccessOp>(op);
  if (!access)
    return std::nullopt;
  return GlobalAccess{access.getPointer(), access.getMask(), access.readsGlobal(),
                      access.writesGlobal()};
}

AliasAnalysis::AliasAnalysis(func::FuncOp kernel)
    : kernel(kernel), entangled(kernel.getNumArguments()), kernelPolls(anyWithin(kernel, polls)),
      takesAddresses(anyWithin(kernel, llvm::IsaPred<tile::CastPointerOp>)) {
  if (!kernel->hasAttr(tile::kDisjointArguments))
    for (unsigned number : llvm::seq(kernel.getNumArguments()))
      entangled[number] = !kernel.getArgAttr(number, tile::kArgumentApart);
}

bool AliasAnalysis::observesOtherPrograms(Operation *op) const {
  return isa<tile::AtomicOp>(op) ? acquires(op) && kernelPolls : polls(op);
}

Roots AliasAnalysis::rootsOf(Value pointer) {
  if (auto found = roots.find(pointer); found != roots.end())
    return found->second;
  Roots result{llvm::SmallBitVector(kernel.getNumArguments())};
  llvm::SetVector<Value> reached;
  reached.insert(pointer);
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    if (auto found = roots.find(value); found != roots.end()) {
      result.arguments |= found->second.arguments;
      result.unknown |= found->second.unknown;
      continue;
    }
    if (auto argument = dyn_cast<BlockArgument>(value);
        argument && argument.getOwner() == &kernel.front()) {
      result.arguments.set(argument.getArgNumber());
      continue;
    }
    auto inputs = llvm::filter_to_vector(inputsOf(value), tile::holdsPointers);
    Operation *definition = value.getDefiningOp();
    if (auto sum = dyn_cast_or_null<tile::AddPointerOp>(definition); sum && takesAddresses)
      result.unknown |= isMadeFromAddress(sum.getOffset());
    if (inputs.empty() ||
        (definition && (GlobalAccess::of(definition) ||
                        isa<tile::InlineAsmOp, tile::LookupOp, tile::GetScalarsOp>(definition))))
      result.unknown = true;
    else
      reached.insert_range(inputs);
  }
  return roots[pointer] = result;
}

bool AliasAnalysis::mayOverlap(const Roots &a, const Roots &b) const {
  return a.unknown || b.unknown || a.arguments.anyCommon(b.arguments) ||
         (a.arguments.anyCommon(entangled) && b.arguments.anyCommon(entangled));
}

bool AliasAnalysis::mayOverlap(Value a, Value b) { return mayOverlap(rootsOf(a), rootsOf(b)); }

const AliasAnalysis::Changes &AliasAnalysis::changesIn(Operation *scope) {
  auto [entry, isNew] = changes.try_emplace(scope);
  Changes &found = entry->second;
  if (!isNew)
    return found;
  found.written.arguments.resize(kernel.getNumArguments());
  scope->walk([&](Operation *op) {
    found.observesOthers |= observesOtherPrograms(op);
    found.waitsForGrid |= isa<tile::GridWaitOp>(op);
    if (auto assembly = dyn_cast<tile::InlineAsmOp>(op))
      found.written.unknown |= !assembly.getPure() && assembly.mayWriteMemory();
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op); access && access->writes) {
      Roots target = rootsOf(access->pointer);
      found.written.arguments |= target.arguments;
      found.written.unknown |= target.unknown;
    }
  });
  return found;
}

bool AliasAnalysis::isOnlyAddedTo(Value pointer) {
  Type type = tile::elementTypeOf(pointer);
  auto [entry, isNew] = besideAdditions.try_emplace(type);
  Roots &touched = entry->second;
  if (isNew) {
    touched = {llvm::SmallBitVector(kernel.getNumArguments()), changesIn(kernel).written.unknown};
    kernel.walk([&](Operation *op) {
      std::optional<GlobalAccess> access = GlobalAccess::of(op);
      auto update = dyn_cast<tile::AtomicUpdateOp>(op);
      if (!access || (update && update.getUpdate() == tile::Update::Add &&
                      tile::elementTypeOf(access->pointer) == type))
        return;
      Roots target = rootsOf(access->pointer);
      touched.arguments |= target.arguments;
      touched.unknown |= target.unknown;
    });
  }
  return !mayOverlap(touched, rootsOf(pointer));
}

bool AliasAnalysis::mayWriteIn(Operation *scope, Value pointer) {
  const Roots &written = changesIn(scope).written;
  return (written.unknown || written.arguments.any()) && mayOverlap(written, rootsOf(pointer));
}

bool AliasAnalysis::mayChangeIn(Operation *scope, Value pointer) {
  const Changes &found = changesIn(scope);
  return found.observesOthers || found.waitsForGrid || mayWriteIn(scope, pointer);
}

bool AliasAnalysis::mayWriteBefore(Operation *point, Value pointer) {
  return anyBefore(point, [&](Operation *op) { return mayWriteIn(op, pointer); });
}

bool AliasAnalysis::mayChangeBefore(Operation *point, Value pointer) {
  return anyBefore(point, [&](Operation *op) {
    return changesIn(op).observesOthers || mayWriteIn(op, pointer);
  });
}

} // namespace tilewright
