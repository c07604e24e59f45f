#include "tilewright/Analysis/Memory/Aliasing.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isImpureAssembly(Operation *op) {
  auto assembly = dyn_cast<tile::InlineAsmOp>(op);
  return assembly && !assembly.getPure();
}

/// Whether the operation may give a value that another program wrote.
bool polls(Operation *op) {
  auto load = dyn_cast<tile::LoadOp>(op);
  return (load && load.getIsVolatile()) || isImpureAssembly(op) || isa<tile::AtomicPollOp>(op) ||
         (isa<tile::AtomicOp>(op) && !op->use_empty());
}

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
    if (isa_and_nonnull<tile::CastPointerOp>(op))
      return true;
    // What is left of an address after these is only its alignment.
    if (!isa_and_nonnull<arith::AndIOp, arith::RemSIOp, arith::RemUIOp, arith::CmpIOp>(op) &&
        !(op && GlobalAccess::of(op)))
      reached.insert_range(inputsOf(reached[next]));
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

std::optional<tile::Order> orderOf(Operation *op) {
  auto atomic = dyn_cast<tile::AtomicOp>(op);
  return atomic ? std::optional(atomic.getOrder()) : std::nullopt;
}

bool needsOwnThreadBlock(func::FuncOp kernel) {
  return anyWithin(kernel, [](Operation *op) {
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    bool readsHardwareId = assembly && assembly.getText().contains('%');
    return isa<tile::AtomicOp>(op) || polls(op) || readsHardwareId;
  });
}

bool mustStayResident(func::FuncOp kernel, const Options &options) {
  return options.isCooperative || anyWithin(kernel, [](Operation *op) {
           auto assembly = dyn_cast<tile::InlineAsmOp>(op);
           if (assembly && !assembly.mayAccessMemory())
             return false;
           return polls(op) &&
                  (isa<tile::AtomicPollOp>(op) || op->getParentOfType<scf::WhileOp>() ||
                   (assembly && assembly.getText().contains("bra")));
         });
}

AliasAnalysis::AliasAnalysis(func::FuncOp kernel)
    : kernel(kernel), disjoint(kernel->hasAttr(tile::kDisjointArguments)),
      kernelPolls(anyWithin(kernel, polls)),
      takesAddresses(anyWithin(kernel, llvm::IsaPred<tile::CastPointerOp>)) {}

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
        (definition && (GlobalAccess::of(definition) || isa<tile::InlineAsmOp>(definition))))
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
