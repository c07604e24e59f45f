// The backward kernel works out a block's values again, without their effects, and then goes
// through its operations from last to first. A loop's body and a branch's arms are blocks of their
// own.
//
//     x = load(p)                     x = load(p)
//     y = exp(x)           ->         y = exp(x)
//     store(q, y)                     store(p.grad, load(q.grad) * y)
//
// An iteration that runs backward may need what the loop carried into it. Only that goes on the
// tape. If a loop may have more iterations than the tape has slots, it is taken in parts, from last
// to first, and runs forward once more for each.
//
// Where several loops pass over the same elements, the first one's backward, which comes last,
// works out the others' shares too. Their gradient is then written once.

#include "Expand.h"
#include "Marks.h"
#include "Picks.h"
#include "Pullbacks.h"
#include "Saved.h"
#include "Shadows.h"
#include "Shifts.h"
#include "Specialize.h"
#include "Utils/Copy.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tilewright {
namespace gradient {
namespace {

using Values = SmallVector<Value>;

class Sweep {
public:
  Sweep(Kernel kernel, const GradientRequest &request, ArrayRef<Rereads> rereads,
        std::optional<MatrixProduct> product)
      : kernel(kernel), tapeHoldsAll(request.tapeHoldsAll),
        consumesSeeds(llvm::is_contained(request.shadows, Shadow::Consumed)),
        builder(kernel.getLoc(), kernel.front().getTerminator()), activity(kernel, request),
        shadows(kernel, request, copies, product), tape(kernel) {
    for (const Rereads &each : rereads)
      noteRereads(each);
  }

  Backward run() {
    auto forward = operationsOf(kernel.front());
    for (Pick &pick : picks)
      pick.start(builder);
    sweep(forward);
    for (Pick &pick : picks)
      pick.writeEntry(builder);
    for (const Pick &pick : picks)
      pick.countHits();
    for (Operation *op : llvm::reverse(forward))
      op->erase();
    takeKnownValues(kernel);
    keepOnlyWhatIsNeeded(kernel.front());
    kernel.walk([](Operation *op) { refuseIfUnrepeatable(op); });
    return tape.finish();
  }

private:
  using Gradients = DenseMap<Value, Value>;

  /// One of the values that a loop carries, its place on the tape, and what stands in for it.
  struct Taped {
    size_t number;
    Tape::Entry entry;
    Value placeholder;
  };
  using Entries = SmallVector<Taped>;

  /// A loop that has been reversed, but for the shares of the loads that have a host.
  struct Pass {
    scf::ForOp loop;
    Values ofResults;
  };

  void noteRereads(const Rereads &rereads) {
    auto passes = llvm::filter_to_vector(
        rereads.passes, [&](tile::LoadOp load) { return activity.isActive(load); });
    // A seed that is consumed cannot be read again.
    if (!consumesSeeds)
      for (tile::LoadOp load : passes)
        hosts[load] = passes.front();
    if (Value list = shadows.listOf(rereads.argument))
      picks.emplace_back(rereads.pick, passes.empty() ? tile::LoadOp() : passes.front(),
                         kernel.getArgument(rereads.argument), list);
  }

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
    if (auto load = dyn_cast<tile::LoadOp>(op))
      return reverse(load);
    if (!isUsed)
      return;
    Values ofResults = gradientsOf(op->getResults());
    if (op->hasAttr(kProduct))
      shadows.depositProduct(builder, ofResults.front());
    Operation *copy = copyOf(op->getResult(0)).getDefiningOp();
    for (OpOperand &use : op->getOpOperands())
      if (activity.isActive(use.get()) && !(isa<tile::GatherOp>(op) && use.getOperandNumber() > 0))
        addGradient(use.get(), pullBack(builder, copy, use.getOperandNumber(), ofResults, tape));
  }

  void reverse(tile::LoadOp load) {
    Term all(builder, gradientsOf(load.getResult()).front());
    addGradient(load.getOther(), all.like(0).where(copyOf(load.getMask()), all));
    tile::LoadOp host = hosts.lookup(load);
    bool isBesideHost = host && host != load && host->getBlock() == load->getBlock();
    if (revisitedFor ? host == revisitedFor : isBesideHost)
      shares[host].push_back(all);
    if (revisitedFor || (host && host != load))
      return;

    for (const Pass &pass : passes.lookup(load))
      revisit(pass, load);
    for (Value share : std::exchange(shares[load], {}))
      all = all + Term(builder, share);
    builder.setLoc(load.getLoc());
    Value pointer = copyOf(load.getPointer());
    Value mask = copyOf(load.getMask());
    for (Pick &pick : picks) {
      if (pick.load == load)
        return pick.note(builder, pointer, mask, all);
      if (pick.host == load)
        all = pick.addTo(builder, pointer, mask, all);
    }
    shadows.deposit(builder, load, all);
  }

  /// Reverses the iteration of a later loop that loads what `host` now does, only for its shares.
  void revisit(const Pass &pass, tile::LoadOp host) {
    scf::ForOp loop = pass.loop;
    llvm::SaveAndRestore forHost(revisitedFor, host);
    Gradients outer = std::exchange(gradients, Gradients());
    copies.map(loop.getInductionVar(),
               copyOf(cast<scf::ForOp>(host->getParentOp()).getInductionVar()));
    copies.map(loop.getRegionIterArgs(), placeholdersFor(loop));
    for (auto [yielded, gradient] : llvm::zip(loop.getYieldedValues(), pass.ofResults))
      addGradient(yielded, gradient);
    sweep(operationsOf(*loop.getBody()));
    gradients = std::move(outer);
  }

  void notePass(scf::ForOp loop) {
    llvm::SetVector<Operation *> earlier;
    for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
      if (tile::LoadOp host = hosts.lookup(load); host && host->getParentOp() != loop)
        earlier.insert(host);
    for (Operation *host : earlier)
      passes[host].push_back({loop, llvm::map_to_vector(loop.getResults(), [&](Value result) {
                                return gradients.lookup(result);
                              })});
  }

  Values placeholdersFor(scf::ForOp loop) {
    return llvm::map_to_vector(loop.getResultTypes(), [&](Type type) -> Value {
      return UnrealizedConversionCastOp::create(builder, type, ValueRange()).getResult(0);
    });
  }

  void reverse(scf::IfOp branch) {
    Values captured = capturedBy(branch);
    Values before = gradientsOf(captured);
    SmallVector<Value *> noted;
    for (Pick &pick : picks)
      if (branch->isAncestor(pick.load))
        noted.append({&pick.address, &pick.gradient});
    auto valuesOf = [&](Values first) {
      llvm::append_range(first, llvm::make_pointee_range(noted));
      return first;
    };
    auto setNoted = [&](ValueRange values) {
      for (auto [each, value] : llvm::zip_equal(noted, values.take_back(noted.size())))
        *each = value;
    };
    Values initial = valuesOf(before);
    auto reversed = scf::IfOp::create(builder, ValueRange(initial).getTypes(),
                                      copyOf(branch.getCondition()), true, true);
    for (auto [arm, reversedArm] : llvm::zip(branch->getRegions(), reversed->getRegions())) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(&reversedArm.front());
      Gradients outer = std::exchange(gradients, Gradients());
      setGradients(captured, before);
      setNoted(initial);
      if (!arm.empty()) {
        for (auto [yielded, result] :
             llvm::zip(arm.front().back().getOperands(), branch.getResults()))
          addGradient(yielded, outer.lookup(result));
        sweep(operationsOf(arm.front()));
      }
      scf::YieldOp::create(builder, valuesOf(gradientsOf(captured)));
      gradients = std::move(outer);
    }
    setGradients(captured, reversed.getResults().take_front(captured.size()));
    setNoted(reversed.getResults());
  }

  void reverse(scf::ForOp loop) {
    notePass(loop);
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
    Values wanted = placeholdersFor(loop);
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
    Operation *whole = reversed;
    Entries entries = entriesFor(reversed, wanted);
    if (!entries.empty() && tapeHoldsAll)
      feedAtOnce(loop, index, entries);
    else if (!entries.empty())
      whole = feedInParts(loop, reversed, remaining, entries);
    else if (carried.empty() && !consumesSeeds)
      // Any order will do, and only a row that is read from its start stays in shared memory.
      index.replaceAllUsesWith(reversed.getInductionVar());
    builder.setInsertionPointAfter(whole);
    setGradients(captured, whole->getResults().slice(carried.size(), captured.size()));
    for (auto [argument, gradient] : llvm::zip(carried, whole->getResults()))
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

  /// For those of the placeholders for what the forward loop carries that `reversed` needs.
  Entries entriesFor(scf::ForOp reversed, ValueRange placeholders) {
    Slice needed = neededIn(*reversed.getBody());
    needed.add(reversed.getYieldedValues());
    Entries entries;
    for (auto [number, value] : llvm::enumerate(placeholders))
      if (needed.values().contains(value))
        entries.push_back({number, tape.addEntry(value.getType()), value});
    return entries;
  }

  /// The copy of `loop` that has run already writes the tape.
  void feedAtOnce(scf::ForOp loop, Value index, const Entries &entries) {
    auto forward = copyOf(loop.getResult(0)).getDefiningOp<scf::ForOp>();
    for (auto [number, entry, placeholder] : entries) {
      builder.setInsertionPointToStart(forward.getBody());
      tape.write(builder, entry, forward.getInductionVar(), forward.getRegionIterArg(number));
      builder.setInsertionPointAfterValue(index);
      placeholder.replaceAllUsesWith(tape.read(builder, entry, index));
    }
  }

  /// Returns the loop over the parts. `remaining` counts the iterations that are still to reverse.
  Operation *feedInParts(scf::ForOp loop, scf::ForOp reversed, arith::SubIOp remaining,
                         const Entries &entries) {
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
      for (const Taped &each : entries)
        tape.write(builder, each.entry, slot, carried[each.number]);
    });
    reversed->moveBefore(scf::YieldOp::create(builder, reversed.getResults()));
    reversed.getInitArgsMutable().assign(parts.getRegionIterArgs());
    reversed.setUpperBound(length);
    remaining.getLhsMutable().assign(end);

    builder.setInsertionPoint(entries.front().placeholder.getDefiningOp());
    Value slot = arith::SubIOp::create(builder, arith::SubIOp::create(builder, remaining, first),
                                       reversed.getStep());
    for (auto [number, entry, placeholder] : entries)
      placeholder.replaceAllUsesWith(tape.read(builder, entry, slot));
    return parts;
  }

  Kernel kernel;
  bool tapeHoldsAll;
  bool consumesSeeds;
  LocatedBuilder builder;
  Activity activity;
  IRMapping copies;
  Shadows shadows;
  Tape tape;
  /// Of the forward kernel's values, as far as the sweep has come in the present block.
  Gradients gradients;

  /// For each of several loads of the same elements, the first, which writes their gradient.
  DenseMap<Operation *, tile::LoadOp> hosts;
  /// By host.
  DenseMap<Operation *, Values> shares;
  DenseMap<Operation *, SmallVector<Pass>> passes;
  tile::LoadOp revisitedFor;
  SmallVector<Pick> picks;
};

/// Passes the product's sum through an operation that stands for an input of its own.
void markProduct(MatrixProduct product) {
  LocatedBuilder builder(product.dot.getLoc(), product.sum.getDefiningOp()->getNextNode());
  Value sum = product.sum;
  Value always = splatLike(builder, boolean(builder, true), sum);
  auto same = arith::SelectOp::create(builder, always, sum, zerosOf(builder, sum.getType()));
  sum.replaceAllUsesExcept(same, same);
  mark(same, kProduct);
}

} // namespace
} // namespace gradient

void prepareForGradient(Kernel kernel) {
  Facts facts;
  Options options;
  for (auto *pass : {expandWindows, expandPadding, simplify, countLoops, carryOffsets, simplify})
    pass(kernel, {facts, options});
}

Backward differentiate(Kernel kernel, const GradientRequest &request) {
  using namespace gradient;
  SmallVector<Rereads, 0> rereads;
  for (auto [number, kind] : llvm::enumerate(request.shadows))
    if (llvm::is_contained({Shadow::Stored, Shadow::Summed, Shadow::Patched}, kind))
      if (std::optional<Rereads> found = Rereads::of(kernel, number))
        rereads.push_back(*found);
  auto product = request.storesProduct ? MatrixProduct::of(kernel) : std::nullopt;
  if (product)
    markProduct(*product);
  // With `m = max(x * s)` known, `fma(x, s, -m)` would not be zero, and `exp` would magnify that.
  keepProductsRounded(kernel);
  markUnrepeatable(kernel, request);
  specialize(kernel, request);
  for (const Rereads &each : rereads)
    if (request.shadows[each.argument] == Shadow::Patched)
      movePickBehindPasses(each);
  expand(kernel, request);
  holdShiftsConstant(kernel, request);
  if (request.hasSaved)
    useSaved(kernel);
  kernel.setName((kernel.getName() + "_backward").str());
  return Sweep(kernel, request, rereads, product).run();
}

} // namespace tilewright
