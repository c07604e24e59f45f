#include "tilewright/Analysis/Index/IndexChains.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isScaling(arith::ShLIOp shift) {
  auto amount = dyn_cast_or_null<IntegerAttr>(tile::constantOf(shift.getRhs()));
  return amount && amount.getValue().ult(amount.getValue().getBitWidth());
}

SmallVector<Value> linksBehind(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && !isa<scf::SCFDialect>(op->getDialect()))
    return llvm::to_vector(linksOf(op));
  return mayBeIndex(value) ? inputsOf(value) : SmallVector<Value>();
}

} // namespace

bool mayBeIndex(Value value) {
  Type element = tile::elementTypeOf(value);
  return isa<tile::PointerType>(element) || element.isInteger(32) || element.isInteger(64);
}

bool keepsValues(Operation *op) {
  return isa<tile::SplatOp, tile::RearrangingOp, tile::PromiseOp>(op);
}

SmallVector<Value, 2> linksOf(Operation *op) {
  if (op->getNumResults() != 1 || !mayBeIndex(op->getResult(0)))
    return {};
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return {select.getTrueValue(), select.getFalseValue()};
  auto shift = dyn_cast<arith::ShLIOp>(op);
  bool isLink = keepsValues(op) || (shift && isScaling(shift)) ||
                isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ExtSIOp, tile::AddPointerOp,
                    tile::CastPointerOp>(op);
  if (!isLink || !llvm::all_of(op->getOperands(), mayBeIndex))
    return {};
  return op->getOperands();
}

llvm::SetVector<Value> indexChainsOf(func::FuncOp kernel) {
  llvm::SetVector<Value> reached;
  kernel.walk([&](Operation *op) {
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op))
      reached.insert(access->pointer);
  });
  llvm::SetVector<Value> chains;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    SmallVector<Value> links = linksBehind(value);
    if (!links.empty())
      chains.insert(value);
    reached.insert_range(links);
  }
  return chains;
}

} // namespace tilewright
