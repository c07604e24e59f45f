#include "Optimize.h"

#include "Marks.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Transforms/Gradient.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void optimizeBackward(Kernel kernel, const GradientRequest &request, Backward &backward) {
  using namespace gradient;
  Facts facts;
  Options options;
  // One backward serves every GPU.
  const Tuning::Gradients &tuning = options.gpu.tuning().gradients;
  // A reverse loop that only hands a gradient on then carries nothing.
  simplify(kernel, {facts, options});
  // Assembly may ask which thread runs it, and must get the forward's answer.
  bool keepsThreads =
      kernel->hasAttr(tile::kFixedWarps) || anyWithin(kernel, llvm::IsaPred<tile::InlineAsmOp>);
  if (!keepsThreads)
    chooseThreads(kernel, backward, tuning);
  unrollShortLoops(kernel, tuning);
  evictAfterLastPass(kernel);

  std::vector<unsigned> axes = keepsThreads ? std::vector<unsigned>() : request.foldableAxes;
  if (!axes.empty() && (backward.slotBytes > 0 || backward.scratchBytes > 0))
    axes = {0};
  backward.foldedAxis = axisOfSums(kernel, axes, tuning);
  if (backward.foldedAxis)
    foldPrograms(kernel, *backward.foldedAxis);
  reduceInAnyOrder(kernel);
  sumBeforeAdding(kernel, tuning);

  loadSeedsEarly(kernel, tuning);
  // A second run would take the registers of half of the thread blocks. It had better spill.
  unsigned enough = keepsThreads ? 0 : registersOfStream(kernel, tuning);
  unsigned ofPasses =
      keepsThreads || backward.slotBytes > 0 ? 0 : registersOfPasses(kernel, tuning);
  bool runsTwice = speculate(kernel, tuning);
  if (!backward.foldedAxis)
    backward.registers = runsTwice && enough ? enough : ofPasses;
  eraseDeadCode(kernel);
  removeMarks(kernel);
}

} // namespace tilewright
