// Ping-pong, as in FlashAttention-3: warpgroups take turns at starting each dot whose result a loop
// works on.
//
// Started together, their dots end together, and the tensor cores then idle while all of them
// work. In turn, one works while the other's dot runs: attention's backward pass gains 7%. Turns at
// dots that only accumulate lose that again. `pipeline-dots` has set the turns of its own loops.

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void pingPong(Kernel kernel, const Planning &) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.hasProducer || schedule.sharesMultiprocessor() ||
      schedule.team.warps <= kWarpsPerGroup)
    return;
  kernel.walk([&](scf::ForOp loop) {
    SmallVector<tile::MmaOp> dots = ownOperationsOf<tile::MmaOp>(loop);
    if (llvm::any_of(dots, [](tile::MmaOp mma) { return mma.getTakesTurn(); }))
      return;
    for (tile::MmaOp mma : dots) {
      // Adding up partial sums is such work too.
      if (!tile::leavesGaps(mma) && !mma.getImpreciseTerms())
        continue;
      // Dots that `hoist-dots` put in a row share a turn.
      auto before = dyn_cast_or_null<tile::MmaOp>(mma->getPrevNode());
      if (before && before.getPassesTurn() && tile::leavesGaps(before) && tile::leavesGaps(mma))
        before.setPassesTurn(false);
      else
        mma.setTakesTurn(true);
      mma.setPassesTurn(true);
      remark(mma, "ping-pong") << "the warpgroups take turns at this dot";
    }
  });
}

} // namespace tilewright
