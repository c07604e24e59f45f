// Questions about the types of scalars and blocks.

#pragma once

#include "tilewright/Dialect/Tile.h"
#include "tilewright/Layout/TileSwizzle.h"

namespace tilewright::tile {

inline bool isBlock(mlir::Value value) { return isa<mlir::RankedTensorType>(value.getType()); }

/// The sizes of a block in registers or in shared memory. A scalar has none.
Shape shapeOf(mlir::Type type);
inline Shape shapeOf(mlir::Value value) { return shapeOf(value.getType()); }

inline unsigned indexBitsOf(mlir::Value value) { return indexBits(shapeOf(value)); }
inline int64_t elementsOf(mlir::Value value) { return int64_t{1} << indexBitsOf(value); }

/// The type of a scalar, or of each element of a block in registers or in shared memory.
mlir::Type elementTypeOf(mlir::Type type);
inline mlir::Type elementTypeOf(mlir::Value value) { return elementTypeOf(value.getType()); }

/// The bytes that one element takes in memory.
unsigned elementBytesOf(mlir::Type type);
inline unsigned elementBytesOf(mlir::Value value) { return elementBytesOf(value.getType()); }

/// The bytes of all the elements together.
inline int64_t bytesOf(mlir::Value value) { return elementsOf(value) * elementBytesOf(value); }

inline bool holdsPointers(mlir::Value value) { return isa<PointerType>(elementTypeOf(value)); }

/// The bytes of what a pointer, or each of a block of pointers, points to.
unsigned pointeeBytesOf(mlir::Value pointer);

/// A scalar or block like `type`, with other elements.
mlir::Type withElementType(mlir::Type type, mlir::Type element);

bool hasLayout(mlir::Value value);
/// The layout of a block that has one.
const Layout &layoutOf(mlir::Value value);
mlir::RankedTensorType withLayout(mlir::Type block, const Layout &layout);

/// How a matrix that TMA writes or `wgmma` reads is arranged.
TileSwizzle swizzleOf(SharedType matrix);

/// That of a `RearrangingOp`. Other operations have none.
std::optional<LinearMap> sourceIndexMap(mlir::Operation *op);

/// The value of a constant scalar, or of every element of a constant block.
mlir::Attribute constantOf(mlir::Value value);
/// The same for integers, read as signed.
std::optional<int64_t> integerOf(mlir::Value value);
/// Whether every bit of every element is known to be zero.
bool isAllZero(mlir::Value value);
/// Whether a mask is known to be true everywhere.
bool isAllTrue(mlir::Value mask);

} // namespace tilewright::tile
