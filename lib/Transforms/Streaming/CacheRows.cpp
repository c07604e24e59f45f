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

#include "Sweeps.h"
#include "Utils/Polynomials.h"
#include "Utils/Prefetches.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Analysis/Resources/Workload.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The shared memory that the copies may take between them.
int64_t roomForRows(Kernel kernel, const Planning &planning, unsigned residentBlocks) {
  Team team = tile::Schedule::of(kernel).team;
  // Without dots, all operations but rings take turns at one buffer.
  int64_t scratch = 0;
  int64_t kept = planning.tuning().placement.mostUnsharedBytes;
  kernel.walk([&](Operation *op) {
    int64_t bytes = sharedNeedOf(op, team).bytes;
    if (isa<tile::RingOp>(op))
      kept += bytes;
    else
      scratch = std::max(scratch, bytes);
  });
  return planning.options.gpu.maxSharedBytes(residentBlocks) - scratch - kept;
}

class RowCache {
public:
  RowCache(SweptRow &row, int64_t chunks, int64_t chunk, AffineAnalysis &affine)
      : row(row), first(row.sweeps.front()), affine(affine),
        builder(first.load.getLoc(), first.loop), chunk(chunk), capacity(chunks * chunk),
        prefetched(row.most > capacity ? llvm::divideCeilSigned(chunks, 3) * chunk : 0) {
    Value bytes = bytesRead(capacity + prefetched);
    Value start = tile::CastPointerOp::create(builder, tile::elementTypeOf(first.load.getPointer()),
                                              evaluate(builder, row.start, affine));
    copy = tile::CacheRowOp::create(builder, builder.getI64Type(), builder.getI32Type(), start,
                                    narrow(bytes), capacity, chunk, prefetched);
    kept = arith::MinSIOp::create(builder, bytes, wide(capacity));
    remark(first.load, "cached-row") << "the first " << capacity / 1024
                                     << " KiB of the row stay in shared memory for the later loops";
  }

  /// What stands for the sweep's load.
  Value load(Sweep &sweep) {
    builder.setInsertionPoint(sweep.load);
    builder.setLoc(sweep.load.getLoc());
    Value position = evaluate(builder, sweep.address - row.start, affine);
    if (&sweep == &first)
      tile::AwaitRowOp::create(builder, copy.getPhase(), narrow(position));
    Value whole = wide(tile::elementsOf(sweep.load));
    Value elements = whole;
    for (const Bound &bound : sweep.mask.bounds)
      if (bound.isUpper)
        elements = clamp(elements, bound.limit, bound.spans, whole);
    Value end = arith::AddIOp::create(
        builder, position, arith::MulIOp::create(builder, elements, wide(sweep.elementBytes())));
    Value isCached =
        arith::AndIOp::create(builder, isWithin(builder, position, 0, capacity),
                              arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, end, kept));
    Value distance = arith::SelectOp::create(builder, isCached, copy.getDistance(), wide(0));
    if (row.most <= capacity + prefetched)
      erasePrefetchOf(sweep.load);
    return tile::LoadCachedOp::create(builder, sweep.load.getPointer(), sweep.load.getMask(),
                                      sweep.load.getOther(), distance);
  }

  /// The part of a row that does not fit must outlast the last loop's stores in the L2 cache.
  void spareRest() {
    if (row.most <= capacity)
      return;
    for (tile::StoreOp store : row.sweeps.back().loop.getOps<tile::StoreOp>())
      if (store.getCache() == tile::Cache::Default && store.getEviction() == tile::Eviction::Normal)
        store.setCache(tile::Cache::Cs);
  }

  /// After the last loop, asks for the first chunk of a later program's row.
  void prefetchLaterRow(int64_t programs) {
    builder.setInsertionPointAfter(
        first.loop->getBlock()->findAncestorOpInBlock(*row.sweeps.back().loop));
    Value range = tile::RangeOp::create(
        builder, RankedTensorType::get({chunk / first.elementBytes()}, builder.getI32Type()));
    Value start = splatLike(builder, copy.getRow(), range);
    prefetchForLaterProgram(
        builder, tile::AddPointerOp::create(builder, start.getType(), start, range),
        splatLike(builder, integer(builder, builder.getI1Type(), 1), range), programs);
  }

private:
  Value wide(int64_t value) { return integer(builder, builder.getI64Type(), value); }
  Value narrow(Value value) {
    return arith::TruncIOp::create(builder, builder.getI32Type(), value);
  }

  /// At most `limit`. A mask whose arithmetic may wrap leaves `otherwise`.
  Value clamp(Value elements, const Polynomial &limit, const Spans &spans, Value otherwise) {
    Value inside = arith::MinSIOp::create(builder, elements, evaluate(builder, limit, affine));
    for (const Span &span : spans)
      inside = arith::SelectOp::create(
          builder,
          isWithin(builder, evaluate(builder, span.first, affine), span.least(), span.most()),
          inside, otherwise);
    return inside;
  }

  /// How many bytes the first loop is sure to read, up to `most`.
  Value bytesRead(int64_t most) {
    int64_t step = tile::integerOf(first.loop.getStep()).value_or(1);
    int64_t iterations = most / first.blockBytes();
    Value lower = widen(builder, first.loop.getLowerBound());
    Value upper =
        arith::MaxSIOp::create(builder, widen(builder, first.loop.getUpperBound()), lower);
    Value covered = arith::MinUIOp::create(builder, arith::SubIOp::create(builder, upper, lower),
                                           wide(iterations * step));
    Value count = arith::DivUIOp::create(
        builder, arith::AddIOp::create(builder, covered, wide(step - 1)), wide(step));
    Value elements = arith::MulIOp::create(builder, count, wide(tile::elementsOf(first.load)));
    for (const Bound &bound : first.mask.bounds) {
      Spans ends;
      for (const Span &span : bound.spans)
        for (int64_t number : {int64_t{0}, iterations})
          ends.push_back(
              {first.inIteration(number, span.first, affine), span.below, span.above, span.width});
      Polynomial end = bound.isUpper ? first.inIteration(0, bound.limit, affine) : Polynomial(most);
      elements = clamp(elements, end, ends, wide(0));
    }
    return arith::MulIOp::create(builder, arith::MaxSIOp::create(builder, elements, wide(0)),
                                 wide(first.elementBytes()));
  }

  SweptRow &row;
  Sweep &first;
  AffineAnalysis &affine;
  LocatedBuilder builder;
  int64_t chunk;
  int64_t capacity;
  int64_t prefetched;
  tile::CacheRowOp copy;
  /// How many bytes the copy holds.
  Value kept;
};

} // namespace

void cacheRows(Kernel kernel, const Planning &planning) {
  const Options &options = planning.options;
  tile::Schedule schedule = tile::Schedule::of(kernel);
  Workload workload(kernel);
  // The simulator's checks follow each load to its tensor.
  if (!workload.hasLoop || workload.hasDot || workload.seesItsThreads || options.checked ||
      !options.gpu.has(Feature::TensorMaps) || mustStayResident(kernel, options) ||
      schedule.team.blocks > 1 || schedule.programsPerBlock > 1)
    return;
  const Tuning::Caches &tuning = planning.tuning().caches;
  SmallVector<VectorAccess> accesses = vectorAccessesInLoops(kernel);
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  SmallVector<SweptRow, 0> rows = findSweptRows(accesses, kernel, planning, affine);
  unsigned residentBlocks = llvm::divideCeil(tuning.residentWarps, schedule.team.warps);
  int64_t room = roomForRows(kernel, planning, residentBlocks);
  SmallVector<std::pair<tile::LoadOp, Value>> replacements;
  for (SweptRow &row : rows) {
    int64_t chunk = std::max(tuning.chunkBytes, row.sweeps.front().blockBytes());
    int64_t share = room / std::ssize(rows) - kCacheHeaderBytes - kBankRowBytes;
    int64_t chunks = std::min(share / chunk, llvm::divideCeilSigned(row.most, chunk));
    if (row.least >= 2 * chunks * chunk)
      continue;
    RowCache cache(row, chunks, chunk, affine);
    for (Sweep &sweep : row.sweeps)
      replacements.emplace_back(sweep.load, cache.load(sweep));
    cache.spareRest();
    if (residentBlocks == 1)
      cache.prefetchLaterRow(tuning.programsAhead);
  }
  for (auto [load, cached] : replacements) {
    load.replaceAllUsesWith(cached);
    load.erase();
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
