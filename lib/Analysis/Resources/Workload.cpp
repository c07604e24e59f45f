#include "tilewright/Analysis/Resources/Workload.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Layout/Fragments.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr int64_t kRegisterBytes = 4;
/// Smaller blocks, such as a softmax's totals, count among the registers for everything else.
constexpr int64_t kLeastWholeRegisters = 4;

bool keepsElementsApart(Operation *op) {
  if (isa<tile::AtomicOp>(op))
    return false;
  return op->hasTrait<OpTrait::Elementwise>() || isa<scf::SCFDialect>(op->getDialect()) ||
         isa<tile::RangeOp, tile::SplatOp, tile::ReduceOp, tile::StoreOp, tile::PrefetchOp,
             tile::AssertOp>(op) ||
         (isa<arith::ConstantOp>(op) && tile::constantOf(op->getResult(0)));
}

int64_t bytesHeldAcross(Operation *reduction) {
  Block *block = reduction->getBlock();
  auto comesLater = [&](Operation *user) {
    return reduction->isBeforeInBlock(block->findAncestorOpInBlock(*user));
  };
  FormulaAnalysis formulas;
  int64_t bytes = 0;
  for (Operation &op : llvm::make_range(block->begin(), reduction->getIterator()))
    for (Value result : op.getResults())
      if (tile::isBlock(result) && !formulas.contains(result) &&
          llvm::any_of(result.getUsers(), comesLater))
        bytes += tile::bytesOf(result);
  return bytes;
}

/// The blocks that exist as a whole in `scope`, apart from those of the scopes around and within.
SetVector<Value> wholeBlocksIn(Block &scope) {
  SetVector<Value> blocks;
  if (isa<LoopLikeOpInterface>(scope.getParentOp())) {
    blocks.insert_range(scope.getArguments());
    getUsedValuesDefinedAbove(*scope.getParent(), *scope.getParent(), blocks);
  }
  // What goes to shared memory, or takes a carried block's place, needs no registers of its own.
  for (Operation &op : scope)
    if (isa<tile::MmaOp, tile::LoadOp>(op) &&
        !llvm::all_of(op.getUsers(), llvm::IsaPred<tile::ToSharedOp, scf::YieldOp>))
      blocks.insert(op.getResult(0));
  return blocks;
}

} // namespace

int64_t registersForWholeBlocks(func::FuncOp kernel, unsigned threads) {
  FormulaAnalysis formulas;
  auto isFormula = [&](Value block) {
    auto convert = block.getDefiningOp<tile::ConvertOp>();
    return formulas.contains(convert ? convert.getSource() : block);
  };
  int64_t most = 0;
  kernel.walk([&](Block *scope) {
    int64_t count = 0;
    for (Value block : wholeBlocksIn(*scope))
      if (int64_t own = tile::isBlock(block) ? tile::bytesOf(block) / kRegisterBytes / threads : 0;
          own >= kLeastWholeRegisters && !isFormula(block))
        count += own;
    most = std::max(most, count);
  });
  return most;
}

std::optional<unsigned> warpsForSmallDots(func::FuncOp kernel, const Tuning &tuning) {
  int64_t inLoops = 0;
  bool suits = true;
  kernel.walk([&](tile::DotOp dot) {
    suits &= dot.getType().getShape().drop_back().back() < kWarpgroupRows;
    for (Value operand : dot->getOperands())
      inLoops = std::max(inLoops, loopAround(dot) ? tile::elementsOf(operand) : 0);
  });
  Workload workload(kernel);
  // A scan's order, and so its bits, follow the threads.
  if (!suits || !inLoops || workload.seesItsThreads ||
      anyWithin(kernel, llvm::IsaPred<tile::ScanOp>))
    return std::nullopt;
  int64_t threads =
      std::max({inLoops / tuning.dots.elementsPerThreadIfCrowded,
                workload.elements / tuning.rows.mostElementsPerThread, int64_t{kWarpSize}});
  unsigned warps = threads / kWarpSize;
  return warps < kWarpsPerGroup ? std::optional(warps) : std::nullopt;
}

int64_t bytesHeldAcrossReductions(func::FuncOp kernel) {
  int64_t most = 0;
  for (tile::ReduceOp reduction : kernel.getOps<tile::ReduceOp>())
    most = std::max(most, bytesHeldAcross(reduction));
  return most;
}

Workload::Workload(func::FuncOp kernel)
    : seesItsThreads(kernel->hasAttr(tile::kFixedWarps) || needsOwnThreadBlock(kernel)) {
  kernel.walk([&](Operation *op) {
    for (Value result : op->getResults()) {
      elements = std::max(elements, tile::elementsOf(result));
      allElements += tile::elementsOf(result);
    }
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op))
      accessBytes = std::max(accessBytes, tile::elementsOf(access->pointer) *
                                              tile::pointeeBytesOf(access->pointer));
    hasDot |= isa<tile::ProductOp>(op);
    hasLoop |= isa<LoopLikeOpInterface>(op);
    hasReduction |= isa<tile::CombiningOp>(op);
  });
}

bool Workload::isTiny(const Tuning &tuning) const {
  int64_t mostBytes = hasLoop        ? tuning.batches.tinyLoopBytes
                      : hasReduction ? tuning.batches.tinyReducedBytes
                                     : tuning.batches.tinyBytes;
  return !hasDot && !seesItsThreads && accessBytes <= mostBytes &&
         elements <= tuning.batches.tinyElements;
}

bool worksOnOneRow(func::FuncOp kernel) {
  std::optional<int64_t> length;
  auto check = [&](Operation *op) {
    SmallVector<Value> values(op->getOperands());
    llvm::append_range(values, op->getResults());
    for (Value block : llvm::make_filter_range(values, tile::isBlock)) {
      Shape shape = tile::shapeOf(block);
      if (shape.size() != 1 || shape[0] != length.value_or(shape[0]) || !keepsElementsApart(op))
        return WalkResult::interrupt();
      length = shape[0];
    }
    return WalkResult::advance();
  };
  return !kernel.walk(check).wasInterrupted() && length;
}

} // namespace tilewright
