// Lets several resident thread blocks run one program in turn, each for a *leg* of its loop, so
// that programs which do not fill a last wave do not cost a whole one.
//
//                                     from, to = leg
//     for i in range(n):              acc = take_over() if from > 0 else acc
//         acc = mma(..., acc)   ->    for i in range(n * from, n * to):
//     store(acc)                          acc = mma(..., acc)
//                                     store(acc) if to == 1 else hand_over(acc)
//
// The steps keep their order, so the result has the same bits however the work is shared.
// `Lowering/Relay.h` says which thread block runs which leg.

#include "Build.h"
#include "tilewright/Analysis/Affine.h"
#include "tilewright/Analysis/Aliasing.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Handing over, and taking over, each take about as long as dots over this much depth.
constexpr int64_t kBatonDepthBytes = 512;
/// A relay saves half a loop or more.
constexpr int64_t kLeastDepthBytes = 2048;

/// The block's one loop, if all operations on rings are in it.
scf::ForOp onlyLoop(Block &block) {
  auto loops = llvm::to_vector(block.getOps<scf::ForOp>());
  if (loops.size() != 1 || !loops[0].getConstantStep())
    return {};
  auto usesRing = [&](Operation *op) {
    return isa<tile::PutBoxOp, tile::GetOp, tile::ReleaseOp>(op) && op->getParentOp() != loops[0];
  };
  bool usesRingElsewhere =
      llvm::any_of(block, [&](Operation &op) { return anyWithin(&op, usesRing); });
  return usesRingElsewhere ? scf::ForOp() : loops[0];
}

/// Whether it makes no difference which thread blocks run the loop and all that comes before it.
bool isRepeatableUpTo(scf::ForOp loop, Kernel kernel) {
  AliasAnalysis aliases(kernel);
  auto matters = [&](Operation *op) {
    if (auto load = dyn_cast<tile::LoadOp>(op))
      return aliases.mayChangeIn(kernel, load.getPointer());
    return !isa<scf::ForOp, scf::IfOp, tile::GetOp, tile::ReleaseOp, tile::MmaOp,
                tile::GetScalarsOp, tile::UnstageOp, tile::AssertOp>(op) &&
           !isMemoryEffectFree(op);
  };
  return llvm::none_of(llvm::make_range(loop->getBlock()->begin(), ++loop->getIterator()),
                       [&](Operation &op) { return anyWithin(&op, matters); });
}

bool fitsBaton(ValueRange carried, Team team) {
  int64_t bytes = 0;
  for (Value value : carried) {
    if (!tile::hasLayout(value) || tile::elementBytesOf(value) != sizeof(uint32_t) ||
        tile::layoutOf(value).numRegisters() < 2)
      return false;
    bytes += int64_t{tile::layoutOf(value).numRegisters()} * sizeof(uint32_t) * team.threads();
  }
  return bytes > 0 && bytes <= tile::kBatonBytes - tile::kBatonFlagBytes;
}

int64_t depthBytesOf(scf::ForOp loop) {
  int64_t bytes = 0;
  for (tile::MmaOp mma : loop.getOps<tile::MmaOp>())
    bytes += tile::shapeOf(mma.getA()).back() * tile::elementBytesOf(mma.getA());
  return bytes;
}

/// Positive at the launches in which the loop is long enough.
std::optional<Expression> isLongEnough(scf::ForOp loop, AffineAnalysis &affine) {
  std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
  std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
  if (!start || !stop)
    return std::nullopt;
  Polynomial excess = (stop->first - start->first) * depthBytesOf(loop) -
                      Polynomial((kLeastDepthBytes - 1) * loop.getConstantStep()->getSExtValue());
  if (!affine.isKnownAtLaunch(excess) || excess.asConstant().value_or(1) <= 0)
    return std::nullopt;
  return affine.expressionOf(excess);
}

/// The first and the last leg each pass the baton only once, so they get `extraSteps` more.
tile::LegOp narrowToLeg(scf::ForOp loop, int64_t extraSteps) {
  LocatedBuilder builder(loop.getLoc(), loop);
  auto leg = tile::LegOp::create(builder);
  int64_t step = loop.getConstantStep()->getSExtValue();
  auto constant = [&](int64_t value) { return integer(builder, builder.getI64Type(), value); };
  auto inward = [&](Value bound, int64_t steps) {
    return arith::AddIOp::create(builder, widen(builder, bound), constant(steps * step));
  };
  Value start = inward(loop.getLowerBound(), extraSteps);
  Value span = arith::SubIOp::create(builder, inward(loop.getUpperBound(), -extraSteps), start);
  // Where a bound wraps, the loop is shorter than the launcher thought. The first leg runs it all.
  Value isLong = arith::CmpIOp::create(builder, arith::CmpIPredicate::sgt, span, constant(0));
  auto boundAt = [&](Value parts, Value isEnd, Value end) {
    Value steps =
        arith::DivUIOp::create(builder, arith::MulIOp::create(builder, span, widen(builder, parts)),
                               constant(step * tile::kLegParts));
    Value index = arith::AddIOp::create(builder, start,
                                        arith::MulIOp::create(builder, steps, constant(step)));
    if (index.getType() != end.getType())
      index = arith::TruncIOp::create(builder, end.getType(), index);
    index = arith::SelectOp::create(builder, isLong, index, loop.getUpperBound());
    return arith::SelectOp::create(builder, isEnd, end, index);
  };
  loop.setLowerBound(boundAt(leg.getFrom(), leg.getIsFirst(), loop.getLowerBound()));
  loop.setUpperBound(boundAt(leg.getTo(), leg.getIsLast(), loop.getUpperBound()));
  return leg;
}

void passBaton(scf::ForOp loop, tile::LegOp leg) {
  LocatedBuilder builder(loop.getLoc(), loop);
  auto state = scf::IfOp::create(builder, loop.getResultTypes(), leg.getIsFirst(), true);
  builder.setInsertionPointToStart(state.thenBlock());
  scf::YieldOp::create(builder, loop.getInitArgs());
  builder.setInsertionPointToStart(state.elseBlock());
  scf::YieldOp::create(builder,
                       tile::TakeOverOp::create(builder, loop.getResultTypes()).getResults());
  loop.getInitArgsMutable().assign(state.getResults());

  Block &program = *loop->getBlock();
  builder.setInsertionPoint(program.getTerminator());
  auto ending = scf::IfOp::create(builder, leg.getIsLast(), true);
  Block &finish = *ending.thenBlock();
  finish.getOperations().splice(finish.begin(), program.getOperations(), ++loop->getIterator(),
                                ending->getIterator());
  builder.setInsertionPointToStart(ending.elseBlock());
  tile::HandOverOp::create(builder, loop.getResults());
}

} // namespace

void relayPrograms(Kernel kernel, Planning &planning) {
  tile::Mapping mapping = tile::Mapping::of(kernel);
  if (!mapping.isPersistent || planning.facts.fitsOneWave)
    return;
  tile::SpecializeOp specialize = *kernel.getOps<tile::SpecializeOp>().begin();
  scf::ForOp loading = onlyLoop(specialize.getProducer().front());
  scf::ForOp computing = onlyLoop(specialize.getConsumer().front());
  if (!loading || !computing || loading.getNumResults() > 0 ||
      !isRepeatableUpTo(computing, kernel) || !fitsBaton(computing.getResults(), mapping.team))
    return;
  PatternAnalysis patterns(kernel);
  AffineAnalysis affine(patterns);
  std::optional<Expression> isWorthwhile = isLongEnough(computing, affine);
  if (!isWorthwhile)
    return;

  int64_t extraSteps = kBatonDepthBytes / depthBytesOf(computing);
  narrowToLeg(loading, extraSteps);
  passBaton(computing, narrowToLeg(computing, extraSteps));
  computing.emitRemark("programs that do not fill a wave share this loop among thread blocks");
  planning.plan.wantsWorkspace = *isWorthwhile;
  mapping.isRelayed = true;
  mapping.attachTo(kernel);
}

} // namespace tilewright
