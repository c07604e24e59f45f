#include "tilewright/Analysis/Index/Signs.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

using Premises = std::optional<SmallVector<Value>>;

/// Whether `holds` is true of `value`, given a rule that names the values of which it must be true
/// in turn. A value that a loop carries is its own premise, which is an induction on iterations.
bool follows(Value value, function_ref<Premises(Value)> rule) {
  llvm::SetVector<Value> open;
  open.insert(value);
  for (size_t next = 0; next < open.size(); ++next) {
    Premises premises = rule(open[next]);
    if (!premises)
      return false;
    open.insert_range(*premises);
  }
  return true;
}

/// Where a value only passes on the elements of others, those.
Premises alternativesOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto select = dyn_cast_or_null<arith::SelectOp>(op))
    return {{select.getTrueValue(), select.getFalseValue()}};
  Operation *owner = op ? op : value.getParentBlock()->getParentOp();
  if ((op && keepsValues(op)) || isa<scf::SCFDialect>(owner->getDialect()))
    return inputsOf(value);
  return std::nullopt;
}

Premises holdsIf(bool condition) { return condition ? Premises(std::in_place) : std::nullopt; }

std::optional<APFloat> floatOf(Value value) {
  auto constant = dyn_cast_or_null<FloatAttr>(tile::constantOf(value));
  return constant ? std::optional(constant.getValue()) : std::nullopt;
}

bool isNonNegativeConstant(Value value) {
  std::optional<APFloat> constant = floatOf(value);
  return constant && (!constant->isNegative() || constant->isZero());
}

bool isExponential(Operation *op) {
  auto call = dyn_cast_or_null<tile::LibdeviceOp>(op);
  return isa_and_nonnull<math::ExpOp, math::Exp2Op>(op) ||
         (call && llvm::is_contained<StringRef>(
                      {"__nv_exp", "__nv_expf", "__nv_exp2", "__nv_exp2f", "__nv_fast_expf"},
                      call.getSymbol()));
}

bool isMaximum(Operation *op) { return isa_and_nonnull<arith::MaxNumFOp, arith::MaximumFOp>(op); }

bool isNeverPositive(Value value) {
  return follows(value, [](Value each) -> Premises {
    Operation *op = each.getDefiningOp();
    if (auto difference = dyn_cast_or_null<arith::SubFOp>(op)) {
      Operation *larger = difference.getRhs().getDefiningOp();
      return holdsIf(isMaximum(larger) &&
                     llvm::is_contained(larger->getOperands(), difference.getLhs()));
    }
    if (isa_and_nonnull<arith::MulFOp>(op))
      for (unsigned side : {0, 1})
        if (isNeverNegative(op->getOperand(side)))
          return {{op->getOperand(1 - side)}};
    std::optional<APFloat> constant = floatOf(each);
    return constant ? holdsIf(constant->isNegative() || constant->isZero()) : alternativesOf(each);
  });
}

} // namespace

bool isNeverNegative(Value value) {
  return follows(value, [](Value each) -> Premises {
    Operation *op = each.getDefiningOp();
    if (floatOf(each))
      return holdsIf(isNonNegativeConstant(each));
    if (isExponential(op) || isa_and_nonnull<math::AbsFOp, math::SqrtOp, arith::UIToFPOp>(op) ||
        (isMaximum(op) && llvm::any_of(op->getOperands(), isNonNegativeConstant)))
      return holdsIf(true);
    if (isa_and_nonnull<arith::MulFOp, math::FmaOp>(op) && op->getOperand(0) == op->getOperand(1))
      return llvm::to_vector_of<Value>(op->getOperands().drop_front(2));
    auto reduce = dyn_cast_or_null<tile::ReduceOp>(op);
    Operation *arithmetic = reduce ? reduce.getSymmetricOperation() : op;
    if (isMaximum(arithmetic) ||
        isa_and_nonnull<arith::AddFOp, arith::MulFOp, math::FmaOp, tile::CastFloatOp, arith::ExtFOp,
                        arith::TruncFOp>(arithmetic))
      return inputsOf(each);
    return alternativesOf(each);
  });
}

bool isFiniteWeight(Value value) {
  return follows(value, [](Value each) -> Premises {
    if (std::optional<APFloat> constant = floatOf(each))
      return holdsIf(isNonNegativeConstant(each) && constant->isFinite());
    Operation *op = each.getDefiningOp();
    return isExponential(op) ? holdsIf(isNeverPositive(op->getOperand(0))) : alternativesOf(each);
  });
}

} // namespace tilewright
