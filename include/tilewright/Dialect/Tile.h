// The `tile` dialect, and the upstream dialects that kernels use with it.

#pragma once

#include "tilewright/Dialect/AttributeNames.h"
#include "tilewright/Dialect/Schedule.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace tilewright {

// NOLINTBEGIN(readability-identifier-naming): MLIR's storage classes call these by name.
llvm::hash_code hash_value(const LinearMap &map);
llvm::hash_code hash_value(const Layout &layout);
namespace tile {
llvm::hash_code hash_value(const Schedule &schedule);
llvm::hash_code hash_value(const LaunchNeeds &needs);
} // namespace tile
// NOLINTEND(readability-identifier-naming)

/// Starts a remark for `explain` on the operation's source line. Unlike the text that follows, the
/// name is stable: `docs/reference/remarks.md` lists them, and a refusal's starts with "no-".
inline mlir::InFlightDiagnostic remark(mlir::Operation *op, llvm::StringLiteral name) {
  return op->emitRemark() << name << ": ";
}

} // namespace tilewright

#include "tilewright/Dialect/TileDialect.h.inc"
#include "tilewright/Dialect/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "tilewright/Dialect/TileAttributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "tilewright/Dialect/TileTypes.h.inc"

#include "tilewright/Dialect/TileInterfaces.h.inc"

#define GET_OP_CLASSES
#include "tilewright/Dialect/TileOps.h.inc"
