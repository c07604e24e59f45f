// Finds the suspect that spoils a launch's result, by running the launch again.
//
// A run is deterministic. If it ends differently when unwritten elements read as something else,
// its result is made from them. If no NaN is stored once all NaNs but the first k are replaced, but
// one is with k + 1, then that is the one. A search over k finds the line, the program and the
// element, and never blames a value that a mask or a `where` drops.

#pragma once

#include "Parser/Code.h"
#include "tilewright/Simulator/Simulator.h"

namespace tilewright::sim {

/// Runs a launch with the checks `nan` and `unwritten`. Memory is left as the first run left it.
Report runAndInvestigate(const Code &code, const Function &entry, const Launch &launch);

} // namespace tilewright::sim
