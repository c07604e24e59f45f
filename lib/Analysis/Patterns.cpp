#include "tilewright/Analysis/Patterns.h"

#include "PatternRules.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Mapping.h"

using namespace mlir;

namespace tilewright {
namespace {

uint32_t bitsWhere(const Pattern &pattern, function_ref<bool(int64_t)> holds) {
  uint32_t bits = 0;
  for (auto [bit, step] : llvm::enumerate(pattern.steps))
    if (step && holds(*step))
      bits |= 1U << bit;
  return bits;
}

} // namespace

Pattern Pattern::unknown(Value value) {
  return {SmallVector<std::optional<int64_t>>(tile::indexBitsOf(value))};
}

uint32_t Pattern::knownBits() const {
  return bitsWhere(*this, [](int64_t) { return true; });
}

uint32_t Pattern::constantBits() const {
  return bitsWhere(*this, [](int64_t step) { return step == 0; });
}

uint32_t Pattern::bitWithStep(int64_t step) const {
  uint32_t bits = bitsWhere(*this, [&](int64_t each) { return each == step; });
  return bits & -bits;
}

uint64_t Pattern::divisorWithout(uint32_t clearBits) const {
  uint64_t result = divisor;
  for (auto [bit, step] : llvm::enumerate(steps))
    if (step && !(clearBits >> bit & 1))
      result = llvm::MinAlign(result, *step);
  return result;
}

bool Pattern::isInjective() const {
  if (!provisos.empty() || pastSeam || std::cmp_less(std::popcount(knownBits()), steps.size()))
    return false;
  auto distances = llvm::map_to_vector(
      steps, [](std::optional<int64_t> step) { return llvm::AbsoluteValue(step.value_or(0)); });
  llvm::sort(distances);
  uint64_t reach = 0;
  for (uint64_t distance : distances) {
    if (distance <= reach)
      return false;
    reach = llvm::SaturatingAdd(reach, distance);
  }
  // Presumed steps are right modulo 2^32.
  return !presumed || llvm::isUInt<32>(reach);
}

PatternAnalysis::PatternAnalysis(func::FuncOp kernel) : PatternAnalysis(kernel, Trust::Provisos) {
  auto hasProvisos = [](const Pattern &pattern) { return !pattern.provisos.empty(); };
  if (llvm::any_of(llvm::make_second_range(patterns), hasProvisos))
    proved.reset(new PatternAnalysis(kernel, Trust::Proofs));
  if (anyWithin(kernel, llvm::IsaPred<tile::PromiseOp>))
    promised.reset(new PatternAnalysis(kernel, Trust::Promises));
}

PatternAnalysis::PatternAnalysis(func::FuncOp kernel, Trust level) : level(level) {
  auto warps = kernel->getAttrOfType<IntegerAttr>(tile::kHintedWarps);
  threads = kWarpSize * (warps ? warps.getInt() : Team().warps) *
            tile::Mapping::of(kernel).programsPerBlock;
  if (auto most = kernel->getAttrOfType<IntegerAttr>(tile::kMostPrograms))
    gridLimit = most.getInt();
  for (BlockArgument argument : kernel.getArguments()) {
    Pattern &pattern = patterns[argument];
    unsigned number = argument.getArgNumber();
    if (auto divisor = kernel.getArgAttrOfType<IntegerAttr>(number, tile::kArgumentDivisor))
      pattern.divisor = divisor.getInt();
    if (isa<tile::PointerType>(argument.getType()))
      pattern.divisor = std::max<uint64_t>(pattern.divisor, tile::pointeeBytesOf(argument));
    if (kernel.getArgAttr(number, tile::kArgumentNonNegative))
      pattern.nonNegative.emplace();
  }
  visit(kernel.front());
}

Pattern PatternAnalysis::of(Value value) const {
  auto found = patterns.find(value);
  return found == patterns.end() ? Pattern::unknown(value) : found->second;
}

const PatternAnalysis &PatternAnalysis::trusting(Trust wanted) const {
  if (wanted == Trust::Proofs && proved)
    return *proved;
  return wanted == Trust::Promises && promised ? *promised : *this;
}

void PatternAnalysis::visit(Block &block) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
      visitLoop(loop);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      visitIf(branch);
    } else if (op.getNumRegions() > 0) {
      for (Region &region : op.getRegions())
        visit(region.front());
    } else if (op.getNumResults() == 1) {
      Pattern pattern = inferPattern(&op, *this);
      patterns[op.getResult(0)] = std::move(pattern);
    }
  }
}

/// A proviso about a scalar of one iteration or branch means nothing outside it.
Pattern PatternAnalysis::leaving(Operation *op, Value yielded) const {
  auto isInside = [&](Value scalar) {
    return op->isAncestor(scalar.getParentRegion()->getParentOp());
  };
  Pattern pattern = of(yielded);
  if (llvm::any_of(pattern.provisos, isInside))
    return Pattern::unknown(yielded);
  if (pattern.nonNegative && llvm::any_of(*pattern.nonNegative, isInside))
    pattern.nonNegative.reset();
  return pattern;
}

void PatternAnalysis::visitIf(scf::IfOp op) {
  visit(*op.thenBlock());
  if (!op.elseBlock())
    return;
  visit(*op.elseBlock());
  for (auto [result, then, otherwise] :
       llvm::zip(op.getResults(), op.thenYield().getOperands(), op.elseYield().getOperands())) {
    Pattern pattern = eitherOf(leaving(op, then), leaving(op, otherwise));
    patterns[result] = std::move(pattern);
  }
}

void PatternAnalysis::visitLoop(LoopLikeOpInterface loop) {
  auto assign = [&](ValueRange targets, ValueRange sources) {
    for (auto [target, source] : llvm::zip_equal(targets, sources)) {
      Pattern pattern = leaving(loop, source);
      patterns[target] = std::move(pattern);
    }
  };
  auto counted = dyn_cast<scf::ForOp>(*loop);
  if (counted) {
    Pattern start = of(counted.getLowerBound());
    start.divisor = std::min(start.divisor, of(counted.getStep()).divisor);
    start.largest = of(counted.getUpperBound()).largestForSure();
    patterns[counted.getInductionVar()] = start;
  }
  // Starting from the last visit's patterns keeps nested loops from taking exponential time.
  for (auto [carried, initial] : llvm::zip(loop.getRegionIterArgs(), loop.getInits())) {
    Pattern pattern = patterns.contains(carried) ? eitherOf(of(carried), of(initial)) : of(initial);
    patterns[carried] = std::move(pattern);
  }
  for (bool changed = true; changed;) {
    visit(loop->getRegion(0).front());
    if (auto conditional = dyn_cast<scf::WhileOp>(*loop)) {
      assign(conditional.getAfterArguments(), conditional.getConditionOp().getArgs());
      assign(conditional.getResults(), conditional.getConditionOp().getArgs());
      visit(*conditional.getAfterBody());
    }
    changed = false;
    for (auto [carried, next] : llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues())) {
      Pattern merged = eitherOf(of(carried), leaving(loop, next));
      if (merged.largest > of(carried).largest)
        merged.largest = UINT64_MAX;
      changed |= merged != of(carried);
      patterns[carried] = std::move(merged);
    }
  }
  if (counted)
    assign(counted.getResults(), counted.getRegionIterArgs());
}

} // namespace tilewright
