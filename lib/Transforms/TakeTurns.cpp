// Has warpgroups take turns at starting each dot whose result a loop works on.
//
// Started together, their dots end together, and the tensor cores then idle while all of them
// work. In turn, one works while the other's dot runs: attention's backward pass gains 7%. Turns at
// dots that only accumulate lose that again. `stagger-dots` has set the turns of its own loops.

#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

void takeTurns(Kernel kernel, Planning &) {
  tile::Mapping mapping = tile::Mapping::of(kernel);
  if (!mapping.hasProducer || mapping.isCrowded() || mapping.team.warps <= kWarpsPerGroup)
    return;
  kernel.walk([&](scf::ForOp loop) {
    auto dots = loop.getOps<tile::MmaOp>();
    if (llvm::any_of(dots, [](tile::MmaOp mma) { return mma.getTakesTurn(); }))
      return;
    for (tile::MmaOp mma : dots) {
      // Adding up partial sums is such work too.
      if (!tile::leavesGaps(mma) && !mma.getImpreciseTerms())
        continue;
      mma.setTakesTurn(true);
      mma.setPassesTurn(true);
      mma.emitRemark("the warpgroups take turns at this dot");
    }
  });
}

} // namespace tilewright
