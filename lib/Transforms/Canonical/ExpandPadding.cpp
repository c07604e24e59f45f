// Rounds the sizes of blocks up to powers of two, which layouts need. The padding is harmless
// element by element. It is hidden from whatever reaches memory or crosses elements:
//
//     x = load(p, m) : 96              x = load(p, m & (range < 96)) : 128
//     reduce(x, max)            ->     reduce(where(range < 96, x, identity), max)

#include "Padding.h"
#include "tilewright/Dialect/RealSizes.h"
#include "tilewright/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Gives a reduction or a scan one more source, which says where the others are real, and has its
/// combiner pass over the rest. Replaces the operation.
Operation *skipping(Operation *op, Value isReal) {
  unsigned count = op->getNumOperands();
  Block &body = op->getRegion(0).front();
  Operation *yield = body.getTerminator();
  LocatedBuilder builder(op->getLoc(), yield);
  Value isSecondReal = body.addArgument(builder.getI1Type(), op->getLoc());
  Value isFirstReal = body.insertArgument(count, builder.getI1Type(), op->getLoc());
  for (OpOperand &both : yield->getOpOperands()) {
    Value first = body.getArgument(both.getOperandNumber());
    Value second = body.getArgument(count + 1 + both.getOperandNumber());
    Value withFirst = arith::SelectOp::create(builder, isSecondReal, both.get(), first);
    both.set(arith::SelectOp::create(builder, isFirstReal, withFirst, second));
  }
  yield->insertOperands(count, {arith::OrIOp::create(builder, isFirstReal, isSecondReal)});

  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrs());
  state.addOperands(isReal);
  state.addTypes(tile::withElementType(op->getResult(0).getType(), builder.getI1Type()));
  state.addRegion()->takeBody(op->getRegion(0));
  return OpBuilder(op).create(state);
}

/// Whether a combiner could loop for ever, or report something, on values that the user never had.
bool mayFailOnPadding(Region &combiner) {
  return llvm::any_of(combiner.getOps(), [](Operation &op) {
    return op.getNumRegions() != 0 || !isMemoryEffectFree(&op);
  });
}

class Expander {
public:
  explicit Expander(Kernel kernel)
      : kernel(kernel), padding(kernel), builder(kernel.getLoc(), kernel) {}

  void run() {
    if (padding.isEmpty())
      return;
    kernel.setType(builder.getFunctionType(kernel.front().getArgumentTypes(),
                                           kernel.front().getTerminator()->getOperandTypes()));
    SmallVector<Operation *> users;
    SmallVector<Operation *> renamings;
    kernel.walk([&](Operation *op) {
      (isa<tile::ReshapeOp, tile::ResizeOp, tile::PromiseOp>(op) ? renamings : users).push_back(op);
    });
    for (Operation *op : users)
      hideFrom(op);
    // These go last, and from the last back, since one value cannot keep the real shapes of two.
    for (Operation *op : llvm::reverse(renamings))
      resolve(op);
  }

private:
  bool isPadded(Value value) const { return padding.isPadded(value); }

  void moveTo(Operation *op) {
    builder.setLoc(op->getLoc());
    builder.setInsertionPoint(op);
  }

  void hideFrom(Operation *op) {
    moveTo(op);
    if (isa<tile::CombiningOp>(op) && mayFailOnPadding(op->getRegion(0)))
      repeatIntoPadding(op);
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](tile::AtomicCasOp cas) { swapForItself(cas); })
        .Case([&](tile::GlobalAccessOp) { maskOff(op->getOpOperand(1)); })
        .Case([&](tile::HistogramOp histogram) { count(histogram); })
        .Case([&](tile::ReduceOp reduce) { reduceReal(reduce); })
        .Case([&](tile::ScanOp scan) {
          // The padding comes last, so it reaches real elements only in reverse.
          if (scan.getReverse())
            combineReal(scan, scan.getSymmetricOperation(), scan.getAxis());
        })
        .Case([&](tile::DotOp dot) { multiply(dot, {}, 1); })
        .Case([&](tile::ScaledDotOp dot) {
          bool isPacked = tile::elementTypeOf(dot.getA()).isInteger(8) && !dot.getPacksAAcross();
          multiply(dot, dot->getOpOperands().drop_front(3), isPacked ? 2 : 1);
        })
        .Case<tile::AssertOp, tile::AssumeOp>([&](Operation *) {
          op->setOperand(0, padding.filled(builder, op->getOperand(0), builder.getBoolAttr(true)));
        })
        .Case<tile::MapOp, tile::InlineAsmOp>([&](Operation *) {
          // Assembly with an effect has no padding, but it may load, and so may a map's body.
          if (auto assembly = dyn_cast<tile::InlineAsmOp>(op);
              !assembly || assembly.mayAccessMemory())
            repeatIntoPadding(op);
        })
        .Case([&](tile::PrintOp print) { noteShapes(print); });
  }

  void repeatIntoPadding(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(padding.repeated(builder, operand.get()));
  }

  void maskOff(OpOperand &mask) {
    if (Value isReal = padding.realElementsOf(builder, mask.get()))
      mask.set(tile::isAllTrue(mask.get()) ? isReal
                                           : arith::AndIOp::create(builder, mask.get(), isReal));
  }

  /// It has no mask, so the padding swaps a real element for itself.
  void swapForItself(tile::AtomicCasOp cas) {
    if (Value isReal = padding.realElementsOf(builder, cas.getPointer())) {
      cas.getPointerMutable().set(padding.repeated(builder, cas.getPointer()));
      cas.getValueMutable().set(
          arith::SelectOp::create(builder, isReal, cas.getValue(), cas.getExpected()));
    }
  }

  /// If the operands are all reshaped from one padded shape, takes their sources instead. For an
  /// operation that takes its elements in any order, that spares the gathers.
  bool skipReshapes(Operation *op) {
    SmallVector<Value> sources;
    for (Value operand : op->getOperands()) {
      auto reshape = operand.getDefiningOp<tile::ReshapeOp>();
      if (!reshape || !isPadded(reshape) || tile::shapeOf(reshape).size() != 1)
        return false;
      sources.push_back(reshape.getSource());
    }
    if (!llvm::all_equal(
            llvm::map_to_vector(sources, [&](Value x) { return padding.realShapeOf(x); })))
      return false;
    op->setOperands(sources);
    return true;
  }

  void flattenOperands(Operation *op) {
    moveTo(op);
    for (OpOperand &operand : op->getOpOperands())
      operand.set(flattened(builder, operand.get()));
  }

  void count(tile::HistogramOp histogram) {
    bool hasSkipped = skipReshapes(histogram);
    maskOff(histogram->getOpOperand(1));
    if (hasSkipped)
      flattenOperands(histogram);
  }

  void reduceReal(tile::ReduceOp reduce) {
    if (skipReshapes(reduce))
      flattenOperands(combineReal(reduce, reduce.getSymmetricOperation(), std::nullopt));
    else
      combineReal(reduce, reduce.getSymmetricOperation(), reduce.getAxis());
  }

  /// `symmetric` is the combiner's only operation, or null. Gives what takes `op`'s place.
  Operation *combineReal(Operation *op, Operation *symmetric, std::optional<unsigned> axis) {
    if (auto identity = symmetric ? arith::getNeutralElement(symmetric) : std::nullopt) {
      op->setOperand(0, padding.filled(builder, op->getOperand(0), *identity, axis));
      return op;
    }
    Value isReal = padding.realElementsOf(builder, op->getOperand(0), axis);
    if (!isReal)
      return op;
    Operation *longer = skipping(op, isReal);
    for (auto [from, to] : llvm::zip(op->getResults(), longer->getResults()))
      padding.replace(from, to);
    op->erase();
    return longer;
  }

  /// Each element of the first operand holds `packed` along K.
  void multiply(Operation *dot, MutableArrayRef<OpOperand> scales, int64_t packed) {
    auto note = [&](StringRef name, int64_t size) {
      if (!llvm::isPowerOf2_64(size))
        dot->setAttr(name, builder.getI64IntegerAttr(size));
    };
    note(tile::kRealK, packed * padding.realShapeOf(dot->getOperand(0)).back());
    note(tile::kRealColumns, padding.realShapeOf(dot->getResult(0)).back());

    auto fillWithZeros = [&](OpOperand &operand, unsigned axis) {
      TypedAttr zero = builder.getZeroAttr(tile::elementTypeOf(operand.get()));
      operand.set(padding.filled(builder, operand.get(), zero, axis));
    };
    unsigned last = tile::shapeOf(dot->getResult(0)).size() - 1;
    fillWithZeros(dot->getOpOperand(0), last);
    fillWithZeros(dot->getOpOperand(1), last - 1);
    for (OpOperand &scale : scales)
      fillWithZeros(scale, last);
  }

  void noteShapes(tile::PrintOp print) {
    if (llvm::none_of(print.getValues(), [&](Value value) { return isPadded(value); }))
      return;
    auto shapes = llvm::map_to_vector(print.getValues(), [&](Value value) -> Attribute {
      return builder.getDenseI64ArrayAttr(padding.realShapeOf(value));
    });
    print->setAttr(tile::kRealShapes, builder.getArrayAttr(shapes));
  }

  void resolve(Operation *op) {
    moveTo(op);
    auto reshape = dyn_cast<tile::ReshapeOp>(op);
    if (reshape && padding.movesNothing(reshape))
      return;
    // A promise says nothing of the padding, and so goes if there is any.
    if (isa<tile::PromiseOp>(op) && !isPadded(op->getResult(0)))
      return;
    if (!op->use_empty())
      op->getResult(0).replaceAllUsesWith(reshape ? padding.gathered(builder, reshape)
                                                  : op->getOperand(0));
    op->erase();
  }

  Kernel kernel;
  Padding padding;
  LocatedBuilder builder;
};

} // namespace

void expandPadding(Kernel kernel, const Planning &) { Expander(kernel).run(); }

} // namespace tilewright
