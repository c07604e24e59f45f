// The gradient of one element that a program loads again, such as the logit of its label.

#pragma once

#include "Arithmetic.h"
#include "tilewright/Analysis/Memory/Rereads.h"

namespace tilewright::gradient {

/// If a program later stores the block that holds the element, it adds the gradient there.
/// Otherwise, as when it picks another program's element, it enters the gradient in its place in a
/// list, for the caller to add.
class Pick {
public:
  Pick(tile::LoadOp load, tile::LoadOp host, mlir::Value argument, mlir::Value list)
      : load(load), host(host), argument(argument), list(list) {}

  /// Notes a gradient of zero. It must come first.
  void start(LocatedBuilder &builder);
  /// Notes that of the load.
  void note(LocatedBuilder &builder, mlir::Value pointer, mlir::Value mask, Term ofLoad);
  /// The gradients of the host's elements, with the pick's if it is among them.
  Term addTo(LocatedBuilder &builder, mlir::Value pointers, mlir::Value mask, Term ofHost);
  /// Writes the entry, at the end of the kernel.
  void writeEntry(LocatedBuilder &builder);
  /// Completes that. It replaces loops and branches, so it comes after all that notes their
  /// results.
  void countHits() const;

  tile::LoadOp load;
  /// The load of blocks that writes the argument's gradient, or null.
  tile::LoadOp host;
  /// What has been noted so far.
  mlir::Value address;
  mlir::Value gradient;

private:
  mlir::Value pointer(LocatedBuilder &builder) const;

  mlir::Value argument;
  mlir::Value list;
  /// One if a block of the host's had the pick, and otherwise zero.
  mlir::Value hits;
  /// Tests their total for zero.
  mlir::Operation *isLeft = nullptr;
};

/// The backward then meets the pick first. Nothing moves if a pass needs what was picked.
void movePickBehindPasses(const Rereads &rereads);

} // namespace tilewright::gradient
