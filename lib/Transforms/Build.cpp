#include "Build.h"

#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {

Value integer(LocatedBuilder &builder, Type type, int64_t value) {
  return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, value));
}

Value widen(LocatedBuilder &builder, Value value) {
  if (tile::elementTypeOf(value).isInteger(64))
    return value;
  return builder.createOrFold<arith::ExtSIOp>(
      tile::withElementType(value.getType(), builder.getI64Type()), value);
}

Value splatLike(LocatedBuilder &builder, Value scalar, Value shaped) {
  if (!tile::isBlock(shaped))
    return scalar;
  return tile::SplatOp::create(builder, tile::withElementType(shaped.getType(), scalar.getType()),
                               scalar);
}

Value scalarOf(LocatedBuilder &builder, Value block) {
  if (auto splat = block.getDefiningOp<tile::SplatOp>())
    return splat.getSource();
  if (Attribute constant = tile::constantOf(block))
    return arith::ConstantOp::create(builder, cast<TypedAttr>(constant));
  return {};
}

Value runsOnce(LocatedBuilder &builder, scf::ForOp loop) {
  return builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, loop.getLowerBound(),
                                             loop.getUpperBound());
}

scf::IfOp ifRuns(LocatedBuilder &builder, scf::ForOp loop) {
  auto guard = scf::IfOp::create(builder, loop.getResultTypes(), runsOnce(builder, loop), true);
  builder.setInsertionPointToStart(guard.elseBlock());
  scf::YieldOp::create(builder, loop.getInitArgs());
  builder.setInsertionPointToStart(guard.thenBlock());
  return guard;
}

std::optional<SmallVector<Operation *>> sliceWithin(scf::ForOp scope, ValueRange values) {
  llvm::SetVector<Value> needed(values.begin(), values.end());
  llvm::SetVector<Operation *> slice;
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    if (scope.isDefinedOutsideOfLoop(value) || value == scope.getInductionVar())
      continue;
    Operation *op = value.getDefiningOp();
    if (!op)
      return std::nullopt;
    slice.insert(op);
    needed.insert_range(op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), needed);
  }
  SmallVector<Operation *> ordered = slice.takeVector();
  llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ordered;
}

Operation *lastUserOf(Value value) {
  Operation *last = value.getDefiningOp();
  for (Operation *user : value.getUsers()) {
    if (isa<tile::ViewOp>(user))
      user = lastUserOf(user->getResult(0));
    user = value.getParentBlock()->findAncestorOpInBlock(*user);
    if (!last || last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}

void eraseDeadCode(Operation *scope) {
  scope->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != scope && isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace tilewright
