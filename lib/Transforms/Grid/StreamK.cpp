// Stream-K on the last wave: splits the loops of the programs that do not fill it into *segments*,
// so that they do not cost a whole wave.
//
//                                     from, to = segment
//     for i in range(n):              acc = take_over() if from > 0 else acc
//         acc = mma(..., acc)   ->    for i in range(n * from, n * to):
//     store(acc)                          acc = mma(..., acc)
//                                     store(acc) if to == 1 else hand_off(acc)
//
// Unlike the usual stream-K, no partial results are added up. Each segment goes on from the
// accumulator that the one before has handed off, so the result has the same bits however the work
// is shared. `Lowering/Async/StreamK.h` says which thread block runs which segment.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The block's one loop that uses rings, if it does so outside any branch, and nothing else does.
scf::ForOp onlyLoop(Block &block) {
  llvm::SetVector<Operation *> parents;
  block.walk([&](Operation *op) {
    if (isa<tile::PutBoxOp, tile::PutOp, tile::GetOp, tile::ReleaseOp>(op))
      parents.insert(op->getParentOp());
  });
  auto loop = parents.size() == 1 ? dyn_cast<scf::ForOp>(parents.front()) : scf::ForOp();
  return loop && loop->getBlock() == &block && loop.getConstantStep() ? loop : scf::ForOp();
}

/// Whether it makes no difference which thread blocks run the loop and all that comes before it.
bool isRepeatableUpTo(scf::ForOp loop, Kernel kernel) {
  AliasAnalysis aliases(kernel);
  auto matters = [&](Operation *op) {
    if (auto load = dyn_cast<tile::LoadOp>(op))
      return aliases.mayChangeIn(kernel, load.getPointer());
    return !isa<scf::ForOp, scf::IfOp, tile::GetOp, tile::ReleaseOp, tile::MmaOp,
                tile::GetScalarsOp, tile::FromSharedOp, tile::AssertOp, tile::GridWaitOp,
                tile::LaunchDependentsOp, tile::PrefetchOp>(op) &&
           !isMemoryEffectFree(op);
  };
  return llvm::none_of(llvm::make_range(loop->getBlock()->begin(), ++loop->getIterator()),
                       [&](Operation &op) { return anyWithin(&op, matters); });
}

bool fitsHandOff(ValueRange carried, Team team) {
  int64_t bytes = 0;
  for (Value value : carried) {
    if (!tile::hasLayout(value) || tile::elementBytesOf(value) != sizeof(uint32_t) ||
        tile::layoutOf(value).numRegisters() < 2)
      return false;
    bytes += int64_t{tile::layoutOf(value).numRegisters()} * sizeof(uint32_t) * team.threads();
  }
  return bytes > 0 && bytes <= tile::kHandOffBytes - tile::kHandOffFlagBytes;
}

int64_t bytesAlongK(scf::ForOp loop) {
  int64_t bytes = 0;
  for (tile::MmaOp mma : loop.getOps<tile::MmaOp>())
    bytes += tile::shapeOf(mma.getA()).back() * tile::elementBytesOf(mma.getA());
  return bytes;
}

/// Positive at the launches in which the loop is long enough.
std::optional<Expression> isLongEnough(scf::ForOp loop, AffineAnalysis &affine,
                                       const Tuning::StreamK &tuning) {
  std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
  std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
  if (!start || !stop)
    return std::nullopt;
  Polynomial excess = (stop->first - start->first) * bytesAlongK(loop) -
                      Polynomial((tuning.leastKBytes - 1) * loop.getConstantStep()->getSExtValue());
  if (!affine.isKnownAtLaunch(excess) || excess.asConstant().value_or(1) <= 0)
    return std::nullopt;
  return affine.expressionOf(excess);
}

/// The first and the last segment take part in only one hand-off each, so they get `extraSteps`
/// more.
tile::SegmentOp narrowToSegment(scf::ForOp loop, int64_t extraSteps) {
  LocatedBuilder builder(loop.getLoc(), loop);
  auto segment = tile::SegmentOp::create(builder);
  int64_t step = loop.getConstantStep()->getSExtValue();
  auto constant = [&](int64_t value) { return integer(builder, builder.getI64Type(), value); };
  auto inward = [&](Value bound, int64_t steps) {
    return arith::AddIOp::create(builder, widen(builder, bound), constant(steps * step));
  };
  Value start = inward(loop.getLowerBound(), extraSteps);
  Value span = arith::SubIOp::create(builder, inward(loop.getUpperBound(), -extraSteps), start);
  // Where a bound wraps, the loop is shorter than the launcher thought. The first segment runs it
  // all.
  Value isLong = arith::CmpIOp::create(builder, arith::CmpIPredicate::sgt, span, constant(0));
  auto boundAt = [&](Value parts, Value isEnd, Value end) {
    Value steps =
        arith::DivUIOp::create(builder, arith::MulIOp::create(builder, span, widen(builder, parts)),
                               constant(step * tile::kSegmentParts));
    Value index = arith::AddIOp::create(builder, start,
                                        arith::MulIOp::create(builder, steps, constant(step)));
    if (index.getType() != end.getType())
      index = arith::TruncIOp::create(builder, end.getType(), index);
    index = arith::SelectOp::create(builder, isLong, index, loop.getUpperBound());
    return arith::SelectOp::create(builder, isEnd, end, index);
  };
  loop.setLowerBound(boundAt(segment.getFrom(), segment.getIsFirst(), loop.getLowerBound()));
  loop.setUpperBound(boundAt(segment.getTo(), segment.getIsLast(), loop.getUpperBound()));
  return segment;
}

void addHandOff(scf::ForOp loop, tile::SegmentOp segment) {
  LocatedBuilder builder(loop.getLoc(), loop);
  auto state = scf::IfOp::create(builder, loop.getResultTypes(), segment.getIsFirst(), true);
  builder.setInsertionPointToStart(state.thenBlock());
  scf::YieldOp::create(builder, loop.getInitArgs());
  builder.setInsertionPointToStart(state.elseBlock());
  scf::YieldOp::create(builder,
                       tile::TakeOverOp::create(builder, loop.getResultTypes()).getResults());
  loop.getInitArgsMutable().assign(state.getResults());

  Block &program = *loop->getBlock();
  builder.setInsertionPoint(program.getTerminator());
  auto ending = scf::IfOp::create(builder, segment.getIsLast(), true);
  Block &finish = *ending.thenBlock();
  finish.getOperations().splice(finish.begin(), program.getOperations(), ++loop->getIterator(),
                                ending->getIterator());
  builder.setInsertionPointToStart(ending.elseBlock());
  tile::HandOffOp::create(builder, loop.getResults());
}

} // namespace

void streamK(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.isPersistent || planning.facts.fitsOneWave)
    return;
  tile::SpecializeOp specialize = *kernel.getOps<tile::SpecializeOp>().begin();
  scf::ForOp loading = onlyLoop(specialize.getProducer().front());
  scf::ForOp computing = onlyLoop(specialize.getConsumer().front());
  auto refuse = [&](StringRef reason) {
    remark(computing ? computing.getOperation() : kernel.getOperation(), "no-stream-k")
        << "no stream-K, as " << reason;
  };
  if (schedule.producerWarps > 1)
    return refuse("all of the producer's warps gather, and none can watch for a hand-off");
  if (!loading || !computing || loading.getNumResults() > 0)
    return refuse("the program's loads are not all in one simple loop");
  if (!isRepeatableUpTo(computing, kernel))
    return refuse("the loop, or what comes before it, has effects");
  if (!fitsHandOff(computing.getResults(), schedule.team))
    return refuse("the loop carries more than accumulators");
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  const Tuning::StreamK &tuning = planning.tuning().streamK;
  std::optional<Expression> isWorthwhile = isLongEnough(computing, affine, tuning);
  if (!isWorthwhile)
    return refuse("the loop is too short");

  int64_t extraSteps = tuning.handOffKBytes / bytesAlongK(computing);
  narrowToSegment(loading, extraSteps);
  addHandOff(computing, narrowToSegment(computing, extraSteps));
  remark(computing, "stream-k")
      << "programs that do not fill a wave share this loop among thread blocks";
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  needs.wantsWorkspace = *isWorthwhile;
  needs.attachTo(kernel);
  schedule.isStreamK = true;
  schedule.attachTo(kernel);
}

} // namespace tilewright
