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

void cloneSlice(const Slice &slice, Block &block, OpBuilder &builder, IRMapping &copies) {
  for (Operation &op : block) {
    if (!slice.operations().contains(&op))
      continue;
    if (op.getNumRegions() == 0) {
      builder.clone(op, copies);
      continue;
    }
    SmallVector<OpResult> results = llvm::filter_to_vector(
        op.getResults(), [&](Value result) { return slice.values().contains(result); });
    auto neededOf = [&](ValueRange all) {
      return llvm::map_to_vector(results, [&](OpResult r) { return all[r.getResultNumber()]; });
    };
    auto copiesOf = [&](ValueRange values) {
      return llvm::map_to_vector(values, [&](Value v) { return copies.lookupOrDefault(v); });
    };
    auto cloneBody = [&](Block &body, OpBuilder &inner) {
      cloneSlice(slice, body, inner, copies);
      scf::YieldOp::create(inner, op.getLoc(),
                           copiesOf(neededOf(body.getTerminator()->getOperands())));
    };

    Operation *copy = nullptr;
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      auto bounds = copiesOf(op.getOperands().take_front(loop.getNumControlOperands()));
      copy = scf::ForOp::create(builder, op.getLoc(), bounds[0], bounds[1], bounds[2],
                                copiesOf(neededOf(loop.getInitArgs())),
                                [&](OpBuilder &inner, Location, Value index, ValueRange carried) {
                                  copies.map(loop.getInductionVar(), index);
                                  copies.map(neededOf(loop.getRegionIterArgs()), carried);
                                  cloneBody(*loop.getBody(), inner);
                                });
    } else {
      auto branch = cast<scf::IfOp>(op);
      copy = scf::IfOp::create(
          builder, op.getLoc(), copies.lookupOrDefault(branch.getCondition()),
          [&](OpBuilder &inner, Location) { cloneBody(*branch.thenBlock(), inner); },
          [&](OpBuilder &inner, Location location) {
            if (branch.elseBlock())
              cloneBody(*branch.elseBlock(), inner);
            else
              scf::YieldOp::create(inner, location);
          });
    }
    copies.map(results, copy->getResults());
  }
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
