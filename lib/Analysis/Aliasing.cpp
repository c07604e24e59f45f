#include "tilewright/Analysis/Aliasing.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Mapping.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isAtomic(Operation *op) { return isa<tile::AtomicUpdateOp, tile::AtomicCasOp>(op); }

/// Whether the kernel ever learns of a value that another program wrote.
bool polls(func::FuncOp kernel) {
  return anyWithin(kernel, [](Operation *op) {
    return isAtomic(op) ? !op->use_empty() : observesOtherPrograms(op);
  });
}

} // namespace

std::optional<GlobalAccess> GlobalAccess::of(Operation *op) {
  return TypeSwitch<Operation *, std::optional<GlobalAccess>>(op)
      .Case<tile::LoadOp, tile::PutOp, tile::PutBoxOp>(
          [](auto load) { return GlobalAccess{load.getPointer(), load.getMask(), true, false}; })
      .Case<tile::StoreOp, tile::StoreBoxOp>(
          [](auto store) { return GlobalAccess{store.getPointer(), store.getMask(), false, true}; })
      .Case([](tile::AtomicUpdateOp update) {
        return GlobalAccess{update.getPointer(), update.getMask(), true, true};
      })
      .Case([](tile::AtomicCasOp swap) { return GlobalAccess{swap.getPointer(), {}, true, true}; })
      .Default(std::nullopt);
}

bool observesOtherPrograms(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case([](tile::LoadOp load) { return load.getIsVolatile(); })
      .Case([](tile::InlineAsmOp assembly) { return !assembly.getPure(); })
      .Case<tile::AtomicUpdateOp, tile::AtomicCasOp>([](auto atomic) {
        bool acquires =
            atomic.getOrder() == tile::Order::Acquire || atomic.getOrder() == tile::Order::Acq_Rel;
        return acquires && polls(atomic->template getParentOfType<func::FuncOp>());
      })
      .Default(false);
}

bool needsOwnThreadBlock(func::FuncOp kernel) {
  return anyWithin(kernel, [](Operation *op) {
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    bool readsHardwareId = assembly && assembly.getText().contains('%');
    return isAtomic(op) || observesOtherPrograms(op) || readsHardwareId;
  });
}

AliasAnalysis::AliasAnalysis(func::FuncOp kernel)
    : kernel(kernel), disjoint(kernel->hasAttr(tile::kDisjointArguments)) {}

Roots AliasAnalysis::rootsOf(Value pointer) {
  if (auto found = roots.find(pointer); found != roots.end())
    return found->second;
  Roots result{llvm::SmallBitVector(kernel.getNumArguments())};
  llvm::SetVector<Value> reached;
  reached.insert(pointer);
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    if (auto argument = dyn_cast<BlockArgument>(value);
        argument && argument.getOwner() == &kernel.front()) {
      result.arguments.set(argument.getArgNumber());
      continue;
    }
    auto inputs = llvm::filter_to_vector(inputsOf(value), tile::holdsPointers);
    Operation *definition = value.getDefiningOp();
    if (inputs.empty() || (definition && GlobalAccess::of(definition)))
      result.unknown = true;
    else
      reached.insert_range(inputs);
  }
  return roots[pointer] = result;
}

bool AliasAnalysis::mayOverlap(const Roots &a, const Roots &b) const {
  return !disjoint || a.unknown || b.unknown || a.arguments.anyCommon(b.arguments);
}

bool AliasAnalysis::mayOverlap(Value a, Value b) { return mayOverlap(rootsOf(a), rootsOf(b)); }

bool AliasAnalysis::mayChangeIn(Operation *scope, Value pointer) {
  if (!changed.contains(scope)) {
    Roots written{llvm::SmallBitVector(kernel.getNumArguments())};
    scope->walk([&](Operation *op) {
      written.unknown |= observesOtherPrograms(op);
      if (std::optional<GlobalAccess> access = GlobalAccess::of(op); access && access->writes) {
        Roots target = rootsOf(access->pointer);
        written.arguments |= target.arguments;
        written.unknown |= target.unknown;
      }
    });
    changed[scope] = written;
  }
  const Roots &written = changed[scope];
  return (written.unknown || written.arguments.any()) && mayOverlap(written, rootsOf(pointer));
}

} // namespace tilewright
