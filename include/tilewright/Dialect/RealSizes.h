// A dot of blocks whose sizes were padded to powers of two may say how much of it matters. These
// attributes of a `dot` or an `mma` only save work, so a pass may drop them.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace tilewright::tile {

/// Past this much of K, both operands are zero.
constexpr llvm::StringLiteral kRealK = "tile.real_k";
/// Past this many columns, the result may hold anything.
constexpr llvm::StringLiteral kRealColumns = "tile.real_columns";

} // namespace tilewright::tile
