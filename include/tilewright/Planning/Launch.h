// The last decisions, which need the kernel's final form, and the launch that follows from it.

#pragma once

#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// The kernel's schedule, with what its entry tells the assembler and the driver.
tile::Schedule planEntry(Kernel kernel, const Planning &planning);

/// Only reads the attributes of a planned kernel.
LaunchPlan launchPlanOf(Kernel kernel);

} // namespace tilewright
