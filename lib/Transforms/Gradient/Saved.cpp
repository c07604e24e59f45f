// A reduction of a whole row costs the backward a pass over that row, or a wait for all threads.
// Its result takes next to no memory, so the forward stores it and the backward loads it:
//
//     total = sum(e)                           total = load(saved + program)
//     store(saved + program, total)            ...
//
// The backward is derived from the kernel that has the stores, so the two agree on their places.

#include "Saved.h"

#include "Marks.h"
#include "Pullbacks.h"
#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright {
namespace gradient {
namespace {

/// The backward loads them all at its start, and holds them in registers.
constexpr size_t kMostSaved = 8;

/// Blocks still have the sizes that the user gave them.
int64_t sizeOf(Value value) { return llvm::product_of(tile::shapeOf(value), int64_t{1}); }

/// The backward may round a block differently. None of its elements need then equal a saved
/// maximum.
bool comparesWithExtreme(Operation *op, Kernel kernel) {
  return isa<arith::CmpFOp>(op) && llvm::none_of(op->getOperands(), tile::constantOf) &&
         llvm::any_of(Slice(kernel).add(op->getResults()).operations(), reducesToExtreme);
}

/// Whether its results follow from its operands, and from the tensors that those point into.
bool isRepeatable(Operation *op) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return reducesToExtreme(op) || isa_and_nonnull<arith::AddFOp>(reduce.getSymmetricOperation());
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return !tile::holdsPointers(load);
  return isa<scf::SCFDialect>(op->getDialect()) ||
         (isPure(op) && !isa<tile::CastPointerOp, tile::InlineAsmOp>(op));
}

/// Whether each program comes there at most once, and the backward's does if the forward's did.
bool isOnOnePath(Operation *op, Kernel kernel) {
  for (op = op->getParentOp(); op != kernel; op = op->getParentOp()) {
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!branch ||
        llvm::any_of(Slice(kernel).add(branch).operations(), llvm::IsaPred<arith::CmpFOp>))
      return false;
  }
  return true;
}

/// The floats that a reduction or a loop gives, if all are far smaller than what it takes in.
SmallVector<Value> summariesOf(Operation *op, int64_t leastRatio) {
  if (!isa<tile::ReduceOp, LoopLikeOpInterface>(op))
    return {};
  int64_t largest = 0;
  op->walk(
      [&](tile::ReduceOp reduce) { largest = std::max(largest, sizeOf(reduce.getOperand(0))); });
  SmallVector<Value> found;
  for (Value result : op->getResults()) {
    if (result.use_empty() || !isa<FloatType>(tile::elementTypeOf(result)))
      continue;
    if (!tile::elementTypeOf(result).isF32() || sizeOf(result) * leastRatio > largest)
      return {};
    found.push_back(result);
  }
  return found;
}

/// A short block stays in the backward's registers, and is reduced sooner than a load would arrive.
bool walksFar(Kernel kernel, int64_t leastRatio) {
  constexpr int64_t kLongBlock = 32;
  return anyWithin(kernel, [&](Operation *op) {
    return isa<LoopLikeOpInterface>(op) ||
           (isa<tile::ReduceOp>(op) && sizeOf(op->getOperand(0)) >= kLongBlock * leastRatio);
  });
}

/// Whether it runs each time that its value is worked out. A value may since have left its branch,
/// or have been merged with an equal one outside.
bool storesWhenever(tile::StoreOp store, Kernel kernel) {
  Operation *source = store.getValue().getDefiningOp();
  Slice mask(kernel);
  return source && source->getBlock() == store->getBlock() && !dependsOnProgram(store.getMask()) &&
         llvm::none_of(mask.add(store.getMask()).values(), llvm::IsaPred<BlockArgument>);
}

void storeAll(Kernel kernel, ArrayRef<Value> values, int64_t elements) {
  auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Value memory = addArgument(kernel, "saved",
                             tile::PointerType::get(kernel.getContext(), builder.getF32Type()));
  Value program = programNumber(builder);
  Value offset = arith::MulIOp::create(builder, program, integerLike(builder, program, elements));
  Value next = tile::AddPointerOp::create(builder, memory, offset);
  for (Value value : values) {
    Value pointer = next;
    if (tile::isBlock(value)) {
      Value range = tile::RangeOp::create(
          builder, RankedTensorType::get(sizeOf(value), builder.getI32Type()));
      range = reshaped(builder, range, cast<ShapedType>(value.getType()).getShape());
      pointer = tile::AddPointerOp::create(builder, splatLike(builder, next, range), range);
    }
    next = tile::AddPointerOp::create(builder, next, integerLike(builder, program, sizeOf(value)));
    Value all = splatLike(builder, boolean(builder, true), value);
    LocatedBuilder after(value.getLoc(), value.getDefiningOp()->getNextNode());
    tile::StoreOp::create(after, pointer, all, value);
  }
}

} // namespace

void useSaved(Kernel kernel) {
  AliasAnalysis aliases(kernel);
  SmallVector<tile::StoreOp> stores;
  kernel.walk([&](tile::StoreOp store) {
    if (aliases.rootsOf(store.getPointer()).arguments[kernel.getNumArguments() - 1])
      stores.push_back(store);
  });
  // A maximum with a gradient looks for the elements that equal it, and so needs its own result.
  auto mustBeExact = [](Operation *op) { return reducesToExtreme(op) && !isHeldConstant(op); };
  llvm::erase_if(stores, [&](tile::StoreOp store) {
    return llvm::any_of(Slice(kernel).add(store.getValue()).operations(), mustBeExact);
  });
  for (tile::StoreOp store : stores) {
    Value value = store.getValue();
    Slice place(kernel,
                [&](Value each) { return llvm::is_contained(kernel.getArguments(), each); });
    if (!storesWhenever(store, kernel) || tile::constantOf(value) ||
        !isPlainArithmetic(place.add({store.getPointer(), store.getMask()})))
      continue;
    auto builder = LocatedBuilder::atBlockBegin(store.getLoc(), &kernel.front());
    IRMapping copies;
    copyFlat(place, kernel, builder, copies);
    Value loaded =
        tile::LoadOp::create(builder, copies.lookupOrDefault(store.getPointer()),
                             copies.lookup(store.getMask()), zerosOf(builder, value.getType()));
    if (Value known = knownValueOf(value))
      known.replaceAllUsesWith(loaded);
    else
      giveKnownValue(value, loaded);
  }
}

} // namespace gradient

Saving saveForBackward(Kernel kernel, int64_t leastRatio) {
  using namespace gradient;
  if (!walksFar(kernel, leastRatio) || anyWithin(kernel, [&](Operation *op) {
        return isa<tile::ProductOp>(op) || comparesWithExtreme(op, kernel);
      }))
    return {};
  SmallVector<Value> values;
  Slice all(kernel);
  kernel.walk([&](Operation *op) {
    SmallVector<Value> own = summariesOf(op, leastRatio);
    if (own.empty() || values.size() + own.size() > kMostSaved || !isOnOnePath(op, kernel) ||
        !llvm::all_of(Slice(kernel).add(op).add(own).operations(), isRepeatable))
      return;
    values.append(own);
    all.add(op).add(own);
  });

  Saving saving;
  for (BlockArgument argument : kernel.getArguments())
    if (tile::holdsPointers(argument) && all.values().contains(argument))
      saving.sources.push_back(argument.getArgNumber());
  saving.elements = llvm::sum_of(llvm::map_range(values, sizeOf), int64_t{0});
  storeAll(kernel, values, saving.elements);
  return saving;
}

} // namespace tilewright
