#include "tilewright/Analysis/Memory/Synchronization.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Blocks.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isImpureAssembly(Operation *op) {
  auto assembly = dyn_cast<tile::InlineAsmOp>(op);
  return assembly && !assembly.getPure();
}

/// Whether the text uses a name with `%` that it does not declare.
bool readsSpecialRegister(StringRef text) {
  SmallVector<StringRef> declared;
  for (StringRef statement : llvm::split(text, ';')) {
    for (StringRef rest : llvm::drop_begin(llvm::split(statement, '%'))) {
      StringRef name = rest.take_while([](char c) { return llvm::isAlpha(c) || c == '_'; });
      if (statement.contains(".reg"))
        declared.push_back(name);
      else if (!llvm::is_contained(declared, name))
        return true;
    }
  }
  return false;
}

/// A loop that draws these from a counter gets on by itself.
bool isTicket(Operation *op) {
  auto update = dyn_cast<tile::AtomicUpdateOp>(op);
  return update && update.getUpdate() == tile::Update::Add &&
         tile::integerOf(update.getValue()).value_or(0) > 0;
}

/// Whether the operation takes a lock that only its holder ever gives back. That one is running.
bool takesMutex(Operation *op, scf::WhileOp spin) {
  auto take = dyn_cast<tile::AtomicCasOp>(op);
  if (!take || !tile::isAllZero(take.getExpected()) ||
      !tile::integerOf(take.getValue()).value_or(0))
    return false;
  auto kernel = op->getParentOfType<func::FuncOp>();
  AliasAnalysis aliases(kernel);
  bool isGivenBack = false;
  bool isWrittenElsewhere = anyWithin(kernel, [&](Operation *other) {
    std::optional<GlobalAccess> access = GlobalAccess::of(other);
    if (other == op || !access || !access->writes ||
        !aliases.mayOverlap(access->pointer, take.getPointer()))
      return false;
    bool isByHolder = other->getBlock() == spin->getBlock() && spin->isBeforeInBlock(other);
    isGivenBack |= isByHolder && access->pointer == take.getPointer() && isa<tile::AtomicOp>(other);
    return !isByHolder;
  });
  return isGivenBack && !isWrittenElsewhere;
}

} // namespace

std::optional<tile::Order> orderOf(Operation *op) {
  auto atomic = dyn_cast<tile::AtomicOp>(op);
  return atomic ? std::optional(atomic.getOrder()) : std::nullopt;
}

bool polls(Operation *op) {
  auto load = dyn_cast<tile::LoadOp>(op);
  return (load && load.getIsVolatile()) || isImpureAssembly(op) || isa<tile::AtomicPollOp>(op) ||
         (isa<tile::AtomicOp>(op) && !op->use_empty());
}

bool hasOpaqueAssembly(func::FuncOp kernel) {
  return anyWithin(kernel, [](Operation *op) {
    auto assembly = dyn_cast<tile::InlineAsmOp>(op);
    return assembly && (!assembly.getPure() || readsSpecialRegister(assembly.getText()));
  });
}

bool needsOwnThreadBlock(func::FuncOp kernel) {
  return hasOpaqueAssembly(kernel) || anyWithin(kernel, [](Operation *op) {
           return isa<tile::AtomicOp, tile::GridWaitOp, tile::LaunchDependentsOp>(op) || polls(op);
         });
}

bool mustStayResident(func::FuncOp kernel, const Options &options) {
  return options.isCooperative || anyWithin(kernel, [](Operation *op) {
           auto assembly = dyn_cast<tile::InlineAsmOp>(op);
           if (!polls(op) || isTicket(op) || (assembly && !assembly.mayAccessMemory()))
             return false;
           auto spin = op->getParentOfType<scf::WhileOp>();
           return isa<tile::AtomicPollOp>(op) || (spin && !takesMutex(op, spin)) ||
                  (assembly && assembly.getText().contains("bra"));
         });
}

bool mayPublishStores(func::FuncOp kernel) {
  // People also write a barrier, and then an atomic or a store that orders nothing.
  return anyWithin(kernel, [](Operation *op) {
    return orderOf(op).value_or(tile::Order::Relaxed) != tile::Order::Relaxed ||
           isImpureAssembly(op) || isa<tile::BarrierOp>(op);
  });
}

} // namespace tilewright
