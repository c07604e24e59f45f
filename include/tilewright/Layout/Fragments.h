// The layouts that tensor cores prescribe (PTX ISA, "Matrix Fragments for mma.m16n8k16" and
// "Register Fragments" of wgmma). Shapes have two axes, or three with a batch in front.
//
// A warp's share is the same for both instructions: a tile of 16 rows. In a block with fewer rows
// or columns than a tile, the extra ones are copies.

#pragma once

#include "tilewright/Layout/Layout.h"

namespace tilewright {

constexpr unsigned kFragmentRows = 16;
constexpr unsigned kFragmentColumns = 8;
/// The K of one instruction, in bytes of an operand's row.
constexpr unsigned kFragmentBytesOfK = 32;
constexpr unsigned kWarpgroupRows = kFragmentRows * kWarpsPerGroup;
constexpr unsigned kMaxWarpgroupColumns = 256;

/// The result of `mma.sync`. With `wholeRows`, warps divide the rows first, so that a reduction
/// along rows or a following dot needs no other warp.
Layout warpAccumulator(Shape result, unsigned warps, bool wholeRows);

/// The result of `wgmma`. There are at least 64 rows and 4 warps.
Layout warpgroupAccumulator(Shape result, unsigned warps);

/// The first operand, of shape `a`, that goes with an accumulator.
Layout operandA(const Layout &accumulator, Shape result, Shape a, unsigned elementBytes);

/// The second operand of `mma.sync`, of shape `b`, that goes with an accumulator.
Layout operandB(const Layout &accumulator, Shape result, Shape b, unsigned elementBytes);

/// The result of a dot done by FMAs: each thread has a patch that is as square as can be.
Layout patchAccumulator(Shape result, unsigned warps);

/// From an index of a dot's result to the index in an operand of the same batch and row (for
/// `a`) or column (for `b`), at k = 0. `axisOfK` is the operand's axis that is summed over.
LinearMap operandMap(Shape result, Shape operand, unsigned axisOfK);

} // namespace tilewright
