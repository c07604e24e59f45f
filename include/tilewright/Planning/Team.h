// Chooses the threads that compute one program, and the order in which programs start.
// `num_warps` is a hint.

#pragma once

#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// The kernel's schedule, with its team chosen.
tile::Schedule planTeam(Kernel kernel, const Planning &planning);

/// Over how many thread blocks each program is spread.
unsigned clusterSizeFor(Kernel kernel, const Planning &planning);
/// The warps in each of those, if programs have no dots and are not batched.
unsigned warpsForRows(const Workload &workload, unsigned blocks, const Options &options);
/// How many programs run as one, if nothing in their code prevents it.
unsigned batchSizeFor(const Workload &workload, const Planning &planning);

} // namespace tilewright
