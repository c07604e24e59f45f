// Passing values between the lanes of a warp. Every lane must take part.

#pragma once

#include "Emitter.h"
#include "tilewright/Layout/Shuffles.h"

namespace tilewright::lowering {

/// The `values` of lane number `lane`. They have one type, and narrow ones share words.
Values shuffleFrom(Builder &builder, ValuesRef values, llvm::Value *lane);
/// The `values` of the lane whose number differs from this one's by the bits in `lanes`.
Values shuffleXor(Builder &builder, ValuesRef values, uint32_t lanes);

/// Whether this thread's number in the team has `threadBit`, a power of two, set.
llvm::Value *hasThreadBit(Emitter &emitter, uint32_t threadBit);

/// The target's registers, from those of the layout `source`.
Values followPlan(Emitter &emitter, const ShufflePlan &plan, const Layout &source,
                  ValuesRef registers);

} // namespace tilewright::lowering
