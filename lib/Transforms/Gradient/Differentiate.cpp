// The backward kernel works out a block's values again, without their effects, and then goes
// through its operations from last to first. A loop's body and a branch's arms are blocks of their
// own.
//
//     x = load(p)                     x = load(p)
//     y = exp(x)           ->         y = exp(x)
//     store(q, y)                     store(p.grad, load(q.grad) * y)
//
// An iteration that runs backward may need what the loop carried into it. Only that goes on the
// tape. A loop with more iterations than the tape has slots is taken in parts, from last to first,
// and runs forward once more for each.

#include "Expand.h"
#include "Pullbacks.h"
#include "Shadows.h"
#include "Utils/Copy.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {
namespace gradient {
namespace {

using Values = SmallVector<Value>;

class Sweep {
public:
  Sweep(Kernel kernel, const GradientRequest &request)
      : kernel(kernel), builder(kernel.getLoc(), kernel.front().getTerminator()),
        activity(kernel, request), shadows(kernel, request, copies), tape(kernel) {}

  Backward run() {
    auto forward = operationsOf(kernel.front());
    sweep(forward);
    for (Operation *op : llvm::reverse(forward))
      op->erase();
    keepOnlyWhatIsNeeded(kernel.front());
    kernel.walk([](Operation *op) { refuseIfUnrepeatable(op); });
    return tape.finish();
  }

private:
  using Gradients = DenseMap<Value, Value>;

  static SmallVector<Operation *> operationsOf(Block &block) {
    return llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  }

  Value copyOf(Value value) const { return copies.lookupOrDefault(value); }
  Values copiesOf(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return copyOf(value); });
  }

  Values gradientsOf(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) {
      Value known = gradients.lookup(value);
      return known ? known : zerosOf(builder, gradientTypeOf(value.getType()));
    });
  }

  void addGradient(Value value, Value share) {
    if (!share || !activity.isActive(value))
      return;
    Value &total = gradients[value];
    total = total ? arith::AddFOp::create(builder, total, share) : share;
  }

  void setGradients(ValueRange values, ValueRange totals) {
    for (auto [value, total] : llvm::zip_equal(values, totals))
      gradients[value] = total;
  }

  /// The active values from outside that an operation's regions use.
  Values capturedBy(Operation *op) {
    llvm::SetVector<Value> used;
    getUsedValuesDefinedAbove(op->getRegions(), used);
    return llvm::filter_to_vector(used, [&](Value value) { return activity.isActive(value); });
  }

  void sweep(ArrayRef<Operation *> operations) {
    for (Operation *op : operations)
      replay(builder, *op, copies);
    for (Operation *op : llvm::reverse(operations)) {
      if (!activity.matters(op))
        continue;
      builder.setLoc(op->getLoc());
      if (auto loop = dyn_cast<scf::ForOp>(op))
        reverse(loop);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        reverse(branch);
      else
        reverse(op);
    }
  }

  void reverse(Operation *op) {
    auto hasGradient = [&](Value result) { return gradients.contains(result); };
    bool isUsed = llvm::any_of(op->getResults(), hasGradient);
    if (isUsed && refuseIfUnrepeatable(op))
      return;
    if (std::optional<GlobalAccess> access = GlobalAccess::of(op); access && access->writes) {
      constexpr unsigned kValue = 2;
      return addGradient(op->getOperand(kValue), shadows.withdraw(builder, op));
    }
    if (!isUsed)
      return;
    Values ofResults = gradientsOf(op->getResults());
    if (auto load = dyn_cast<tile::LoadOp>(op)) {
      Term all(builder, ofResults.front());
      shadows.deposit(builder, load, all);
      return addGradient(load.getOther(), all.like(0).where(copyOf(load.getMask()), all));
    }
    Operation *copy = copyOf(op->getResult(0)).getDefiningOp();
    for (OpOperand &use : op->getOpOperands())
      if (activity.isActive(use.get()) && !(isa<tile::GatherOp>(op) && use.getOperandNumber() > 0))
        addGradient(use.get(), pullBack(builder, copy, use.getOperandNumber(), ofResults, tape));
  }

  void reverse(scf::IfOp branch) {
    Values captured = capturedBy(branch);
    Values before = gradientsOf(captured);
    auto reversed = scf::IfOp::create(builder, ValueRange(before).getTypes(),
                                      copyOf(branch.getCondition()), true, true);
    for (auto [arm, reversedArm] : llvm::zip(branch->getRegions(), reversed->getRegions())) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(&reversedArm.front());
      Gradients outer = std::exchange(gradients, Gradients());
      setGradients(captured, before);
      if (!arm.empty()) {
        for (auto [yielded, result] :
             llvm::zip(arm.front().back().getOperands(), branch.getResults()))
          addGradient(yielded, outer.lookup(result));
        sweep(operationsOf(arm.front()));
      }
      scf::YieldOp::create(builder, gradientsOf(captured));
      gradients = std::move(outer);
    }
    setGradients(captured, reversed.getResults());
  }

  void reverse(scf::ForOp loop) {
    Values carried;
    Values results;
    for (auto [argument, result] : llvm::zip(loop.getRegionIterArgs(), loop.getResults())) {
      if (activity.isActive(argument) || activity.isActive(result)) {
        carried.push_back(argument);
        results.push_back(result);
      }
    }
    Values captured = capturedBy(loop);
    Values initial = gradientsOf(results);
    initial.append(gradientsOf(captured));
    Value trips = copyOf(loop.getUpperBound());
    Value one = integerLike(builder, trips, 1);
    auto reversed = scf::ForOp::create(builder, integerLike(builder, trips, 0), trips, one, initial,
                                       [](OpBuilder &, Location, Value, ValueRange) {});

    builder.setInsertionPointToStart(reversed.getBody());
    auto remaining = arith::SubIOp::create(builder, trips, reversed.getInductionVar());
    Value index = arith::SubIOp::create(builder, remaining, one);
    Values wanted = llvm::map_to_vector(loop.getResultTypes(), [&](Type type) -> Value {
      return UnrealizedConversionCastOp::create(builder, type, ValueRange()).getResult(0);
    });
    copies.map(loop.getInductionVar(), index);
    copies.map(loop.getRegionIterArgs(), wanted);
    Gradients outer = std::exchange(gradients, Gradients());
    setGradients(captured, reversed.getRegionIterArgs().take_back(captured.size()));
    for (auto [argument, gradient] : llvm::zip(carried, reversed.getRegionIterArgs()))
      addGradient(loop.getTiedLoopYieldedValue(cast<BlockArgument>(argument))->get(), gradient);
    sweep(operationsOf(*loop.getBody()));
    Values next = gradientsOf(carried);
    next.append(gradientsOf(captured));
    scf::YieldOp::create(builder, next);
    gradients = std::move(outer);

    builder.setLoc(loop.getLoc());
    scf::ForOp whole = feedFromTape(loop, reversed, remaining, wanted);
    builder.setInsertionPointAfter(whole);
    setGradients(captured, whole.getResults().take_back(captured.size()));
    for (auto [argument, gradient] : llvm::zip(carried, whole.getResults()))
      addGradient(loop.getTiedLoopInit(cast<BlockArgument>(argument))->get(), gradient);
  }

  /// The iterations of `loop` from `first` up to `end`, each of which starts with `visit`.
  ValueRange runForward(scf::ForOp loop, Value first, Value end, ValueRange initial,
                        function_ref<void(Value, ValueRange)> visit) {
    auto copy = scf::ForOp::create(builder, first, end, integerLike(builder, first, 1), initial,
                                   [](OpBuilder &, Location, Value, ValueRange) {});
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(copy.getBody());
    visit(copy.getInductionVar(), copy.getRegionIterArgs());
    copies.map(loop.getBody()->getArguments(), copy.getBody()->getArguments());
    for (Operation *op : operationsOf(*loop.getBody()))
      replay(builder, *op, copies);
    scf::YieldOp::create(builder, copiesOf(loop.getYieldedValues()));
    return copy.getResults();
  }

  /// Replaces those of the placeholders for what `loop` carries that `reversed` needs. Returns the
  /// loop that then gives its results. `remaining` counts the iterations that are still to reverse.
  scf::ForOp feedFromTape(scf::ForOp loop, scf::ForOp reversed, arith::SubIOp remaining,
                          ValueRange wanted) {
    Slice needed = neededIn(*reversed.getBody());
    needed.add(reversed.getYieldedValues());
    SmallVector<std::pair<size_t, Tape::Entry>> entries;
    for (auto [number, value] : llvm::enumerate(wanted))
      if (needed.values().contains(value))
        entries.emplace_back(number, tape.addEntry(value.getType()));
    if (entries.empty())
      return reversed;

    builder.setInsertionPoint(reversed);
    Value zero = reversed.getLowerBound();
    Value trips = reversed.getUpperBound();
    Value slots = trips.getType().isInteger(64) ? widen(builder, tape.slots()) : tape.slots();
    auto parts = scf::ForOp::create(builder, zero, trips, slots, reversed.getInitArgs(),
                                    [](OpBuilder &, Location, Value, ValueRange) {});
    builder.setInsertionPointToStart(parts.getBody());
    Value end = arith::SubIOp::create(builder, trips, parts.getInductionVar());
    Value length = arith::MinSIOp::create(builder, end, slots);
    Value first = arith::SubIOp::create(builder, end, length);
    ValueRange atFirst =
        runForward(loop, zero, first, copiesOf(loop.getInitArgs()), [](Value, ValueRange) {});
    runForward(loop, first, end, atFirst, [&](Value index, ValueRange carried) {
      Value slot = arith::SubIOp::create(builder, index, first);
      for (auto [number, entry] : entries)
        tape.write(builder, entry, slot, carried[number]);
    });
    reversed->moveBefore(scf::YieldOp::create(builder, reversed.getResults()));
    reversed.getInitArgsMutable().assign(parts.getRegionIterArgs());
    reversed.setUpperBound(length);
    remaining.getLhsMutable().assign(end);

    builder.setInsertionPoint(wanted.front().getDefiningOp());
    Value slot = arith::SubIOp::create(builder, arith::SubIOp::create(builder, remaining, first),
                                       reversed.getStep());
    for (auto [number, entry] : entries)
      wanted[number].replaceAllUsesWith(tape.read(builder, entry, slot));
    return parts;
  }

  Kernel kernel;
  LocatedBuilder builder;
  Activity activity;
  IRMapping copies;
  Shadows shadows;
  Tape tape;
  /// Of the forward kernel's values, as far as the sweep has come in the present block.
  Gradients gradients;
};

} // namespace
} // namespace gradient

void prepareForGradient(Kernel kernel) {
  Facts facts;
  Options options;
  for (auto *pass : {simplify, countLoops, carryOffsets, simplify})
    pass(kernel, {facts, options});
}

Backward differentiate(Kernel kernel, const GradientRequest &request) {
  gradient::markUnrepeatable(kernel, request);
  gradient::expand(kernel, request);
  kernel.setName((kernel.getName() + "_backward").str());
  return gradient::Sweep(kernel, request).run();
}

} // namespace tilewright
