// Decides whether a masked access is a box of a strided matrix, which is what TMA copies.
//
// The launcher encodes a tensor map, so its base, extents and row stride are the same in every
// program. What varies is the box's start along each axis, and an `offset` for everything else,
// such as a batch's or a head's base. The map has two more axes for that, which reach any address.
// Its base is always a pointer argument as it came: the GPU reads there to fill in zeros, and a
// shifted or loaded base may be memory that is not mapped.
//
// Where only the program knows the row stride or the last column, as in a grouped product, it
// *resizes* a copy of the map before its loop.
//
// Rows may also end at a limit that only the program knows, such as a sequence's length. The matrix
// is then one block high, and *slides*: for a block of 64 rows of which 10 are inside, the box
// starts at row 54, and the offset makes up for those 54 rows.

#pragma once

#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Layout/TileSwizzle.h"

#include <variant>

namespace tilewright {

/// TMA's limits (CUDA Driver API, `cuTensorMapEncodeTiled`).
constexpr unsigned kBoxAlignment = 16;
/// The tensor maps of a kernel's loads. Its parameters may take 4 KiB, and each map takes 128
/// bytes.
constexpr unsigned kMaxLoadMaps = 16;
constexpr unsigned kMaxBoxRows = 256;
/// Coordinates are signed 32-bit integers; this leaves room to add a position within a block.
constexpr int64_t kMaxBoxCoordinate = (int64_t{1} << 31) - (int64_t{1} << 21);

struct Box {
  struct Axis {
    Polynomial start;
    Polynomial extent;
    /// Whether the mask is false before the matrix's start, so that `start` may be negative.
    bool clipsBelow = false;
  };

  Polynomial base;
  Axis inner;
  Axis outer;
  /// Both in bytes.
  Polynomial rowStride;
  Polynomial offset;
  /// Unless all of these hold, the whole block is masked off.
  llvm::SmallVector<mlir::Value> conditions;
  /// How TMA lays the block out in shared memory.
  TileSwizzle swizzle;
  /// The access is this box only inside these. Each limit is known at launch, and if `size` divides
  /// it, a block is likely to be either all inside or all outside.
  llvm::SmallVector<Edge, 0> edges;
  /// Those of `AffineForm`.
  llvm::SmallVector<Polynomial, 0> floors;
  /// The access is this box only if none of these wraps.
  Spans spans;
  /// And only if these distances in bytes, whose alignment is just promised, are aligned.
  llvm::SmallVector<Polynomial, 0> promisedDistances;
  /// If there are any, the matrix slides. The access is this box only if no lower one is above 0.
  llvm::SmallVector<Bound, 0> slidingBounds;
  /// Whether the launcher cannot know `rowStride` or the inner extent.
  bool isResized;
};

/// The box, or in words for the user why there is none. It may be resized only before `loop`.
std::variant<Box, std::string> findBox(mlir::Value pointer, mlir::Value mask, bool isStore,
                                       AffineAnalysis &affine, mlir::Operation *loop = nullptr);

} // namespace tilewright
