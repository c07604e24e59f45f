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

} // namespace

bool outlives(Value block, Operation *op) {
  llvm::SetVector<Value> derived;
  derived.insert(block);
  for (size_t next = 0; next < derived.size(); ++next) {
    for (Operation *user : derived[next].getUsers()) {
      user = op->getBlock()->findAncestorOpInBlock(*user);
      if (op->isBeforeInBlock(user))
        return true;
      for (Value result : user == op ? ValueRange() : user->getResults())
        if (tile::elementsOf(result) >= tile::elementsOf(block) && !isa<tile::MmaOp>(user))
          derived.insert(result);
    }
  }
  return false;
}

int64_t registersForWholeBlocks(Operation *scope, unsigned threads) {
  FormulaAnalysis formulas;
  auto isFormula = [&](Value block) {
    auto convert = block.getDefiningOp<tile::ConvertOp>();
    return formulas.contains(convert ? convert.getSource() : block);
  };
  auto registersOf = [&](Value block) -> int64_t {
    int64_t own = tile::isBlock(block) ? tile::bytesOf(block) / kRegisterBytes / threads : 0;
    return own >= kLeastWholeRegisters && !isFormula(block) ? own : 0;
  };
  int64_t most = 0;
  scope->walk([&](Block *body) {
    SetVector<Value> kept;
    if (isa<LoopLikeOpInterface>(body->getParentOp())) {
      kept.insert_range(body->getArguments());
      getUsedValuesDefinedAbove(*body->getParent(), *body->getParent(), kept);
    }
    // The assembler starts loads early, but a dot's result may take the place of an earlier one.
    SmallVector<Value> products;
    int64_t mostOfProducts = 0;
    for (Operation &op : *body) {
      // What goes to shared memory, or takes a carried block's place, needs no registers of its
      // own.
      if (llvm::all_of(op.getUsers(), llvm::IsaPred<tile::ToSharedOp, scf::YieldOp>))
        continue;
      if (isa<tile::LoadOp>(op))
        kept.insert(op.getResult(0));
      if (auto mma = dyn_cast<tile::MmaOp>(op)) {
        llvm::erase_if(products, [&](Value product) { return !outlives(product, mma); });
        products.push_back(mma);
        int64_t operand = kept.contains(mma.getA()) ? 0 : registersOf(mma.getA());
        mostOfProducts = std::max(mostOfProducts,
                                  operand + llvm::sum_of(llvm::map_range(products, registersOf)));
      }
    }
    most = std::max(most, mostOfProducts + llvm::sum_of(llvm::map_range(kept, registersOf)));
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

Operation *loopOverRows(func::FuncOp kernel) {
  SmallVector<Operation *> loops;
  kernel.walk([&](LoopLikeOpInterface loop) {
    if (anyWithin(loop,
                  [](Operation *op) { return llvm::any_of(op->getOperands(), tile::isBlock); }))
      loops.push_back(loop);
  });
  Operation *loop = loops.size() == 1 ? loops.front() : nullptr;
  auto storesBlock = [](Operation *op) {
    return isa<tile::StoreOp>(op) && tile::isBlock(op->getOperand(0));
  };
  bool fits = loop && anyWithin(loop, llvm::IsaPred<tile::ReduceOp>) &&
              anyWithin(loop, storesBlock) && llvm::any_of(loop->getResults(), tile::isBlock) &&
              worksOnOneRow(kernel) && !Workload(kernel).seesItsThreads;
  return fits ? loop : nullptr;
}

} // namespace tilewright
