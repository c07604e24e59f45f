// Has the launcher test, for all programs at once, the provisos under which a load in a loop of
// dots repeats its elements. `share-repeats` can then rely on that.
//
//     n = tile_n * 128 + arange(128)          n = bounded(tile_n * 128) + arange(128)
//     load(scales + n // 128)           ->    load(scales + n // 128)
//
// A launch that fails the test takes a variant that is compiled without this pass.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Intervals.h"
#include "tilewright/Analysis/Index/Strides.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

uint32_t repeatingBitsOf(tile::LoadOp load, const StrideAnalysis &strideInfo) {
  return strideInfo.of(load.getPointer()).constantBits();
}

llvm::SetVector<Value> provisosOfRepeats(Kernel kernel) {
  StrideAnalysis strideInfo(kernel);
  llvm::SetVector<Value> provisos;
  kernel.walk([&](tile::LoadOp load) {
    Operation *loop = loopAround(load);
    if (loop && hasOwnDot(loop) &&
        repeatingBitsOf(load, strideInfo) !=
            repeatingBitsOf(load, strideInfo.trusting(Trust::Proofs)))
      provisos.insert_range(strideInfo.of(load.getPointer()).provisos);
  });
  return provisos;
}

/// Tells the blocks that are made from the scalar. Other scalars go on seeing how it is computed.
void markBounded(Value scalar) {
  for (Operation *user : llvm::to_vector(scalar.getUsers())) {
    LocatedBuilder builder(user->getLoc(), user);
    if (auto wrap = dyn_cast<tile::WrapNegativeOp>(user); wrap && wrap.getFirst() == scalar)
      wrap.replaceAllUsesWith(wrap.getIndex());
    else if (isa<tile::SplatOp>(user))
      user->setOperand(0, tile::PromiseOp::create(builder, scalar, tile::Promise::Bounded,
                                                  ArrayRef<int64_t>{1}));
  }
}

} // namespace

void settleProvisos(Kernel kernel, const Planning &planning) {
  if (!planning.facts.allowsConditions || !planning.facts.allowsSettledProvisos ||
      !anyWithin(kernel, llvm::IsaPred<tile::DotOp>))
    return;
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  llvm::SetVector<Value> tried;
  // An index that no longer wraps around may show a proviso of its own.
  for (bool changed = true; std::exchange(changed, false);) {
    for (Value scalar : provisosOfRepeats(kernel)) {
      auto most =
          static_cast<int64_t>(largestUnderProviso(scalar.getType().getIntOrFloatBitWidth()));
      std::optional<std::vector<Condition>> conditions =
          tried.insert(scalar) ? conditionsToBound(scalar, most) : std::nullopt;
      if (!conditions)
        continue;
      llvm::append_range(needs.conditions, *conditions);
      needs.attachTo(kernel);
      markBounded(scalar);
      changed = true;
    }
  }
  eraseDeadCode(kernel);
}

} // namespace tilewright
