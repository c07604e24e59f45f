#include "GridOrder.h"

#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The axis of the grid along which the next program's run follows this one's in memory.
std::optional<unsigned> axisThatContinues(tile::StoreOp store, const StrideAnalysis &strideInfo,
                                          AffineAnalysis &affine) {
  std::optional<AffineForm> form = affine.formOf(store.getPointer());
  if (!form)
    return std::nullopt;
  Access access(store.getPointer(), store.getMask(), strideInfo);
  int64_t runBytes = int64_t{access.run().length()} * access.elementBytes();
  for (const auto &[factors, coefficient] : form->first.terms())
    if (factors.size() == 1 && coefficient == runBytes)
      if (auto id = affine.unknown(factors.front()).getDefiningOp<tile::ProgramIdOp>())
        return id.getAxis();
  return std::nullopt;
}

} // namespace

bool gainsFromSwappedAxes(Kernel kernel, const Workload &workload) {
  // With more to do than to move data, the order that the user chose may serve the loads.
  if (workload.hasDot || workload.hasLoop || workload.hasReduction || workload.seesItsThreads)
    return false;
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  auto stores = llvm::to_vector(kernel.getOps<tile::StoreOp>());
  if (stores.empty() || !llvm::all_of(stores, [&](tile::StoreOp store) {
        return tile::isBlock(store.getPointer()) &&
               axisThatContinues(store, strideInfo, affine) == 1U;
      }))
    return false;
  remark(stores.front(), "swapped-grid")
      << "programs start along the grid's second axis, as these stores run";
  return true;
}

} // namespace tilewright
