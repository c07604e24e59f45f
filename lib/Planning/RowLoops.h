// Decides to give fewer warps to a program that reduces one row after another.
//
// Each warp pays for every reduction's shuffles and barriers, however little of the row it holds.
// With half the warps, twice the programs run at once and fill each other's waits. On an H100, that
// takes a layer norm's backward over 2,500 columns from 0.81 of a copy's speed to 0.87.

#pragma once

#include "tilewright/Dialect/Schedule.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

void narrowTeamOfRowLoop(Kernel kernel, const Planning &planning, tile::Schedule &schedule);

} // namespace tilewright
