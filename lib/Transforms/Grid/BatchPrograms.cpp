// Lets one team run several tiny programs at once, as one program with one more axis.
//
//     row = program_id(0)                 rows = 32 * program_id(0) + arange(32)
//     x = load(p + row * n + col)   ->    x = load(p + rows[:, None] * n + col, rows[:, None] < G)
//     m = max(x, axis=0)                  m = max(x, axis=1)
//
// G is the grid's first size. Only what depends on the program gets the axis. A branch that some
// programs take becomes masks and selects; a loop must run equally often in all of them, and so
// cannot be in such a branch.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Planning/Team.h"
#include "tilewright/Transforms/Gradient.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isFirstProgramId(Operation *op) {
  auto id = dyn_cast<tile::ProgramIdOp>(op);
  return id && id.getAxis() == 0;
}

bool isAccess(Operation *op) { return isa<tile::LoadOp, tile::StoreOp>(op); }

/// Whether it is harmless for a program that would not have run it, whatever its operands then are.
bool mayRunInVain(Operation *op) { return !isa<LoopLikeOpInterface, tile::InlineAsmOp>(op); }

/// The values and operations that differ between the programs of a batch.
class Variation {
public:
  explicit Variation(Kernel kernel) {
    kernel.walk([&](Operation *op) {
      if (isFirstProgramId(op))
        reach(op);
      for (Junction &junction : junctionsOf(op))
        for (OpOperand *source : junction.sources)
          targets[source] = junction.targets;
    });
    for (size_t next = 0; next < values.size(); ++next)
      for (OpOperand &use : values[next].getUses())
        follow(use);
  }

  llvm::SetVector<Value> values;
  /// Apart from control flow.
  llvm::SetVector<Operation *> operations;
  llvm::SetVector<Operation *> branches;
  /// An operation that cannot take the new axis.
  Operation *obstacle = nullptr;

  /// The operands that are passed to varying values through control flow.
  SmallVector<OpOperand *> passedOperands(Kernel kernel) const {
    SmallVector<OpOperand *> passed;
    kernel.walk([&](Operation *op) {
      for (Junction &junction : junctionsOf(op))
        if (values.contains(junction.targets.front()))
          llvm::append_range(passed, junction.sources);
    });
    return passed;
  }

private:
  void follow(OpOperand &use) {
    Operation *op = use.getOwner();
    if (auto found = targets.find(&use); found != targets.end()) {
      values.insert_range(found->second);
    } else if (isa<scf::IfOp>(op) && !isInCombiner(op)) {
      branches.insert(op);
      values.insert_range(op->getResults());
      op->walk([&](Operation *inner) {
        if (isAccess(inner))
          reach(inner);
        else if (!mayRunInVain(inner))
          obstacle = inner;
      });
    } else {
      reach(op);
    }
  }

  void reach(Operation *op) {
    bool takesAxis = op->hasTrait<OpTrait::Elementwise>() ||
                     isa<tile::ProgramIdOp, tile::SplatOp, tile::RearrangingOp, tile::JoinOp,
                         tile::SplitOp, tile::GatherOp, tile::CombiningOp, tile::StoreOp>(op);
    if (!takesAxis || isInCombiner(op) || anyWithin(op, std::not_fn(mayRunInVain)))
      obstacle = op;
    operations.insert(op);
    values.insert_range(op->getResults());
  }

  static bool isInCombiner(Operation *op) {
    for (Operation *parent = op->getParentOp(); parent; parent = parent->getParentOp())
      if (isa<tile::TileDialect>(parent->getDialect()))
        return true;
    return false;
  }

  DenseMap<OpOperand *, SmallVector<Value, 2>> targets;
};

void restrict(Operation *access, Value condition) {
  LocatedBuilder builder(access->getLoc(), access);
  OpOperand &mask = isa<tile::LoadOp>(access) ? cast<tile::LoadOp>(access).getMaskMutable()
                                              : cast<tile::StoreOp>(access).getMaskMutable();
  mask.set(
      builder.createOrFold<arith::AndIOp>(splatLike(builder, condition, mask.get()), mask.get()));
}

/// A branch that hardly any program takes, and that a batch can therefore mostly skip.
bool isSkippable(scf::IfOp branch) {
  return branch->hasAttr(kRarelyTaken) && branch.getNumResults() == 0 &&
         branch.getElseRegion().empty();
}

/// Lets the batch take the branch if any of its programs does. `conditions` has the new axis.
void takeIfAny(scf::IfOp branch, Value conditions) {
  LocatedBuilder builder(branch.getLoc(), branch);
  Type i32 = builder.getI32Type();
  Value flags =
      arith::ExtUIOp::create(builder, tile::withElementType(conditions.getType(), i32), conditions);
  auto any = tile::ReduceOp::create(builder, i32, flags, 0);
  Value zero = integer(builder, i32, 0);
  branch.getConditionMutable().assign(
      arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, any.getResult(0), zero));
  Block *body =
      builder.createBlock(&any.getCombiner(), {}, {i32, i32}, {any.getLoc(), any.getLoc()});
  tile::YieldOp::create(
      builder,
      arith::OrIOp::create(builder, body->getArgument(0), body->getArgument(1)).getResult());
}

/// Runs both sides of a branch, each with its accesses masked.
void flatten(scf::IfOp branch) {
  LocatedBuilder builder(branch.getLoc(), branch);
  Value condition = branch.getCondition();
  Value opposite = arith::XOrIOp::create(builder, condition, boolean(builder, true));
  for (auto [region, taken] : llvm::zip(branch->getRegions(), std::array{condition, opposite})) {
    if (region.empty())
      continue;
    region.walk([&](Operation *op) {
      if (isAccess(op))
        restrict(op, taken);
    });
    while (!llvm::hasSingleElement(region.front()))
      region.front().front().moveBefore(branch);
  }
  for (OpResult result : branch.getResults()) {
    unsigned number = result.getResultNumber();
    result.replaceAllUsesWith(arith::SelectOp::create(
        builder, splatLike(builder, condition, result), branch.thenYield().getOperand(number),
        branch.elseYield().getOperand(number)));
  }
  branch.erase();
}

/// Masks off the programs past the grid's end. The first of a batch always exists, so accesses that
/// all programs make alike need no mask.
void maskMissingPrograms(Kernel kernel) {
  auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Value id = tile::ProgramIdOp::create(builder, 0);
  Value exists = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, id,
                                       tile::NumProgramsOp::create(builder, 0));
  for (Operation *op : Variation(kernel).operations)
    if (isAccess(op))
      restrict(op, exists);
}

class Widening {
public:
  Widening(Kernel kernel, int64_t batch) : kernel(kernel), batch(batch), variation(kernel) {}

  void run() {
    for (Value value : variation.values)
      value.setType(withBatch(value.getType(), batch));
    for (OpOperand *use : variation.passedOperands(kernel))
      spread(*use);
    for (Operation *op : variation.operations) {
      for (OpOperand &use : op->getOpOperands())
        spread(use);
      shiftAxes(op);
    }
    for (Operation *op : variation.operations)
      if (isa<tile::ProgramIdOp, tile::SplatOp>(op))
        replace(op);
  }

private:
  static RankedTensorType withBatch(Type type, int64_t size) {
    SmallVector<int64_t> shape = {size};
    llvm::append_range(shape, tile::shapeOf(type));
    return RankedTensorType::get(shape, tile::elementTypeOf(type));
  }

  /// Repeats an operand that is the same for all programs.
  void spread(OpOperand &use) {
    Value value = use.get();
    if (variation.values.contains(value))
      return;
    Operation *user = use.getOwner();
    LocatedBuilder builder(user->getLoc(), user);
    Type type = withBatch(value.getType(), batch);
    if (Value scalar = tile::isBlock(value) ? scalarOf(builder, value) : value)
      return use.set(tile::SplatOp::create(builder, type, scalar));
    Value row = tile::ReshapeOp::create(builder, withBatch(value.getType(), 1), value);
    use.set(tile::BroadcastOp::create(builder, type, row));
  }

  static void shiftAxes(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tile::ReduceOp, tile::ScanOp, tile::GatherOp>(
            [](auto along) { along.setAxis(along.getAxis() + 1); })
        .Case([](tile::TransposeOp transpose) {
          SmallVector<int32_t> order = {0};
          for (int32_t axis : transpose.getOrder())
            order.push_back(axis + 1);
          transpose.setOrder(order);
        })
        .Case([](tile::PromiseOp promise) {
          // A scalar's promise is about its value alone, which only `multiple` can be.
          SmallVector<int64_t> amounts = {1};
          if (tile::shapeOf(promise.getResult()).size() > 1)
            llvm::append_range(amounts, promise.getAmounts());
          else if (promise.getKind() == tile::Promise::Multiple)
            return;
          promise.setAmounts(amounts);
        });
  }

  void replace(Operation *op) {
    LocatedBuilder builder(op->getLoc(), op);
    Value result = op->getResult(0);
    Value replacement;
    if (isa<tile::SplatOp>(op)) {
      SmallVector<int64_t> column(tile::shapeOf(result).size(), 1);
      column[0] = batch;
      Type type = RankedTensorType::get(column, tile::elementTypeOf(result));
      replacement = tile::BroadcastOp::create(
          builder, result.getType(), tile::ReshapeOp::create(builder, type, op->getOperand(0)));
    } else {
      Value size = integer(builder, builder.getI32Type(), batch);
      Value first = arith::MulIOp::create(builder, tile::ProgramIdOp::create(builder, 0), size);
      replacement = arith::AddIOp::create(builder, splatLike(builder, first, result),
                                          tile::RangeOp::create(builder, result.getType()));
    }
    result.replaceAllUsesWith(replacement);
    op->erase();
  }

  Kernel kernel;
  int64_t batch;
  Variation variation;
};

/// Prints and assertions name their program.
Operation *firstReport(Kernel kernel) {
  Operation *found = nullptr;
  kernel.walk([&](Operation *op) {
    if (!found && isa<tile::PrintOp, tile::PrintfOp, tile::CallHostOp, tile::AssertOp>(op))
      found = op;
  });
  return found;
}

} // namespace

void batchPrograms(Kernel kernel, const Planning &planning) {
  unsigned size = batchSizeFor(Workload(kernel), planning);
  if (size == 1)
    return;
  Variation variation(kernel);
  if (Operation *obstacle = variation.obstacle ? variation.obstacle : firstReport(kernel)) {
    remark(obstacle, "no-batch") << "this keeps the tiny programs from sharing a thread block";
    return;
  }
  SmallVector<std::pair<scf::IfOp, Value>> skippable;
  for (auto branch : llvm::map_range(variation.branches, llvm::CastTo<scf::IfOp>)) {
    if (!isSkippable(branch)) {
      flatten(branch);
      continue;
    }
    Value taken = skippable.emplace_back(branch, branch.getCondition()).second;
    branch->walk([&](Operation *op) {
      if (isAccess(op))
        restrict(op, taken);
    });
    LocatedBuilder builder(branch.getLoc(), branch);
    branch.getConditionMutable().assign(boolean(builder, true));
  }
  maskMissingPrograms(kernel);

  tile::Schedule schedule = tile::Schedule::of(kernel);
  schedule.programsPerBlock = size;
  schedule.attachTo(kernel);
  Widening(kernel, schedule.programsPerBlock).run();
  for (auto [branch, conditions] : skippable)
    takeIfAny(branch, conditions);
  simplify(kernel, planning);
  remark(kernel, "batch") << schedule.programsPerBlock << " programs share a thread block";
}

} // namespace tilewright
