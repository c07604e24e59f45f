#include "LayoutRules.h"

#include "tilewright/Layout/Fragments.h"

using namespace mlir;

namespace tilewright {
namespace {

/// From the index of a joined block to that of its halves.
LinearMap dropPairBit(Value joined) { return dropBits(tile::indexBitsOf(joined), 1); }

/// The joined block's layout in which each thread holds both halves of its pairs.
Layout withPairsInRegisters(const Layout &half, Value joined) {
  unsigned bits = tile::indexBitsOf(joined);
  Layout layout = half.then(LinearMap(splitBits((1U << bits) - 2)));
  layout.registerMask |= 1;
  return layout;
}

/// A layout for the halves. A thread bit that told them apart takes a register's bit instead.
Layout halvesOf(const Layout &pairs, Value joined) {
  uint32_t spare = pairs.registerMask & 1 ? 1 : pairs.registerMask & -pairs.registerMask;
  if (spare <= 1)
    return pairs.then(dropPairBit(joined));
  std::vector<uint32_t> swap = splitBits((1U << tile::indexBitsOf(joined)) - 1);
  std::swap(swap[0], swap[bitsOf(spare)]);
  return pairs.then(LinearMap(swap)).then(dropPairBit(joined));
}

} // namespace

Value workingBlockOf(Operation *op) {
  if (!isa<tile::ReduceOp, tile::HistogramOp>(op) && op->getNumResults() > 0 &&
      tile::isBlock(op->getResult(0)))
    return op->getResult(0);
  for (OpOperand &use : op->getOpOperands())
    if (tile::isBlock(use.get()) && !staysFormula(use))
      return use.get();
  return {};
}

bool staysFormula(OpOperand &use) {
  return isa<tile::PutBoxOp, tile::PrefetchOp>(use.getOwner()) ||
         (isa<tile::StoreBoxOp>(use.getOwner()) && use.getOperandNumber() > 0);
}

std::optional<Layout> operandLayout(OpOperand &use, const Layout &working) {
  Operation *op = use.getOwner();
  unsigned number = use.getOperandNumber();
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
    return working.then(*sourceIndex);
  if (auto join = dyn_cast<tile::JoinOp>(op))
    return working.then(dropPairBit(join.getResult()));
  if (isa<tile::SplitOp>(op))
    return withPairsInRegisters(working, use.get());
  if (isa<tile::MmaOp>(op) && number < 2)
    return (number == 0 ? operandA : operandB)(working, tile::shapeOf(op->getResult(0)),
                                               tile::shapeOf(use.get()),
                                               tile::elementBytesOf(use.get()));
  if ((isa<tile::GatherOp>(op) && number == 0) || isa<tile::PrintOp, tile::CallHostOp>(op))
    return std::nullopt;
  return working;
}

Layout resultLayout(Operation *op, const Layout &working, Team team) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return working.then(reductionMap(tile::shapeOf(reduce.getOperand(0)), reduce.getAxis()));
  return isa<tile::HistogramOp>(op) ? defaultLayout(op->getResult(0), team) : working;
}

std::optional<Layout> workingFromOperand(OpOperand &use, const Layout &operand) {
  Operation *op = use.getOwner();
  if (isa<tile::BroadcastOp, tile::MmaOp, tile::PrintOp, tile::CallHostOp>(op) ||
      (isa<tile::GatherOp>(op) && use.getOperandNumber() == 0))
    return std::nullopt;
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op))
    return operand.then(sourceIndex->inverse());
  if (auto join = dyn_cast<tile::JoinOp>(op))
    return withPairsInRegisters(operand, join.getResult());
  return isa<tile::SplitOp>(op) ? halvesOf(operand, use.get()) : operand;
}

bool followsItsUsers(Operation *op) {
  return !isa<tile::ReduceOp, tile::HistogramOp, tile::MmaOp>(op);
}

Layout defaultLayout(Value block, Team team) {
  uint32_t count = 1U << tile::indexBitsOf(block);
  unsigned vector =
      std::clamp(count / team.threads(), 1U, kVectorBytes / tile::elementBytesOf(block));
  return Layout::coalesced(splitBits(count - 1), vector, team);
}

} // namespace tilewright
