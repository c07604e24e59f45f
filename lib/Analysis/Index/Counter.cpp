#include "tilewright/Analysis/Index/Counter.h"

#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The constant that each iteration adds to a carried value.
std::optional<int64_t> stepOf(scf::WhileOp loop, unsigned number) {
  Operation *next = loop.getYieldedValues()[number].getDefiningOp();
  if (!isa_and_nonnull<arith::AddIOp, arith::SubIOp>(next) ||
      next->getOperand(0) != loop.getAfterArguments()[number])
    return std::nullopt;
  std::optional<int64_t> amount = tile::integerOf(next->getOperand(1));
  if (!amount || !llvm::isInt<31>(*amount))
    return std::nullopt;
  return isa<arith::SubIOp>(next) ? -*amount : *amount;
}

} // namespace

std::optional<Counter> Counter::of(scf::WhileOp loop, unsigned side) {
  using enum arith::CmpIPredicate;
  auto test = loop.getConditionOp().getCondition().getDefiningOp<arith::CmpIOp>();
  if (!test || !llvm::is_contained({slt, sle, sgt, sge}, test.getPredicate()) ||
      !llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()))
    return std::nullopt;
  Value tested = test->getOperand(side);
  if (auto wide = tested.getDefiningOp<arith::ExtSIOp>())
    tested = wide.getIn();
  auto counter = dyn_cast<BlockArgument>(tested);
  if (!counter || counter.getOwner() != loop.getBeforeBody() || !mayBeIndex(counter))
    return std::nullopt;
  int64_t step = stepOf(loop, counter.getArgNumber()).value_or(0);
  bool rises = llvm::is_contained({slt, sle}, test.getPredicate()) == (side == 0);
  if (!llvm::isPowerOf2_64(std::abs(step)) || rises != (step > 0))
    return std::nullopt;
  return Counter{counter.getArgNumber(), step, test->getOperand(1 - side),
                 llvm::is_contained({sle, sge}, test.getPredicate())};
}

} // namespace tilewright
