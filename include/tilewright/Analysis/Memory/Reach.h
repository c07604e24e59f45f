// Which elements of a block can change what a kernel stores.

#pragma once

#include "tilewright/Analysis/Index/Affine.h"

namespace tilewright {

/// Whether the positions along `axis` that lie past the edge lead only to stores that mask them
/// off.
bool reachesNoResult(mlir::Value block, unsigned axis, const Edge &edge, AffineAnalysis &affine);

} // namespace tilewright
