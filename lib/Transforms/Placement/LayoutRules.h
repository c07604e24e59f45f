// How the layouts of one operation's operands and results hang together.
//
// Each operation on blocks works in one layout, from which the others follow: that of its result,
// except for a reduction, a histogram and operations without a block result, where it is that of
// the first block that they take.

#pragma once

#include "tilewright/Dialect/Blocks.h"

namespace tilewright {

/// The block whose shape the operation's working layout has.
mlir::Value workingBlockOf(mlir::Operation *op);

/// Whether an operand is followed as a formula and never held in registers.
bool staysFormula(mlir::OpOperand &use);

/// The layout that an operand must have, or none if any will do.
std::optional<Layout> operandLayout(mlir::OpOperand &use, const Layout &working);

/// The layout of the operation's results.
Layout resultLayout(mlir::Operation *op, const Layout &working, Team team);

/// The working layout that takes an operand as it is, if that settles it.
std::optional<Layout> workingFromOperand(mlir::OpOperand &use, const Layout &operand);

/// Whether the operation can be asked for any layout of its results, which is then its working one.
bool followsItsUsers(mlir::Operation *op);

/// Row-major and coalesced: for a block about which nobody cares.
Layout defaultLayout(mlir::Value block, Team team);

} // namespace tilewright
