// Which thread block runs which segment of a split program, and what they hand off.
//
// Say 4 thread blocks have 9 programs. Instead of a third wave for the last one, program 0 is cut
// into three segments, each of which starts a whole program later than the one before it:
//
//     block 0    [0][   1   ][   5   ]
//     block 1    [   2   ][0][   6   ]
//     block 2    [   3   ][   7   ][0]
//     block 3    [   4   ][   8   ]
//
// A thread block waits only for those with lower numbers, which the hardware starts first. A
// hand-off lies in the launch's workspace: a flag, which is zero when it is not in use, and then
// the registers that the loop carries.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

/// Without a workspace, or when that would not shorten the launch, no program is split.
StreamKShare shareOutLastWave(Emitter &emitter);

/// For a spare warp of a thread block that has a segment: waits for the flag before the segment and
/// sets it afterwards, so that the computing warps wait neither for the L2 cache nor for their own
/// stores.
void watchHandOff(Emitter &emitter, const StreamKShare &share);

} // namespace tilewright::lowering
