// The least and the most that a scalar can be in any program of a launch, as expressions that the
// launcher works out.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Support/LaunchPlan.h"

namespace tilewright {

/// The conditions under which an integer lies in `0..most` wherever the kernel computes it. There
/// are none unless it is made from arguments, program ids and the indices of loops alone.
std::optional<std::vector<Condition>> conditionsToBound(mlir::Value scalar, int64_t most);

} // namespace tilewright
