// Has the launcher check that a program's offset does not wrap, where an access depends on its
// sign.
//
//     i = pid * 1024 + arange(1024)           i = pid * 1024 (no wrap) + arange(1024)
//     load(mean + i // 3136)            ->    load(mean + i // 3136)        if programs <= 2^21
//
// Signed `//` and `%` group only values that are not negative. With that settled before the launch,
// the kernel needs no second way to make the access, and a thread loads `mean` once.

#include "tilewright/Analysis/Access.h"
#include "tilewright/Analysis/Workload.h"
#include "tilewright/Dialect/Blocks.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {
namespace {

void boundOffset(arith::MulIOp offset, LaunchPlan &plan) {
  Value factor = offset.getLhs();
  if (auto widened = factor.getDefiningOp<arith::ExtSIOp>())
    factor = widened.getIn();
  auto id = factor.getDefiningOp<tile::ProgramIdOp>();
  APInt size;
  if (!id || !matchPattern(offset.getRhs(), m_ConstantInt(&size)) || !size.isStrictlyPositive() ||
      offset.hasNoSignedWrap())
    return;
  int64_t most = APInt::getSignedMaxValue(size.getBitWidth()).sdiv(size).getSExtValue();
  if (most < INT32_MAX)
    plan.conditions.push_back({{{{Expression::Op::Grid, id.getAxis()}}}, 0, most + 1});
  offset.setOverflowFlags(arith::IntegerOverflowFlags::nsw);
}

} // namespace

void boundPrograms(Kernel kernel, Planning &planning) {
  // A condition that fails would take TMA away from a kernel's dots.
  if (!planning.facts.allowsConditions || Workload(kernel).hasDot)
    return;
  PatternAnalysis patterns(kernel);
  auto boundProvisos = [&](auto access) {
    for (Value scalar : Access(access.getPointer(), access.getMask(), patterns).provisos())
      if (auto offset = scalar.getDefiningOp<arith::MulIOp>())
        boundOffset(offset, planning.plan);
  };
  kernel.walk([&](tile::LoadOp load) { boundProvisos(load); });
  kernel.walk([&](tile::StoreOp store) { boundProvisos(store); });
}

} // namespace tilewright
