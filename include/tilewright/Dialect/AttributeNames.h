// The names of the attributes that are not part of an operation's definition.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace tilewright::tile {

/// On the kernel: its `Schedule`, and its `LaunchNeeds`.
constexpr llvm::StringLiteral kSchedule = "tile.schedule";
constexpr llvm::StringLiteral kLaunchNeeds = "tile.launch";
/// The name that the user gave a kernel's argument.
constexpr llvm::StringLiteral kArgumentName = "tile.name";
/// On an argument: a power of two that divides it.
constexpr llvm::StringLiteral kArgumentDivisor = "tile.divisor";
/// On an argument: it is zero or more.
constexpr llvm::StringLiteral kArgumentNonNegative = "tile.non_negative";
/// On an argument: the least and the most that it can be.
constexpr llvm::StringLiteral kArgumentRange = "tile.range";
/// On the kernel: no argument that it writes overlaps another.
constexpr llvm::StringLiteral kDisjointArguments = "tile.disjoint";
/// On an argument: the same holds for every pair that it is part of.
constexpr llvm::StringLiteral kArgumentApart = "tile.apart";
/// On the kernel: no axis of the grid has more programs.
constexpr llvm::StringLiteral kMostPrograms = "tile.most_programs";
/// On the kernel: the user's `num_warps`.
constexpr llvm::StringLiteral kHintedWarps = "tile.num_warps";
/// On the kernel: its code depends on that number, so it must have just so many warps.
constexpr llvm::StringLiteral kFixedWarps = "tile.fixed_warps";
/// On the kernel: no further rewrite may change how its floats are rounded.
constexpr llvm::StringLiteral kRoundingSettled = "tile.rounding_settled";
/// On a division of blocks: each divisor's reciprocal is taken once, and shared.
constexpr llvm::StringLiteral kByReciprocal = "tile.by_reciprocal";
/// On a load: it is meant to start here, long before its result is used.
constexpr llvm::StringLiteral kHoisted = "tile.hoisted";
/// On a loop: the user's `num_stages`.
constexpr llvm::StringLiteral kLoopStages = "tile.num_stages";
/// On an operation that takes shared memory: where, in bytes from the program's share.
constexpr llvm::StringLiteral kSharedOffset = "tile.offset";

} // namespace tilewright::tile
