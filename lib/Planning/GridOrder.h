// Decides to start the programs along the grid's second axis, if their stores run that way.
//
// Memory takes writes best in order, above all where neighbouring programs share a cache line.
// On an H100, this takes a transposition into rows of odd length from 0.72 of a copy's speed to
// 0.86.

#pragma once

#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

bool gainsFromSwappedAxes(Kernel kernel, const Workload &workload);

} // namespace tilewright
