// What `expand-padding` leaves on operations of the sizes that their blocks had before.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace tilewright::tile {

// On a `dot` or an `mma`. These only save work, so a pass may drop them.
/// Past this much of K, both operands are zero.
constexpr llvm::StringLiteral kRealK = "tile.real_k";
/// Past this many columns, the result may hold anything.
constexpr llvm::StringLiteral kRealColumns = "tile.real_columns";

/// On a `print`: the shape of each value.
constexpr llvm::StringLiteral kRealShapes = "tile.real_shapes";

} // namespace tilewright::tile
