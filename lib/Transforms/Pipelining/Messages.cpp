#include "Messages.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isSlowDivision(Operation &op, AffineAnalysis &affine) {
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op) ||
      tile::isBlock(op.getResult(0)) || tile::constantOf(op.getOperand(1)))
    return false;
  std::optional<AffineForm> form = affine.formOf(op.getResult(0));
  return form && !affine.isKnownAtLaunch(form->first);
}

} // namespace

Message::Message(Operation *end, AffineAnalysis &affine,
                 function_ref<bool(Operation *)> isRepeatable) {
  bool divides = false;
  for (Operation &op : llvm::make_range(end->getBlock()->begin(), end->getIterator())) {
    // A persistent thread block divides to find a program's id.
    bool isId = isa<tile::ProgramIdOp>(op);
    if (scalars.size() < kMaxScalars &&
        (isId || (isSlowDivision(op, affine) && isRepeatable(&op)))) {
      scalars.push_back(op.getResult(0));
      divides |= !isId;
    }
  }
  if (!divides)
    scalars.clear();
}

tile::RingType Message::ringType(MLIRContext *context) {
  auto block = RankedTensorType::get(kMaxScalars, IntegerType::get(context, 64));
  return tile::RingType::get(
      context, 2, tile::SharedType::get(context, block, LinearMap::identity(bitsOf(kMaxScalars))));
}

Operation *Message::send(Value ring) const {
  LocatedBuilder builder(scalars.back().getLoc(), scalars.back().getDefiningOp()->getNextNode());
  return tile::PutScalarsOp::create(builder, ring, scalars);
}

void Message::receive(Value ring) const {
  LocatedBuilder builder(scalars.back().getLoc(), scalars.front().getDefiningOp());
  auto arrived = tile::GetScalarsOp::create(builder, ValueRange(scalars).getTypes(), ring);
  for (auto [scalar, result] : llvm::zip_equal(ValueRange(scalars), arrived.getResults()))
    scalar.replaceAllUsesWith(result);
}

} // namespace tilewright
