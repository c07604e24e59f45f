// The arithmetic that leads straight to an address.
//
// Integers wrap, but an *index chain* does so only by mistake, so it may be checked or widened.
// Any other operation starts a new chain. In
//
//     table + ((key * 1664525) & 1023) * stride + column
//
// the chain is the last product and both sums. The first product is a hash, and keeps wrapping.

#pragma once

#include "tilewright/Dialect/Tile.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// On an assertion: it fails where an index chain overflows.
constexpr llvm::StringLiteral kReportsOverflow = "tile.overflow";

/// Pointers, and integers of 32 or 64 bits. Whoever computes in 8 or 16 bits means them to wrap.
bool mayBeIndex(mlir::Value value);

/// Whether the operation only repeats, moves or passes on the elements of its one operand.
bool keepsValues(mlir::Operation *op);

/// The operands through which a chain goes on behind the operation's result. None if the result
/// is where a chain starts.
llvm::SmallVector<mlir::Value, 2> linksOf(mlir::Operation *op);

/// Every value that a chain of some access computes, also through branches and loops. The values
/// at which chains start are not among them.
llvm::SetVector<mlir::Value> indexChainsOf(mlir::func::FuncOp kernel);

} // namespace tilewright
