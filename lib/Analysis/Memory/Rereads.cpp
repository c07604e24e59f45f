#include "tilewright/Analysis/Memory/Rereads.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

using Pairs = llvm::DenseSet<std::pair<Value, Value>>;

/// Whether they are worked out in the same way. `equal` has those that are known to be.
bool isSame(Value a, Value b, Pairs &equal) {
  if (a == b || equal.contains({a, b}))
    return true;
  Operation *first = a.getDefiningOp();
  Operation *second = b.getDefiningOp();
  auto compare = [&](Value x, Value y) { return success(isSame(x, y, equal)); };
  return first && second && first->getNumResults() == 1 && first->getNumRegions() == 0 &&
         isMemoryEffectFree(first) &&
         OperationEquivalence::isEquivalentTo(first, second, compare, nullptr,
                                              OperationEquivalence::IgnoreLocations) &&
         equal.insert({a, b}).second;
}

/// Whether each iteration's gradients can be worked out alone, and with no memory of their own.
bool onlySums(scf::ForOp loop) {
  auto isSum = [&](BlockArgument carried) {
    Value next = loop.getTiedLoopYieldedValue(carried)->get();
    return carried.hasOneUse() && next.hasOneUse() &&
           *carried.user_begin() == next.getDefiningOp() &&
           isa<arith::AddFOp, arith::AddIOp>(next.getDefiningOp());
  };
  return llvm::all_of(loop.getRegionIterArgs(), isSum) && !anyWithin(loop, [&](Operation *op) {
           return op != loop && isa<LoopLikeOpInterface, tile::GatherOp, tile::ScanOp>(op);
         });
}

bool repeats(tile::LoadOp first, tile::LoadOp later) {
  Pairs equal;
  auto areSame = [&](ValueRange a, ValueRange b) {
    return llvm::equal(a, b, [&](Value x, Value y) { return isSame(x, y, equal); });
  };
  if (first->getBlock() != later->getBlock()) {
    auto a = dyn_cast<scf::ForOp>(first->getParentOp());
    auto b = dyn_cast<scf::ForOp>(later->getParentOp());
    if (!a || !b || a->getBlock() != b->getBlock() || !onlySums(b) ||
        !areSame({a.getLowerBound(), a.getUpperBound(), a.getStep()},
                 {b.getLowerBound(), b.getUpperBound(), b.getStep()}))
      return false;
    equal.insert({a.getInductionVar(), b.getInductionVar()});
  }
  return areSame({first.getPointer(), first.getMask()}, {later.getPointer(), later.getMask()});
}

/// What is in any other operation's regions gets copied before it is differentiated.
bool isInPlainControl(Operation *op) {
  Operation *parent = op->getParentOp();
  return isa<func::FuncOp>(parent) ||
         (isa<scf::ForOp, scf::IfOp>(parent) && isInPlainControl(parent));
}

bool isPick(func::FuncOp kernel, tile::LoadOp load) {
  return !tile::isBlock(load) && !loopAround(load) &&
         llvm::any_of(Slice(kernel).add(load.getPointer()).operations(),
                      llvm::IsaPred<tile::LoadOp>);
}

} // namespace

std::optional<Rereads> Rereads::of(func::FuncOp kernel, unsigned argument) {
  AliasAnalysis aliases(kernel);
  Rereads found{argument};
  auto isOther = [&](Operation *op) {
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    Roots roots = access ? aliases.rootsOf(access->pointer) : Roots();
    if (!access || !roots.arguments[argument])
      return false;
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!load || roots.unknown || roots.arguments.count() > 1 || !isInPlainControl(load) ||
        tile::elementTypeOf(load.getPointer()) != kernel.getArgument(argument).getType())
      return true;
    if (isPick(kernel, load))
      return static_cast<bool>(std::exchange(found.pick, load));
    found.passes.push_back(load);
    return !tile::isBlock(load) || !repeats(found.passes.front(), load);
  };
  if (anyWithin(kernel, isOther) || found.passes.size() < (found.pick ? 1U : 2U))
    return std::nullopt;
  return found;
}

} // namespace tilewright
