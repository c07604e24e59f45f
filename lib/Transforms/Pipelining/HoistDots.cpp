// Where a loop works on the results of several dots that do not need each other, as attention's
// backward pass does, starts them together. The later ones then run during the work on the first.
//
//     s = mma(k, get(qs))                    q = get(qs); d = get(ds)
//     p = exp(s)                      ->     s = mma(k, q); g = mma(v, d)
//     g = mma(v, get(ds)); use(p, g)         p = exp(s); use(p, g)

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Before it fills a slot, the producer may wait for anything else: a message, a write, or the
/// blocks that an inner loop or a branch takes.
bool mayBeOvertaken(Operation &op) {
  return isa<tile::GetOp>(op) || !anyWithin(&op, [](Operation *inner) {
           return inner->getNumRegions() == 0 && !isMemoryEffectFree(inner) &&
                  !isa<tile::MmaOp, tile::ReleaseOp, tile::FromSharedOp, tile::LoadOp>(inner);
         });
}

/// Adds what must move before `first` for `value` to exist there, in order. Fails if it computes.
bool collectSources(Value value, Operation *first, llvm::SetVector<Operation *> &sources) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != first->getBlock() || op->isBeforeInBlock(first))
    return true;
  if (!isa<tile::GetOp, tile::ViewOp, arith::ConstantOp>(op) ||
      !llvm::all_of(op->getOperands(),
                    [&](Value operand) { return collectSources(operand, first, sources); }))
    return false;
  sources.insert(op);
  return true;
}

/// `first` to `last` are dots in a row.
bool hoist(tile::MmaOp dot, tile::MmaOp first, tile::MmaOp last) {
  llvm::SetVector<Operation *> sources;
  if (!std::all_of(last->getIterator(), dot->getIterator(), mayBeOvertaken) ||
      !llvm::all_of(dot->getOperands(),
                    [&](Value operand) { return collectSources(operand, first, sources); }))
    return false;
  for (Operation *source : sources)
    source->moveBefore(first);
  dot->moveAfter(last);
  remark(dot, "hoisted-dot") << "starts together with an earlier dot";
  return true;
}

} // namespace

void hoistDots(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer)
    return;
  int64_t room =
      schedule.consumerRegisters() - planning.tuning().pipelines.registersBesideAccumulators;
  kernel.walk([&](scf::ForOp loop) {
    auto dots = llvm::filter_to_vector(loop.getOps<tile::MmaOp>(), tile::leavesGaps);
    if (dots.size() < 2)
      return;
    int64_t needed = registersForWholeBlocks(loop, schedule.team.threads());
    for (auto [last, dot] : llvm::zip(dots, llvm::drop_begin(dots))) {
      // The earlier result now needs its registers at the same time.
      if (!outlives(last, dot))
        needed += tile::bytesOf(dot) / sizeof(float) / schedule.team.threads();
      if (needed > room || !hoist(dot, dots.front(), last))
        break;
    }
  });
}

} // namespace tilewright
