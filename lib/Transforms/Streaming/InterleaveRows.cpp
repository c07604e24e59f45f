// Takes two rows in each iteration of a loop whose reductions wait for each other.
//
//     for i in range(n):                  for i in range(0, n, 2):
//         x = load(p(i))                      x, y = load(p(i)), load(p(min(i + 1, n - 1)))
//         m = max(x)              ->          m, k = max(x), max(y)
//         s = sum(exp(x - m))                 s, t = sum(exp(x - m)), sum(exp(y - k))
//         store(q(i), ...)                    store(q(i), ...)
//                                             if i + 1 < n: store(q(i + 1), ...)
//
// Such a loop spends most of its time at barriers and shuffles, and its few programs cannot hide
// that. `pair-reductions` then lets the two rows share them.

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Planning/Team.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The loop's loads and reductions with all that they need, if that may run an iteration early.
std::optional<Slice> earlyPartOf(scf::ForOp loop, AliasAnalysis &aliases) {
  Slice early(loop);
  bool isChained = false;
  for (Operation &op : *loop.getBody()) {
    auto load = dyn_cast<tile::LoadOp>(op);
    if (load ? load.getIsVolatile() || aliases.mayChangeIn(loop, load.getPointer())
             : !isa<tile::StoreOp, tile::PrefetchOp>(op) && !isMemoryEffectFree(&op))
      return std::nullopt;
    if (isa<tile::ReduceOp>(op))
      isChained |= llvm::any_of(Slice(loop).add(op.getOperands()).operations(),
                                llvm::IsaPred<tile::ReduceOp>);
    if (load || isa<tile::ReduceOp>(op))
      early.add(op.getResults());
  }
  // A branch is copied whole, with all its results.
  for (Operation &op : llvm::reverse(*loop.getBody()))
    if (early.operations().contains(&op))
      op.walk([&](Operation *inner) { early.add(inner->getOperands()); });
  bool hasInnerLoop =
      anyWithin(loop, [&](Operation *op) { return op != loop && isa<LoopLikeOpInterface>(op); });
  return isChained && !hasInnerLoop && early.carried().empty() ? std::optional(early)
                                                               : std::nullopt;
}

/// The elements of a block that each thread holds, less those that are sure to be masked off.
int64_t elementsPerThread(tile::LoadOp load, unsigned threads, const Facts &facts) {
  StrideAnalysis strideInfo(load->getParentOfType<Kernel>());
  AffineAnalysis affine(strideInfo);
  int64_t elements = tile::elementsOf(load);
  for (const Bound &bound : affine.maskFormOf(load.getMask()).bounds)
    if (std::optional<unsigned> length = lengthArgumentOf(bound.limit, affine);
        length && bound.isUpper && !facts.arguments.empty() && facts.arguments[*length].least)
      elements = std::min<int64_t>(elements, facts.arguments[*length].most);
  int64_t vector =
      std::clamp<int64_t>(tile::elementsOf(load) / threads, 1,
                          Access(load.getPointer(), load.getMask(), strideInfo).vector().length());
  return llvm::divideCeilSigned(elements, vector * threads) * vector;
}

/// The registers that a thread may take for two rows. Zero if that would leave room for fewer
/// thread blocks than one row does, since the grid was probably sized for those.
unsigned registersForTwoRows(scf::ForOp loop, unsigned threads, const Planning &planning) {
  const Tuning::Rows &tuning = planning.tuning().rows;
  FormulaAnalysis formulas;
  SetVector<Value> kept(loop.getRegionIterArgs().begin(), loop.getRegionIterArgs().end());
  getUsedValuesDefinedAbove(loop.getRegion(), loop.getRegion(), kept);
  int64_t blocks = llvm::count_if(
      kept, [&](Value each) { return tile::isBlock(each) && !formulas.contains(each); });
  int64_t elements = 0;
  int64_t ofRow = 0;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    int64_t own = tile::isBlock(load) ? elementsPerThread(load, threads, planning.facts) : 0;
    elements = std::max(elements, own);
    ofRow += own;
  }
  // Half a block more is being worked on.
  ofRow += elements / 2;
  int64_t one = blocks * elements + ofRow + tuning.registersBesideBlocks;
  auto allowed = static_cast<int64_t>(llvm::PowerOf2Ceil(one));
  allowed =
      std::min<int64_t>({allowed, kRegistersPerMultiprocessor / threads, kMaxRegistersPerThread});
  return elements > 0 && one + ofRow <= allowed ? allowed : 0;
}

void interleave(scf::ForOp loop, const Slice &early) {
  using enum arith::CmpIPredicate;
  LocatedBuilder builder(loop.getLoc(), loop);
  Value step = loop.getStep();
  // If two steps overflow, each iteration takes only one row.
  Value twoSteps = arith::AddIOp::create(builder, step, step);
  Value takesTwo = arith::CmpIOp::create(builder, sgt, twoSteps, step);
  twoSteps = arith::SelectOp::create(builder, takesTwo, twoSteps, step);
  auto twice = scf::ForOp::create(builder, loop.getLowerBound(), loop.getUpperBound(), twoSteps,
                                  loop.getInitArgs());
  twice->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
  if (twice.getBody()->mightHaveTerminator())
    twice.getBody()->getTerminator()->erase();
  builder.setInsertionPointToStart(twice.getBody());
  Value index = twice.getInductionVar();
  Value next = arith::AddIOp::create(builder, index, step);
  Value hasNext = arith::CmpIOp::create(
      builder, ult, step, arith::SubIOp::create(builder, loop.getUpperBound(), index));
  hasNext = arith::AndIOp::create(builder, hasNext, takesTwo);
  std::array<IRMapping, 2> rows;
  rows[0].map(loop.getInductionVar(), index);
  rows[1].map(loop.getInductionVar(), arith::SelectOp::create(builder, hasNext, next, index));

  SmallVector<Operation *> late;
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (early.operations().contains(&op)) {
      for (IRMapping &row : rows)
        builder.clone(op, row);
    } else if (!isa<tile::PrefetchOp>(op)) {
      late.push_back(&op);
    } else {
      // Each row's request is for the row after it, and two rows are under way already.
      for (Value later : {next, Value(arith::AddIOp::create(builder, next, step))}) {
        IRMapping ahead;
        ahead.map(loop.getInductionVar(), later);
        copySlice(Slice(loop).add(&op), *loop.getBody(), builder, ahead);
      }
    }
  }
  auto finish = [&](OpBuilder &inner, IRMapping &row, ValueRange carried) {
    row.map(loop.getRegionIterArgs(), carried);
    for (Operation *op : late)
      inner.clone(*op, row);
    return llvm::map_to_vector(loop.getYieldedValues(),
                               [&](Value each) { return row.lookupOrDefault(each); });
  };
  SmallVector<Value> between = finish(builder, rows[0], twice.getRegionIterArgs());
  auto second = scf::IfOp::create(
      builder, hasNext,
      [&](OpBuilder &inner, Location at) {
        scf::YieldOp::create(inner, at, finish(inner, rows[1], between));
      },
      [&](OpBuilder &inner, Location at) { scf::YieldOp::create(inner, at, between); });
  scf::YieldOp::create(builder, second.getResults());
  remark(twice, "interleaved-rows") << "each iteration takes two rows, which share their barriers";
  loop.replaceAllUsesWith(twice.getResults());
  loop.erase();
}

} // namespace

void interleaveRows(Kernel kernel, const Planning &planning) {
  Workload workload(kernel);
  if (!workload.hasLoop || workload.seesItsThreads || planning.facts.hasManyPrograms ||
      planning.options.checked || planning.options.maxRegisters || !worksOnOneRow(kernel) ||
      clusterSizeFor(kernel, planning) > 1)
    return;
  unsigned warps = warpsForRows(workload, 1, planning.options);
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  // The registers of any other loop would be capped too.
  if (warps == 1 || loops.size() != 1 || getenv("K_NOJAM"))
    return;
  AliasAnalysis aliases(kernel);
  std::optional<Slice> early = earlyPartOf(loops.front(), aliases);
  unsigned registers = early ? registersForTwoRows(loops.front(), warps * kWarpSize, planning) : 0;
  if (!early || !registers)
    return;
  interleave(loops.front(), *early);
  tile::Schedule schedule = tile::Schedule::of(kernel);
  schedule.registerCap = registers;
  schedule.attachTo(kernel);
  simplify(kernel, planning);
}

} // namespace tilewright
