#include "tilewright/Analysis/Index/Strides.h"

#include "Magnitudes.h"
#include "StrideRules.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

uint32_t bitsWhere(const StrideInfo &info, function_ref<bool(int64_t)> holds) {
  uint32_t bits = 0;
  for (auto [bit, step] : llvm::enumerate(info.steps))
    if (step && holds(*step))
      bits |= 1U << bit;
  return bits;
}

} // namespace

StrideInfo StrideInfo::unknown(Value value) {
  return {SmallVector<std::optional<int64_t>>(tile::indexBitsOf(value))};
}

uint32_t StrideInfo::knownBits() const {
  return bitsWhere(*this, [](int64_t) { return true; });
}

uint32_t StrideInfo::constantBits() const {
  return bitsWhere(*this, [](int64_t step) { return step == 0; });
}

uint32_t StrideInfo::bitWithStep(int64_t step) const {
  uint32_t bits = bitsWhere(*this, [&](int64_t each) { return each == step; });
  return bits & -bits;
}

uint64_t StrideInfo::divisorWithout(uint32_t clearBits) const {
  uint64_t result = divisor;
  for (auto [bit, step] : llvm::enumerate(steps))
    if (step && !(clearBits >> bit & 1))
      result = llvm::MinAlign(result, *step);
  return result;
}

bool StrideInfo::isInjective() const {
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

StrideAnalysis::StrideAnalysis(func::FuncOp kernel) : StrideAnalysis(kernel, Trust::Provisos) {
  auto hasProvisos = [](const StrideInfo &info) { return !info.provisos.empty(); };
  if (llvm::any_of(llvm::make_second_range(strideInfo), hasProvisos))
    proved.reset(new StrideAnalysis(kernel, Trust::Proofs));
  if (anyWithin(kernel, llvm::IsaPred<tile::PromiseOp>))
    promised.reset(new StrideAnalysis(kernel, Trust::Promises));
}

StrideAnalysis::StrideAnalysis(func::FuncOp kernel, Trust level) : level(level) {
  auto warps = kernel->getAttrOfType<IntegerAttr>(tile::kHintedWarps);
  threads = kWarpSize * (warps ? warps.getInt() : Team().warps) *
            tile::Schedule::of(kernel).programsPerBlock;
  if (auto most = kernel->getAttrOfType<IntegerAttr>(tile::kMostPrograms))
    gridLimit = most.getInt();
  for (BlockArgument argument : kernel.getArguments()) {
    StrideInfo &info = strideInfo[argument] = StrideInfo::unknown(argument);
    unsigned number = argument.getArgNumber();
    if (auto divisor = kernel.getArgAttrOfType<IntegerAttr>(number, tile::kArgumentDivisor))
      info.divisor = divisor.getInt();
    if (isa<tile::PointerType>(argument.getType()))
      info.divisor = std::max<uint64_t>(info.divisor, tile::pointeeBytesOf(argument));
    if (kernel.getArgAttr(number, tile::kArgumentNonNegative))
      info.nonNegative.emplace();
  }
  visit(kernel.front());
}

StrideInfo StrideAnalysis::of(Value value) const {
  auto found = strideInfo.find(value);
  return found == strideInfo.end() ? StrideInfo::unknown(value) : found->second;
}

const StrideAnalysis &StrideAnalysis::trusting(Trust wanted) const {
  if (wanted == Trust::Proofs && proved)
    return *proved;
  return wanted == Trust::Promises && promised ? *promised : *this;
}

void StrideAnalysis::visit(Block &block) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
      visitLoop(loop);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      visitIf(branch);
    } else if (op.getNumRegions() > 0) {
      for (Region &region : op.getRegions())
        visit(region.front());
    } else if (op.getNumResults() == 1) {
      StrideInfo info = inferStrides(&op, *this);
      strideInfo[op.getResult(0)] = std::move(info);
    }
  }
}

/// A proviso about a scalar of one iteration or branch means nothing outside it.
StrideInfo StrideAnalysis::leaving(Operation *op, Value yielded) const {
  auto isInside = [&](Value scalar) {
    return op->isAncestor(scalar.getParentRegion()->getParentOp());
  };
  StrideInfo info = of(yielded);
  if (llvm::any_of(info.provisos, isInside))
    return StrideInfo::unknown(yielded);
  if (info.nonNegative && llvm::any_of(*info.nonNegative, isInside))
    info.nonNegative.reset();
  return info;
}

void StrideAnalysis::visitIf(scf::IfOp op) {
  visit(*op.thenBlock());
  if (!op.elseBlock())
    return;
  visit(*op.elseBlock());
  for (auto [result, then, otherwise] :
       llvm::zip(op.getResults(), op.thenYield().getOperands(), op.elseYield().getOperands())) {
    StrideInfo info = eitherOf(leaving(op, then), leaving(op, otherwise));
    strideInfo[result] = std::move(info);
  }
}

void StrideAnalysis::visitLoop(LoopLikeOpInterface loop) {
  auto assign = [&](ValueRange targets, ValueRange sources) {
    for (auto [target, source] : llvm::zip_equal(targets, sources)) {
      StrideInfo info = leaving(loop, source);
      strideInfo[target] = std::move(info);
    }
  };
  auto counted = dyn_cast<scf::ForOp>(*loop);
  if (counted) {
    StrideInfo first = of(counted.getLowerBound());
    StrideInfo start = eitherOf(first, of(counted.getStep()));
    start.nonNegative = first.nonNegative;
    start.largest = largestIfPositive(counted.getUpperBound(), *this);
    strideInfo[counted.getInductionVar()] = start;
  }
  // Starting from the last visit's results keeps nested loops from taking exponential time.
  for (auto [carried, initial] : llvm::zip(loop.getRegionIterArgs(), loop.getInits())) {
    StrideInfo info =
        strideInfo.contains(carried) ? eitherOf(of(carried), of(initial)) : of(initial);
    strideInfo[carried] = std::move(info);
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
      StrideInfo merged = eitherOf(of(carried), leaving(loop, next));
      if (merged.largest > of(carried).largest)
        merged.largest = UINT64_MAX;
      changed |= merged != of(carried);
      strideInfo[carried] = std::move(merged);
    }
  }
  if (counted)
    assign(counted.getResults(), counted.getRegionIterArgs());
}

} // namespace tilewright
