#include "Picks.h"

#include "Marks.h"
#include "Nests.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

using enum arith::CmpIPredicate;

/// Works out the first or the last element of a block alone. Null unless it is plain arithmetic.
Value cornerOf(LocatedBuilder &builder, Value block, bool isLast, IRMapping &corners) {
  if (!tile::isBlock(block) || corners.contains(block))
    return corners.lookupOrDefault(block);
  Operation *op = block.getDefiningOp();
  Value corner = scalarOf(builder, block);
  if (corner || !op)
    return corner;
  if (isa<tile::RangeOp>(op))
    return integer(builder, builder.getI32Type(), isLast ? tile::elementsOf(block) - 1 : 0);
  if (isa<tile::RearrangingOp, tile::PromiseOp>(op))
    return cornerOf(builder, op->getOperand(0), isLast, corners);
  if (!op->hasTrait<OpTrait::Elementwise>() || !isPure(op) || op->getNumResults() != 1)
    return {};
  for (Value operand : op->getOperands()) {
    Value scalar = cornerOf(builder, operand, isLast, corners);
    if (!scalar)
      return {};
    corners.map(operand, scalar);
  }
  corner = builder.clone(*op, corners)->getResult(0);
  corner.setType(tile::elementTypeOf(block));
  return corner;
}

/// A cheap test, which spares most blocks the comparison of each address. It need not be exact.
Value mayHold(LocatedBuilder &builder, Value pointers, Value address) {
  SmallVector<Value> ends;
  for (bool isLast : {false, true}) {
    IRMapping corners;
    Value corner = cornerOf(builder, pointers, isLast, corners);
    if (!corner)
      return boolean(builder, true);
    ends.push_back(addressOf(builder, corner));
  }
  Value least = arith::MinSIOp::create(builder, ends[0], ends[1]);
  Value most = arith::MaxSIOp::create(builder, ends[0], ends[1]);
  return arith::AndIOp::create(builder, arith::CmpIOp::create(builder, sle, least, address),
                               arith::CmpIOp::create(builder, sle, address, most));
}

/// The low 32 bits of `offsetOf`, which tell apart the elements of any tensor that has a survey.
Value shortOffsetOf(LocatedBuilder &builder, Value pointers, Value argument) {
  auto shortened = [&](Value offset) {
    Type type = tile::withElementType(offset.getType(), builder.getI32Type());
    return builder.createOrFold<arith::TruncIOp>(type, widen(builder, offset));
  };
  if (auto splat = pointers.getDefiningOp<tile::SplatOp>())
    return splatLike(builder, shortOffsetOf(builder, splat.getSource(), argument), pointers);
  auto sum = pointers.getDefiningOp<tile::AddPointerOp>();
  if (!sum || !tile::isBlock(pointers))
    return shortened(offsetOf(builder, pointers, argument));
  return arith::AddIOp::create(builder, shortOffsetOf(builder, sum.getBase(), argument),
                               shortened(sum.getOffset()));
}

Value next(LocatedBuilder &builder, Value pointer) {
  return tile::AddPointerOp::create(builder, pointer, integer(builder, builder.getI32Type(), 1));
}

} // namespace

void Pick::start(LocatedBuilder &builder) {
  address = integer(builder, builder.getI64Type(), 0);
  gradient = zerosOf(builder, gradientTypeOf(load.getType()));
}

void Pick::note(LocatedBuilder &builder, Value pointer, Value mask, Term ofLoad) {
  address = addressOf(builder, pointer);
  gradient = ofLoad.where(mask);
}

Value Pick::pointer(LocatedBuilder &builder) const {
  return tile::CastPointerOp::create(builder, argument.getType(), address);
}

Term Pick::addTo(LocatedBuilder &builder, Value pointers, Value mask, Term ofHost) {
  Value before = ofHost;
  auto branch =
      scf::IfOp::create(builder, before.getType(), mayHold(builder, pointers, address), true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, before);

  builder.setInsertionPointToStart(branch.thenBlock());
  Value wanted = splatLike(builder, shortOffsetOf(builder, pointer(builder), argument), pointers);
  Value isPicked =
      arith::CmpIOp::create(builder, eq, shortOffsetOf(builder, pointers, argument), wanted);
  isPicked = arith::AndIOp::create(builder, isPicked, mask);
  Value ones = reshaped(builder, ofHost.like(1).where(isPicked), tile::elementsOf(pointers));
  hits = reduced(builder, ones, 0, arith::MaxNumFOp::getOperationName());
  Term share(builder, splatLike(builder, gradient, pointers));
  scf::YieldOp::create(builder, Value((ofHost + share).where(isPicked, ofHost)));
  return {builder, branch.getResult(0)};
}

void Pick::writeEntry(LocatedBuilder &builder) {
  Term rest(builder, gradient);
  isLeft = rest.like(0).equals(0.0).getDefiningOp();
  rest = rest.where(isLeft->getResult(0));
  Value program = programNumber(builder);
  Value entry =
      tile::AddPointerOp::create(builder, list, arith::AddIOp::create(builder, program, program));
  Value always = boolean(builder, true);
  tile::StoreOp::create(builder, entry, always, offsetOf(builder, pointer(builder), argument));
  Value bits = arith::BitcastOp::create(builder, builder.getI64Type(),
                                        converted(builder, rest, builder.getF64Type()));
  mark(tile::StoreOp::create(builder, next(builder, entry), always, bits), kDeposit);
}

void Pick::countHits() const {
  if (hits)
    isLeft->setOperand(0, totalOver(isLeft->getBlock(), hits.getDefiningOp()->getNextNode(), hits));
}

void movePickBehindPasses(const Rereads &rereads) {
  Operation *pick = rereads.pick;
  while (!pick->getBlock()->findAncestorOpInBlock(*rereads.passes.front()))
    pick = pick->getParentOp();
  Operation *pass = pick->getBlock()->findAncestorOpInBlock(*rereads.passes.back());
  if (!pick->isBeforeInBlock(pass))
    return;
  llvm::SetVector<Operation *> moved;
  moved.insert(pick);
  for (size_t next = 0; next < moved.size(); ++next)
    for (Operation *user : moved[next]->getUsers())
      if (user = pick->getBlock()->findAncestorOpInBlock(*user); !pass->isBeforeInBlock(user))
        moved.insert(user);
  // The order of writes decides which of them gets a gradient, and that of loads which stores one.
  auto isOtherAccess = [&](Operation *op) { return op != rereads.pick && GlobalAccess::of(op); };
  if (moved.contains(pass) ||
      llvm::any_of(moved, [&](Operation *op) { return anyWithin(op, isOtherAccess); }))
    return;
  auto ordered = moved.takeVector();
  llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : llvm::reverse(ordered))
    op->moveAfter(pass);
}

} // namespace tilewright::gradient
