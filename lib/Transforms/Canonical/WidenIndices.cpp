// Where a tensor spans 2^31 elements or more, computes index chains in 64 bits.
//
//     at = pid * 1024 + arange(1024)          at = int64(pid) * 1024 + int64(arange(1024))
//     x = load(p + at, at < n)          ->    x = load(p + at, at < int64(n))
//     h = at * 1664525                        h = int32(at) * 1664525
//
// So is the arithmetic that only bounds or places an index: behind a clamp, a quotient, a loop's
// bounds, or a comparison of positions that decides a mask or a branch. Other arithmetic gets the
// low half and wraps as before, and so does a hash, wherever it leads.
// Equal operations must have been merged, so that a mask shares its values with its address.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

using Values = llvm::SetVector<Value>;

bool isNarrow(Value value) { return tile::elementTypeOf(value).isInteger(32); }

/// Whether the result fits wherever the operands do, so that nobody can rely on its wrapping.
bool cannotWrap(Operation *op) {
  return keepsValues(op) ||
         isa<arith::DivSIOp, arith::RemSIOp, arith::MinSIOp, arith::MaxSIOp, arith::SelectOp>(op);
}

bool isSignedComparison(Operation *op) {
  using enum arith::CmpIPredicate;
  auto compare = dyn_cast<arith::CmpIOp>(op);
  return compare && !llvm::is_contained({ult, ule, ugt, uge}, compare.getPredicate());
}

/// A product by a constant that is no plausible size: multipliers of hashes are large and odd.
bool isHashing(Operation *op) {
  constexpr uint64_t kLeastMultiplier = 1 << 16;
  return isa<arith::MulIOp>(op) && llvm::any_of(op->getOperands(), [](Value factor) {
           uint64_t size = llvm::AbsoluteValue(tile::integerOf(factor).value_or(0));
           return size && size >> std::countr_zero(size) >= kLeastMultiplier;
         });
}

/// Whether the operation scales its operand up only to scale it down again, which cuts off its top.
bool isCutting(Operation *op) {
  auto undoes = [&](Operation *user) {
    return isa<arith::ShLIOp>(op)
               ? isa<arith::ShRSIOp>(user)
               : isa<arith::DivSIOp>(user) && user->getOperand(1) == op->getOperand(1) &&
                     tile::constantOf(op->getOperand(1));
  };
  return isa<arith::ShLIOp, arith::MulIOp>(op) && llvm::any_of(op->getUsers(), undoes);
}

/// The operands that must be right in all their bits for `value` to be.
SmallVector<Value> arithmeticBehind(Value value) {
  Operation *op = value.getDefiningOp();
  if (scf::ForOp loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar())
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()};
  if (!mayBeIndex(value))
    return {};
  if (!op || isa<scf::SCFDialect>(op->getDialect()))
    return inputsOf(value);
  bool roundsDown = isa<arith::AndIOp>(op) && tile::integerOf(op->getOperand(1)).value_or(0) < 0;
  if (roundsDown || isa<arith::DivSIOp, arith::ShRSIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return op->getOperands();
  return llvm::to_vector(linksOf(op));
}

/// All that the kernel computes from `seeds` by arithmetic, and the seeds themselves.
Values spreadForward(Kernel kernel, function_ref<bool(Value)> isSeed) {
  DenseMap<Value, SmallVector<Value>> users;
  Values reached;
  auto visit = [&](Value value) {
    for (Value input : arithmeticBehind(value))
      users[input].push_back(value);
    if (isSeed(value))
      reached.insert(value);
  };
  kernel.walk([&](Block *block) {
    llvm::for_each(block->getArguments(), visit);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), visit);
  });
  for (size_t next = 0; next < reached.size(); ++next)
    reached.insert_range(users.lookup(reached[next]));
  return reached;
}

/// The signed comparisons behind masks and the conditions of branches, loops and selections of
/// indices.
SmallVector<Operation *> guardsOf(Kernel kernel, const Values &chains) {
  Values conditions;
  kernel.walk([&](Operation *op) {
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op); access && access->mask)
      conditions.insert(access->mask);
    else if (isa<scf::IfOp, scf::ConditionOp>(op) ||
             (isa<arith::SelectOp>(op) && chains.contains(op->getResult(0))))
      conditions.insert(op->getOperand(0));
  });
  SmallVector<Operation *> guards;
  for (size_t next = 0; next < conditions.size(); ++next) {
    Operation *op = conditions[next].getDefiningOp();
    if (op && isSignedComparison(op))
      guards.push_back(op);
    for (Value input : inputsOf(conditions[next]))
      if (tile::elementTypeOf(input).isInteger(1))
        conditions.insert(input);
  }
  return guards;
}

Values chooseValues(Kernel kernel) {
  Values chains = indexChainsOf(kernel);
  // What is only clamped on its way to an address is an index, whatever its factors.
  auto extendChains = [&](function_ref<bool(Value)> isLink) {
    for (size_t next = 0; next < chains.size(); ++next)
      chains.insert_range(llvm::make_filter_range(arithmeticBehind(chains[next]), isLink));
  };
  extendChains([](Value input) {
    Operation *op = input.getDefiningOp();
    return op && mayBeIndex(input) &&
           (isa<arith::MinSIOp, arith::MaxSIOp>(op) || !linksOf(op).empty());
  });
  Values hashes = spreadForward(kernel, [&](Value value) {
    Operation *op = value.getDefiningOp();
    return op && (isHashing(op) || isCutting(op)) && !chains.contains(value) && isNarrow(value);
  });
  extendChains(
      [&](Value input) { return !hashes.contains(input) && !arithmeticBehind(input).empty(); });

  Values positions = spreadForward(kernel, [&](Value value) {
    return chains.contains(value) || value.getDefiningOp<tile::ProgramIdOp>();
  });
  Values needed = chains;
  for (Operation *guard : guardsOf(kernel, chains))
    if (llvm::any_of(guard->getOperands(), [&](Value v) { return positions.contains(v); }))
      needed.insert_range(guard->getOperands());
  kernel.walk([&](scf::ForOp loop) {
    if (positions.contains(loop.getInductionVar()))
      needed.insert(loop.getInductionVar());
  });
  Values chosen;
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    SmallVector<Value> inputs = arithmeticBehind(value);
    if (inputs.empty() || (hashes.contains(value) && !chains.contains(value)))
      continue;
    needed.insert_range(inputs);
    if (isNarrow(value))
      chosen.insert(value);
  }

  auto isChosen = [&](Value value) { return chosen.contains(value); };
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Junction &junction : junctionsOf(op))
      if (llvm::any_of(junction.targets, isChosen))
        chosen.insert_range(junction.targets);
    if (cannotWrap(op) && llvm::any_of(op->getOperands(), isChosen))
      chosen.insert(op->getResult(0));
  });
  return chosen;
}

/// The operands that must have 64 bits once the chosen values do.
llvm::SetVector<OpOperand *> chooseUses(Kernel kernel, const Values &chosen) {
  llvm::SetVector<OpOperand *> uses;
  auto isChosen = [&](Value value) { return chosen.contains(value); };
  auto add = [&](MutableArrayRef<OpOperand> operands) {
    for (OpOperand &use : operands)
      if (isNarrow(use.get()))
        uses.insert(&use);
  };
  kernel.walk([&](Operation *op) {
    for (Junction &junction : junctionsOf(op))
      if (isChosen(junction.targets.front()))
        uses.insert_range(junction.sources);
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && isChosen(loop.getInductionVar()))
      add(op->getOpOperands().take_front(loop.getNumControlOperands()));
    bool readsNumber =
        isSignedComparison(op) || isa<arith::ExtSIOp, arith::SIToFPOp, tile::AddPointerOp>(op);
    if (op->getNumRegions() == 0 && (llvm::any_of(op->getResults(), isChosen) ||
                                     (readsNumber && llvm::any_of(op->getOperands(), isChosen))))
      add(op->getOpOperands());
  });
  return uses;
}

} // namespace

void widenIndices(Kernel kernel, const Planning &planning) {
  if (!planning.facts.hasHugeTensor)
    return;
  Values chosen = chooseValues(kernel);
  llvm::SetVector<OpOperand *> wideUses = chooseUses(kernel, chosen);
  for (Value value : chosen) {
    Type narrow = value.getType();
    value.setType(tile::withElementType(narrow, IntegerType::get(kernel.getContext(), 64)));
    LocatedBuilder builder(value.getLoc(), kernel.getContext());
    builder.setInsertionPointAfterValue(value);
    auto low = arith::TruncIOp::create(builder, narrow, value);
    value.replaceUsesWithIf(
        low, [&](OpOperand &use) { return use.getOwner() != low && !wideUses.contains(&use); });
  }
  for (OpOperand *use : wideUses) {
    Operation *user = use->getOwner();
    LocatedBuilder builder(user->getLoc(), user);
    use->set(widen(builder, use->get()));
  }
  kernel.walk([](arith::ExtSIOp extension) {
    if (extension.getIn().getType() != extension.getType())
      return;
    extension.replaceAllUsesWith(extension.getIn());
    extension.erase();
  });
  simplify(kernel, planning);
}

} // namespace tilewright
