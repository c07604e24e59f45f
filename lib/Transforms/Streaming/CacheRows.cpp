// Keeps in shared memory a long row that several loops pass over, or as much of its start as fits.
//
//                                              distance = cache_row(x, n)
//     for i in range(0, n, N):                 for i in range(0, n, N):
//         load(x + i + col)             ->         await_row(i)
//                                                  load_cached(x + i + col, distance)
//     for i in range(0, n, N):                 for i in range(0, n, N):
//         load(x + i + col)                        load_cached(x + i + col, distance)
//
// The copy holds only what the first loop is sure to read. Every load tests whether its block lies
// within the copy, and reads global memory if not, so the later loops may go in any order.

#include "Utils/Copy.h"
#include "Utils/Polynomials.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Transforms/Passes.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace tilewright {
namespace {

int knob(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

/// A loop's load of a contiguous block.
struct Sweep {
  tile::LoadOp load;
  scf::ForOp loop;
  Polynomial address;
  MaskForm mask;

  int64_t blockBytes() { return tile::bytesOf(load); }
  int64_t elementBytes() { return tile::elementBytesOf(load); }
};

/// The first sweep is the one that fills the copy.
struct Row {
  SmallVector<Sweep, 2> sweeps;
  /// What is known of its length, in bytes.
  int64_t least;
  int64_t most;
};

/// The formula behind an operand, with its elements in their own order again, or null. A rotation
/// moves addresses and masks alike, so the same bytes are read.
Value unrotated(Kernel kernel, Value operand) {
  auto convert = operand.getDefiningOp<tile::ConvertOp>();
  if (!convert || tile::hasLayout(convert.getSource()))
    return {};
  Slice slice(kernel, std::not_fn(tile::isBlock));
  IRMapping copies;
  for (Operation *op : slice.add(convert.getSource()).operations()) {
    if (auto cycle = dyn_cast<tile::CycleOp>(op)) {
      OpBuilder builder(op);
      copies.map(cycle.getResult(), tile::RangeOp::create(builder, op->getLoc(), cycle.getType()));
    }
  }
  if (copies.getValueMap().empty())
    return convert.getSource();
  copyBeside(slice, kernel, copies);
  return copies.lookup(convert.getSource());
}

class RowCaches {
public:
  RowCaches(Kernel kernel, const Planning &planning, ArrayRef<std::tuple<Operation *, Value, Value>> accesses)
      : kernel(kernel), planning(planning), aliases(kernel), strideInfo(kernel), affine(strideInfo) {
    for (auto [op, pointer, mask] : accesses) {
      std::optional<AffineForm> form = affine.formOf(pointer);
      if (!form || form->strideAlong(tile::shapeOf(pointer), 0) != Polynomial(tile::pointeeBytesOf(pointer)))
        continue;
      auto load = dyn_cast<tile::LoadOp>(op);
      if (!load)
        storeAddresses[op] = form->first;
      else if (!load.getIsVolatile() && load.getCache() != tile::Cache::Cv && dependsOnProgram(pointer))
        add({load, cast<scf::ForOp>(op->getParentOp()), form->first,
             mask ? affine.maskFormOf(mask) : MaskForm{.isComplete = false}}, mask);
    }
  }

  void run() {
    llvm::erase_if(rows, [&](Row &row) {
      Sweep first = row.sweeps.front();
      llvm::erase_if(row.sweeps, [&](Sweep &each) { return !seesSameData(first, each); });
      return row.sweeps.size() < 2;
    });
    const Tuning::Caches &tuning = planning.tuning().caches;
    Team team = tile::Schedule::of(kernel).team;
    int64_t room = planning.options.gpu.maxSharedBytes(llvm::divideCeil(knob("K_RES", tuning.residentWarps), team.warps));
    // Without dots or rings, the other operations take turns at one buffer.
    int64_t scratch = 0;
    int64_t kept = planning.tuning().placement.mostUnsharedBytes;
    kernel.walk([&](Operation *op) {
      int64_t bytes = sharedNeedOf(op, team).bytes;
      if (isa<tile::RingOp>(op))
        kept += bytes;
      else
        scratch = std::max(scratch, bytes);
    });
    room -= scratch + kept;
    for (Row &row : rows) {
      int64_t chunk = std::max(tuning.chunkBytes, row.sweeps.front().blockBytes());
      int64_t share = room / std::ssize(rows) - kCacheHeaderBytes - kBankRowBytes;
      int64_t chunks = std::min(share / chunk, llvm::divideCeilSigned(row.most, chunk));
      if (row.least < 2 * chunks * chunk)
        cache(row, chunks, chunk);
    }
  }

private:
  /// What each step of 1 in the loop's index adds, if that is a constant.
  std::optional<int64_t> slopeOf(const Polynomial &polynomial, scf::ForOp loop) {
    Polynomial varying = polynomial - knownBefore(loop, polynomial, affine);
    int64_t slope = varying.isZero() ? 0 : varying.terms().begin()->second;
    return varying == scalar(loop.getInductionVar()) * slope ? std::optional(slope) : std::nullopt;
  }

  /// What each iteration adds, if that is a constant.
  std::optional<int64_t> advanceOf(const Polynomial &polynomial, scf::ForOp loop) {
    std::optional<int64_t> slope = slopeOf(polynomial, loop);
    std::optional<int64_t> step = tile::integerOf(loop.getStep());
    return slope && step ? llvm::checkedMul(*slope, *step) : std::nullopt;
  }

  /// For a polynomial that has a slope.
  Polynomial inIteration(int64_t number, const Polynomial &polynomial, scf::ForOp loop) {
    Polynomial index = scalar(loop.getLowerBound()) + scalar(loop.getStep()) * number;
    return knownBefore(loop, polynomial, affine) + index * slopeOf(polynomial, loop).value_or(0);
  }

  Polynomial scalar(Value value) { return affine.formOf(value).value_or(AffineForm()).first; }

  /// Whether the loop reads every byte from its first block's start on, up to the end of the mask.
  bool readsAll(Sweep &sweep) {
    auto endsRow = [&](const Bound &bound) {
      return bound.isUpper && advanceOf(bound.limit, sweep.loop) == -tile::elementsOf(sweep.load) &&
             llvm::all_of(bound.spans, [&](const Span &span) { return slopeOf(span.first, sweep.loop).has_value(); });
    };
    return advanceOf(sweep.address, sweep.loop) == sweep.blockBytes() && sweep.mask.isComplete &&
           sweep.mask.uniform.empty() && llvm::all_of(sweep.mask.bounds, endsRow);
  }

  Polynomial startOf(Row &row) { return inIteration(0, row.sweeps.front().address, row.sweeps.front().loop); }

  void add(Sweep sweep, Value mask) {
    for (Row &row : rows) {
      Sweep &first = row.sweeps.front();
      if (sweep.loop != first.loop && sweep.elementBytes() == first.elementBytes() &&
          std::cmp_greater_equal(affine.divisorOf(sweep.address - startOf(row), Trust::Proofs), kCacheLineBytes) &&
          aliases.rootsOf(sweep.load.getPointer()).arguments == aliases.rootsOf(first.load.getPointer()).arguments)
        return row.sweeps.push_back(sweep);
    }
    if (!readsAll(sweep) || aliases.mayChangeBefore(sweep.load, sweep.load.getPointer()))
      return;
    int64_t least = 0;
    int64_t most = 0;
    if (std::optional<APInt> count = sweep.loop.getStaticTripCount()) {
      least = most = static_cast<int64_t>(count->getLimitedValue(INT32_MAX)) * sweep.blockBytes();
    } else if (std::optional<unsigned> argument = lengthArgumentOf(sweep.loop, mask, tile::elementsOf(sweep.load), affine);
               argument && !planning.facts.arguments.empty()) {
      least = planning.facts.arguments[*argument].least * sweep.elementBytes();
      most = planning.facts.arguments[*argument].most * sweep.elementBytes();
    }
    if (least > planning.tuning().caches.leastRowBytes)
      rows.push_back({{sweep}, least, most});
  }

  /// A sweep that writes each block back after it has read it changes nothing that it reads later.
  bool onlyWritesBack(Sweep &sweep) {
    std::optional<int64_t> advance = advanceOf(sweep.address, sweep.loop);
    return advance && llvm::AbsoluteValue(*advance) >= uint64_t(sweep.blockBytes()) &&
           llvm::all_of(*sweep.loop.getBody(), [&](Operation &op) {
             auto store = storeAddresses.find(&op);
             return !aliases.mayChangeIn(&op, sweep.load.getPointer()) ||
                    (store != storeAddresses.end() && store->second == sweep.address &&
                     op.getOperand(0).getType() == sweep.load.getPointer().getType() &&
                     sweep.load->isBeforeInBlock(&op));
           });
  }

  bool seesSameData(Sweep &first, Sweep &later) {
    Operation *last = first.loop->getBlock()->findAncestorOpInBlock(*later.loop);
    for (Operation *op = first.loop; last && op != last->getNextNode(); op = op->getNextNode())
      if (anyWithin(op, llvm::IsaPred<tile::BarrierOp>) ||
          (aliases.mayChangeIn(op, later.load.getPointer()) && !(op == later.loop && onlyWritesBack(later))))
        return false;
    return last;
  }

  /// Clamps `bytes` to what the bound leaves. A mask whose arithmetic may wrap leaves `otherwise`.
  Value within(LocatedBuilder &builder, Value bytes, const Polynomial &limit, const Spans &spans, Value otherwise) {
    Value inside = arith::MinSIOp::create(builder, bytes, evaluate(builder, limit, affine));
    for (const Span &span : spans)
      inside = arith::SelectOp::create(
          builder, isWithin(builder, evaluate(builder, span.first, affine), span.least(), span.most()), inside, otherwise);
    return inside;
  }

  /// How many bytes the first loop is sure to read, up to `most`.
  Value bytesRead(LocatedBuilder &builder, Sweep &first, int64_t most) {
    scf::ForOp loop = first.loop;
    Value zero = integer(builder, builder.getI64Type(), 0);
    int64_t step = tile::integerOf(loop.getStep()).value_or(1);
    int64_t iterations = most / first.blockBytes();
    Value lower = widen(builder, loop.getLowerBound());
    Value upper = arith::MaxSIOp::create(builder, widen(builder, loop.getUpperBound()), lower);
    Value covered = arith::MinUIOp::create(builder, arith::SubIOp::create(builder, upper, lower),
                                           integerLike(builder, zero, iterations * step));
    Value count = arith::DivUIOp::create(
        builder, arith::AddIOp::create(builder, covered, integerLike(builder, zero, step - 1)),
        integerLike(builder, zero, step));
    Value elements = arith::MulIOp::create(builder, count, integerLike(builder, zero, tile::elementsOf(first.load)));
    for (const Bound &bound : first.mask.bounds) {
      Spans ends;
      for (const Span &span : bound.spans)
        for (int64_t number : {int64_t{0}, iterations})
          ends.push_back({inIteration(number, span.first, loop), span.below, span.above, span.width});
      elements = within(builder, elements, inIteration(0, bound.limit, loop), ends, zero);
    }
    return arith::MulIOp::create(builder, arith::MaxSIOp::create(builder, elements, zero),
                                 integerLike(builder, zero, first.elementBytes()));
  }

  void cache(Row &row, int64_t chunks, int64_t chunk) {
    Sweep &first = row.sweeps.front();
    int64_t capacity = chunks * chunk;
    int64_t prefetched = row.most > capacity ? llvm::divideCeilSigned(chunks * knob("K_PRE", 1), 3) * chunk : 0;
    LocatedBuilder builder(first.load.getLoc(), first.loop);
    Type i32 = builder.getI32Type();
    Type i64 = builder.getI64Type();
    Polynomial start = startOf(row);
    Value bytes = bytesRead(builder, first, capacity + prefetched);
    Value pointer = tile::CastPointerOp::create(builder, tile::elementTypeOf(first.load.getPointer()), evaluate(builder, start, affine));
    auto copy = tile::CacheRowOp::create(builder, i64, i32, pointer, arith::TruncIOp::create(builder, i32, bytes), capacity, chunk, prefetched);
    Value kept = arith::MinSIOp::create(builder, bytes, integer(builder, i64, capacity));
    remark(first.load, "cached-row") << "the first " << capacity / 1024 << " KiB of the row stay in shared memory for the later loops";

    for (int bit : {1, 2}) {
      if (!(knob("K_NEXT", 0) & bit))
        continue;
      Operation *last = first.loop->getBlock()->findAncestorOpInBlock(*row.sweeps.back().loop);
      if (bit == 1)
        builder.setInsertionPoint(last);
      else
        builder.setInsertionPointAfter(last);
      Slice slice(kernel, std::not_fn(dependsOnProgram));
      if (!isPlainArithmetic(slice.add(pointer)))
        continue;
      IRMapping copies;
      Value id = arith::AddIOp::create(builder, tile::ProgramIdOp::create(builder, 0), integer(builder, i32, 132));
      for (Operation *op : slice.operations())
        if (auto own = dyn_cast<tile::ProgramIdOp>(op); own && own.getAxis() == 0)
          copies.map(own.getResult(), id);
      copyFlat(slice, kernel, builder, copies);
      Value range = tile::RangeOp::create(builder, RankedTensorType::get({chunk / first.elementBytes()}, i32));
      Value at = arith::AddIOp::create(builder, range, integerLike(builder, range, bit == 2 && knob("K_NEXT", 0) == 3 ? chunk / first.elementBytes() : 0));
      Value base = splatLike(builder, copies.lookup(pointer), range);
      Value exists = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, id, tile::NumProgramsOp::create(builder, 0));
      tile::PrefetchOp::create(builder, tile::AddPointerOp::create(builder, base.getType(), base, at), splatLike(builder, exists, range));
    }

    for (Sweep &sweep : row.sweeps) {
      builder.setInsertionPoint(sweep.load);
      builder.setLoc(sweep.load.getLoc());
      Value position = evaluate(builder, sweep.address - start, affine);
      if (&sweep == &first)
        tile::AwaitRowOp::create(builder, copy.getPhase(), arith::TruncIOp::create(builder, i32, position));
      Value whole = integer(builder, i64, tile::elementsOf(sweep.load));
      Value elements = whole;
      for (const Bound &bound : sweep.mask.bounds)
        if (bound.isUpper)
          elements = within(builder, elements, bound.limit, bound.spans, whole);
      Value end = arith::AddIOp::create(builder, position, arith::MulIOp::create(builder, elements, integer(builder, i64, sweep.elementBytes())));
      Value isCached = arith::AndIOp::create(builder, isWithin(builder, position, 0, capacity),
                                             arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, end, kept));
      Value distance = arith::SelectOp::create(builder, isCached, copy.getDistance(), integer(builder, i64, 0));
      for (auto prefetch : llvm::make_early_inc_range(sweep.loop.getOps<tile::PrefetchOp>()))
        if (prefetch.getLoc() == sweep.load.getLoc() && row.most <= capacity + prefetched)
          prefetch.erase();
      if (&sweep == &row.sweeps.back() && getenv("K_EVICT"))
        for (tile::StoreOp store : sweep.loop.getOps<tile::StoreOp>())
          store.setCache(tile::Cache::Cs);
      replacements.emplace_back(sweep.load, tile::LoadCachedOp::create(builder, sweep.load.getPointer(), sweep.load.getMask(), sweep.load.getOther(), distance));
    }
  }

public:
  SmallVector<std::pair<tile::LoadOp, Value>> replacements;
private:
  Kernel kernel;
  const Planning &planning;
  AliasAnalysis aliases;
  StrideAnalysis strideInfo;
  AffineAnalysis affine;
  DenseMap<Operation *, Polynomial> storeAddresses;
  SmallVector<Row, 0> rows;
};

} // namespace

void cacheRows(Kernel kernel, const Planning &planning) {
  const Options &options = planning.options;
  tile::Schedule schedule = tile::Schedule::of(kernel);
  Workload workload(kernel);
  // The simulator's checks follow each load to its tensor.
  if (!workload.hasLoop || workload.hasDot || workload.seesItsThreads || options.checked ||
      !options.gpu.has(Feature::TensorMaps) || mustStayResident(kernel, options) ||
      schedule.team.blocks > 1 || schedule.programsPerBlock > 1 || getenv("K_NOCACHE"))
    return;
  SmallVector<Operation *> found;
  kernel.walk([&](Operation *op) {
    if (isa<tile::LoadOp, tile::StoreOp>(op) && isa<scf::ForOp>(op->getParentOp()) &&
        tile::shapeOf(op->getOperand(0)).size() == 1)
      found.push_back(op);
  });
  SmallVector<std::tuple<Operation *, Value, Value>> accesses;
  for (Operation *op : found)
    if (Value pointer = unrotated(kernel, op->getOperand(0)))
      accesses.emplace_back(op, pointer, unrotated(kernel, op->getOperand(1)));
  RowCaches caches(kernel, planning, accesses);
  caches.run();
  for (auto [load, cached] : caches.replacements) {
    load.replaceAllUsesWith(cached);
    load.erase();
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
