#include "Prefetches.h"

#include "Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Access.h"

using namespace mlir;

namespace tilewright {
namespace {

/// After a division, many programs may share an address. A promise may be false of another program.
bool suitsOtherPrograms(const Slice &slice) {
  return isPlainArithmetic(slice) &&
         llvm::none_of(slice.operations(),
                       llvm::IsaPred<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
                                     tile::PromiseOp>);
}

} // namespace

bool isWorthPrefetching(tile::LoadOp load, const StrideAnalysis &strideInfo,
                        const Tuning::Prefetches &tuning) {
  FormulaAnalysis formulas;
  if (tile::bytesOf(load) < tuning.leastBlockBytes || load.getIsVolatile() ||
      !formulas.contains(load.getPointer()) || !formulas.contains(load.getMask()))
    return false;
  Access access(load.getPointer(), load.getMask(), strideInfo);
  return access.elementBytes() * access.run().length() >= kSectorBytes;
}

void prefetchIf(LocatedBuilder &builder, Value condition, Value pointer, Value mask) {
  tile::PrefetchOp::create(
      builder, pointer, arith::AndIOp::create(builder, mask, splatLike(builder, condition, mask)));
}

bool prefetchForLaterProgram(LocatedBuilder &builder, Value pointer, Value mask, int64_t distance) {
  auto kernel = pointer.getParentRegion()->getParentOfType<func::FuncOp>();
  Slice slice(kernel, std::not_fn(dependsOnProgram));
  if (!suitsOtherPrograms(slice.add({pointer, mask})))
    return false;
  Value id = arith::AddIOp::create(builder, tile::ProgramIdOp::create(builder, 0),
                                   integer(builder, builder.getI32Type(), distance));
  Value exists = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, id,
                                       tile::NumProgramsOp::create(builder, 0));
  IRMapping copies;
  for (Operation *op : slice.operations())
    if (auto own = dyn_cast<tile::ProgramIdOp>(op); own && own.getAxis() == 0)
      copies.map(own.getResult(), id);
  copyFlat(slice, kernel, builder, copies);
  prefetchIf(builder, exists, copies.lookupOrDefault(pointer), copies.lookupOrDefault(mask));
  return true;
}

void erasePrefetchOf(tile::LoadOp load) {
  for (auto prefetch : llvm::make_early_inc_range(load->getBlock()->getOps<tile::PrefetchOp>()))
    if (prefetch.getLoc() == load.getLoc())
      prefetch.erase();
}

} // namespace tilewright
