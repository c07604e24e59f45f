#include "Build.h"

#include "mlir/IR/Iterators.h"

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

Value integerLike(LocatedBuilder &builder, Value shaped, int64_t number) {
  return splatLike(builder, integer(builder, tile::elementTypeOf(shaped), number), shaped);
}

Value floatLike(LocatedBuilder &builder, Value shaped, double number) {
  FloatAttr constant = builder.getFloatAttr(tile::elementTypeOf(shaped), number);
  return splatLike(builder, arith::ConstantOp::create(builder, constant), shaped);
}

Value reshaped(LocatedBuilder &builder, Value block, ArrayRef<int64_t> shape) {
  return builder.createOrFold<tile::ReshapeOp>(
      RankedTensorType::get(shape, tile::elementTypeOf(block)), block);
}

Value broadcast(LocatedBuilder &builder, Value value, Shape shape) {
  auto type = RankedTensorType::get({shape.data(), shape.size()}, tile::elementTypeOf(value));
  return tile::isBlock(value) ? builder.createOrFold<tile::BroadcastOp>(type, value)
                              : tile::SplatOp::create(builder, type, value);
}

Value alongAxis(LocatedBuilder &builder, Value line, unsigned axis, size_t rank) {
  SmallVector<int64_t> shape(rank, 1);
  shape[axis] = tile::shapeOf(line)[0];
  return reshaped(builder, line, shape);
}

Value positionsAlong(LocatedBuilder &builder, Shape shape, unsigned axis) {
  auto line = RankedTensorType::get(shape[axis], builder.getI32Type());
  return alongAxis(builder, tile::RangeOp::create(builder, line), axis, shape.size());
}

std::pair<Value, Value> broadcastTogether(LocatedBuilder &builder, Value a, Value b) {
  SmallVector<int64_t> shape;
  for (auto [first, second] : llvm::zip_equal(tile::shapeOf(a), tile::shapeOf(b)))
    shape.push_back(std::max(first, second));
  return {broadcast(builder, a, shape), broadcast(builder, b, shape)};
}

Value transposed(LocatedBuilder &builder, Value block) {
  auto shape = llvm::to_vector(tile::shapeOf(block));
  auto order = llvm::to_vector(llvm::seq<int32_t>(static_cast<int32_t>(shape.size())));
  std::reverse(shape.end() - 2, shape.end());
  std::reverse(order.end() - 2, order.end());
  return builder.createOrFold<tile::TransposeOp>(
      RankedTensorType::get(shape, tile::elementTypeOf(block)), block, order);
}

std::pair<Value, Value> halvesAlong(LocatedBuilder &builder, Value block, unsigned axis) {
  auto half = llvm::to_vector(tile::shapeOf(block));
  half[axis] /= 2;
  int64_t inner = llvm::product_of(ArrayRef(half).drop_front(axis));
  Value pairs = reshaped(builder, block, {tile::elementsOf(block) / 2 / inner, 2, inner});
  Type type = RankedTensorType::get(half, tile::elementTypeOf(block));
  half.push_back(2);
  auto split = tile::SplitOp::create(builder, type, type,
                                     reshaped(builder, transposed(builder, pairs), half));
  return {split.getFirst(), split.getSecond()};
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

Operation *carryMore(Operation *loop, ValueRange initial, ValueRange next) {
  OperationState state(loop->getLoc(), loop->getName(), loop->getOperands(), loop->getResultTypes(),
                       loop->getAttrs());
  state.addOperands(initial);
  state.addTypes(llvm::to_vector(initial.getTypes()));
  for (Region &region : loop->getRegions()) {
    Operation *end = region.front().getTerminator();
    end->insertOperands(end->getNumOperands(), isa<scf::YieldOp>(end)
                                                   ? next
                                                   : region.getArguments().take_back(next.size()));
    state.addRegion()->takeBody(region);
  }
  Operation *longer = OpBuilder(loop).create(state);
  loop->replaceAllUsesWith(longer->getResults().drop_back(initial.size()));
  loop->erase();
  return longer;
}

Value addArgument(func::FuncOp kernel, StringRef name, Type type) {
  Builder builder(kernel.getContext());
  auto attributes = builder.getDictionaryAttr(
      builder.getNamedAttr(tile::kArgumentName, builder.getStringAttr(name)));
  std::ignore = kernel.insertArgument(kernel.getNumArguments(), type, attributes, kernel.getLoc());
  return kernel.getArguments().back();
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

tile::GetOp replaceByGet(tile::LoadOp load, Value ring) {
  LocatedBuilder builder(load.getLoc(), load);
  tile::SharedType slot = cast<tile::RingType>(ring.getType()).getSlot();
  auto get = tile::GetOp::create(builder, slot, ring);
  bool fillsWithZero = tile::isAllZero(load.getOther()) || tile::isAllTrue(load.getMask());
  for (Operation *user : llvm::make_early_inc_range(load->getUsers())) {
    if (fillsWithZero && isa<tile::ToSharedOp>(user) && user->getResult(0).getType() == slot) {
      user->replaceAllUsesWith(get);
      user->erase();
    }
  }
  if (!load->use_empty()) {
    Value block = tile::FromSharedOp::create(builder, load.getType(), get);
    if (!fillsWithZero)
      block = arith::SelectOp::create(builder, load.getMask(), block, load.getOther());
    load.replaceAllUsesWith(block);
  }
  load.erase();
  return get;
}

void eraseDeadCode(Operation *scope) {
  scope->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != scope && isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace tilewright
