#include "Messages.h"

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Bounds a slot of the ring. More scalars go in a further message, or are worked out twice.
constexpr unsigned kMaxScalars = 16;

bool isSlowDivision(Operation &op, AffineAnalysis &affine) {
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op) ||
      tile::isBlock(op.getResult(0)) || tile::constantOf(op.getOperand(1)))
    return false;
  std::optional<AffineForm> form = affine.formOf(op.getResult(0));
  return form && !affine.isKnownAtLaunch(form->first);
}

/// Such as the loop that counts another's iterations.
bool isScalarLoop(Operation &op) {
  return isa<LoopLikeOpInterface>(op) && !anyWithin(&op, [](Operation *inner) {
           return llvm::any_of(inner->getResults(), tile::isBlock);
         });
}

/// Moves before `end` the slow divisions after it that need nothing of it, such as those which find
/// the place of a tile's result.
void hoistSlowDivisions(Operation *end, AffineAnalysis &affine) {
  Block *block = end->getBlock();
  auto later = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(std::next(end->getIterator()), block->end())));
  for (Operation *division : later) {
    if (!isSlowDivision(*division, affine))
      continue;
    Slice slice(block->getParentOp(), [&](Value value) {
      Operation *op = value.getDefiningOp();
      return !op || op->getBlock() != block || op->isBeforeInBlock(end);
    });
    auto needed = llvm::to_vector(slice.add(division->getResults()).operations());
    if (!isPlainArithmetic(slice) || llvm::any_of(slice.values(), tile::isBlock))
      continue;
    llvm::sort(needed, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : needed)
      op->moveBefore(end);
  }
}

} // namespace

tile::RingType Message::ringType(MLIRContext *context) {
  auto block = RankedTensorType::get(kMaxScalars, IntegerType::get(context, 64));
  return tile::RingType::get(
      context, 2, tile::SharedType::get(context, block, LinearMap::identity(bitsOf(kMaxScalars))));
}

Operation *Message::buildPut(Value ring) const {
  Operation *next = fenced ? fenced : scalars.back().getDefiningOp()->getNextNode();
  LocatedBuilder builder(fenced ? fenced->getLoc() : scalars.back().getLoc(), next);
  return tile::PutScalarsOp::create(builder, ring, scalars, /*ordersMemory=*/fenced != nullptr);
}

Operation *Message::buildGet(Value ring) const {
  Operation *next = scalars.empty() ? fenced : scalars.front().getDefiningOp();
  LocatedBuilder builder(scalars.empty() ? fenced->getLoc() : scalars.back().getLoc(), next);
  return tile::GetScalarsOp::create(builder, ValueRange(scalars).getTypes(), ring,
                                    /*ordersMemory=*/fenced != nullptr);
}

std::optional<Message> messageToConsumers(Operation *end, AffineAnalysis &affine,
                                          RunningAhead &ahead) {
  auto hasToBeSent = [&](Operation *op) {
    return llvm::any_of(op->getResults(), [&](Value result) { return ahead.mustBeSent(result); });
  };
  hoistSlowDivisions(end, affine);
  Message message;
  bool isSlow = false;
  for (Operation &op : llvm::make_range(end->getBlock()->begin(), end->getIterator())) {
    if (anyWithin(&op, hasToBeSent))
      break;
    // A persistent thread block divides to find a program's id.
    bool isId = isa<tile::ProgramIdOp>(op);
    if (!isId && !isSlowDivision(op, affine) && !isScalarLoop(op))
      continue;
    for (Value result : op.getResults()) {
      if (result.getType().isInteger() && !result.use_empty() &&
          message.scalars.size() < kMaxScalars) {
        message.scalars.push_back(result);
        isSlow |= !isId;
      }
    }
  }
  return isSlow ? std::optional(message) : std::nullopt;
}

SmallVector<Message> messagesToProducer(func::FuncOp kernel, const Slice &producer,
                                        const llvm::SetVector<Operation *> &fenced) {
  SmallVector<Message> messages;
  kernel.walk([&](Block *block) {
    Message next;
    auto send = [&] {
      if (next.fenced || !next.scalars.empty())
        messages.push_back(std::exchange(next, {}));
    };
    for (Operation &op : *block) {
      if (fenced.contains(&op))
        next.fenced = &op;
      if (next.fenced || next.scalars.size() + op.getNumResults() > kMaxScalars ||
          (producer.operations().contains(&op) &&
           (op.getNumRegions() > 0 || !isMemoryEffectFree(&op))))
        send();
      for (Value result : op.getResults())
        if (producer.given().contains(result))
          next.scalars.push_back(result);
    }
    send();
  });
  return messages;
}

} // namespace tilewright
