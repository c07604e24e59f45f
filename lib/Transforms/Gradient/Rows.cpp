// Keeps a backward's rows in registers, and their loads under way together.

#include "Marks.h"
#include "Optimize.h"
#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

int64_t longestRow(const Tuning::Gradients &tuning) {
  return tuning.elementsPerThread * tuning.mostWarps * kWarpSize;
}

int64_t largestBlockIn(Operation *scope) {
  int64_t elements = 1;
  scope->walk([&](Operation *op) {
    for (Value result : op->getResults())
      elements = std::max(elements, tile::elementsOf(result));
  });
  return elements;
}

/// Zero unless the loop is to be unrolled.
int64_t copiesOf(scf::ForOp loop, const Tuning::Gradients &tuning) {
  int64_t count = tile::integerOf(loop.getUpperBound()).value_or(0);
  bool isShort = tile::integerOf(loop.getLowerBound()) == 0 &&
                 tile::integerOf(loop.getStep()) == 1 && count > 0 &&
                 count <= tuning.mostUnrolled && count * largestBlockIn(loop) <= longestRow(tuning);
  bool isPlain = !anyWithin(loop, [&](Operation *op) {
    return op != loop && isa<LoopLikeOpInterface, tile::ProductOp>(op);
  });
  return isShort && isPlain ? count : 0;
}

/// Only a sum over programs gains from it.
SmallVector<scf::ForOp> shortLoopsOf(Kernel kernel, const Tuning::Gradients &tuning) {
  SmallVector<scf::ForOp> loops;
  if (anyWithin(kernel,
                [](Operation *op) { return isa<tile::AtomicOp>(op) && op->hasAttr(kDeposit); }))
    kernel.walk([&](scf::ForOp loop) {
      if (copiesOf(loop, tuning))
        loops.push_back(loop);
    });
  return loops;
}

void unroll(scf::ForOp loop, const Tuning::Gradients &tuning) {
  LocatedBuilder builder(loop.getLoc(), loop);
  SmallVector<Value> carried = loop.getInitArgs();
  for (int64_t iteration : llvm::seq(copiesOf(loop, tuning))) {
    IRMapping copies;
    copies.map(loop.getInductionVar(), integerLike(builder, loop.getInductionVar(), iteration));
    copies.map(loop.getRegionIterArgs(), carried);
    for (Operation &op : loop.getBody()->without_terminator())
      builder.clone(op, copies);
    carried = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value value) { return copies.lookupOrDefault(value); });
  }
  loop->replaceAllUsesWith(carried);
  loop.erase();
}

bool loadsBlock(Operation *op) { return isa<tile::LoadOp>(op) && tile::isBlock(op->getResult(0)); }

SmallVector<scf::ForOp> passesIn(Block &block) {
  return llvm::filter_to_vector(block.getOps<scf::ForOp>(),
                                [](scf::ForOp loop) { return anyWithin(loop, loadsBlock); });
}

/// A lone pass takes enough to leave each thread few registers. Several passes over long rows take
/// all, since a program gets shared memory for its rows in proportion to its warps.
unsigned warpsForPasses(ArrayRef<scf::ForOp> passes, int64_t block,
                        const Tuning::Gradients &tuning) {
  if (passes.size() == 1)
    return std::min(block / tuning.elementsPerThread / kWarpSize, tuning.mostWarps);
  // They would wait for each other in every iteration.
  if (anyWithin(passes.front(), llvm::IsaPred<tile::ReduceOp>))
    return 1;
  int64_t bytes = 0;
  scf::ForOp last = passes.back();
  llvm::DenseSet<Value> pointers;
  last.walk([&](tile::LoadOp load) {
    if (dependsOnProgram(load.getPointer()) && pointers.insert(load.getPointer()).second)
      bytes += tile::bytesOf(load);
  });
  bytes *= tile::integerOf(last.getUpperBound()).value_or(0);
  int64_t wanted = bytes <= tuning.mostBytesOfFewWarps ? 1 : kMaxWarpsPerBlock;
  return std::min({wanted, block / tuning.leastElementsPerThread / kWarpSize});
}

void loadBefore(Operation *point, tile::LoadOp seed) {
  Block *block = point->getBlock();
  Slice slice(block->getParentOp(), [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != block || op->isBeforeInBlock(point);
  });
  if (!isPlainArithmetic(slice.add(seed->getOperands())))
    return;
  auto needed = llvm::to_vector(slice.operations());
  llvm::sort(needed, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : needed)
    op->moveBefore(point);
  seed->moveBefore(point);
}

} // namespace

void chooseThreads(Kernel kernel, Backward &backward, const Tuning::Gradients &tuning) {
  if (anyWithin(kernel, llvm::IsaPred<tile::ProductOp>))
    return;
  int64_t block = largestBlockIn(kernel);
  int64_t row = block;
  int64_t mostWarps = tuning.mostWarps;
  SmallVector<scf::ForOp> unrolled = shortLoopsOf(kernel, tuning);
  kernel.walk([&](scf::ForOp loop) {
    if (llvm::is_contained(unrolled, loop))
      row = std::max(row, copiesOf(loop, tuning) * largestBlockIn(loop));
    else
      mostWarps = tuning.mostWarpsOfLoop;
  });
  int64_t threads = std::min<int64_t>(llvm::PowerOf2Ceil(row) / tuning.elementsPerThread,
                                      block / tuning.leastElementsPerThread);
  backward.warps = std::clamp<int64_t>(threads / kWarpSize, 1, mostWarps);
  if (SmallVector<scf::ForOp> passes = passesIn(kernel.front());
      unrolled.empty() && !passes.empty())
    backward.warps = std::max(backward.warps, warpsForPasses(passes, block, tuning));
  bool isLight = 2 * row <= tuning.elementsPerThread * kWarpSize * backward.warps;
  backward.registers = isLight ? tuning.registers / 2 : tuning.registers;
}

unsigned registersOfPasses(Kernel kernel, const Tuning::Gradients &tuning) {
  size_t passes = passesIn(kernel.front()).size();
  if (passes == 0 || largestBlockIn(kernel) > longestRow(tuning) ||
      anyWithin(kernel, llvm::IsaPred<tile::ProductOp, tile::AtomicOp, tile::ScanOp>))
    return 0;
  return passes == 1 ? tuning.registers / 2 : tuning.registersOfStream;
}

unsigned registersOfStream(Kernel kernel, const Tuning::Gradients &tuning) {
  bool isStream = !anyWithin(kernel, llvm::IsaPred<tile::CombiningOp, LoopLikeOpInterface>);
  return isStream && largestBlockIn(kernel) <= longestRow(tuning) ? tuning.registersOfStream : 0;
}

void evictAfterLastPass(Kernel kernel) {
  if (anyWithin(kernel, llvm::IsaPred<tile::ProductOp>))
    return;
  kernel.walk([&](Block *block) {
    SmallVector<scf::ForOp> passes = passesIn(*block);
    if (passes.size() < 2)
      return;
    passes.back()->walk([&](Operation *op) {
      // What all programs load is still needed.
      if (loadsBlock(op) && dependsOnProgram(op->getOperand(0)))
        cast<tile::LoadOp>(op).setEviction(tile::Eviction::First);
      if (auto store = dyn_cast<tile::StoreOp>(op); store && op->hasAttr(kDeposit))
        store.setEviction(tile::Eviction::First);
    });
  });
}

void unrollShortLoops(Kernel kernel, const Tuning::Gradients &tuning) {
  for (scf::ForOp loop : shortLoopsOf(kernel, tuning))
    unroll(loop, tuning);
}

void loadSeedsEarly(Kernel kernel, const Tuning::Gradients &tuning) {
  kernel.walk([&](Block *block) {
    Operation *reduction = nullptr;
    int64_t elements = 0;
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      if (isa<LoopLikeOpInterface>(op))
        reduction = nullptr;
      else if (isa<tile::CombiningOp>(op) && !reduction)
        reduction = &op;
      else if (reduction && op.hasAttr(kSeed) &&
               (elements += tile::elementsOf(op.getResult(0))) <= 2 * longestRow(tuning))
        loadBefore(reduction, cast<tile::LoadOp>(op));
    }
  });
}

} // namespace tilewright::gradient
