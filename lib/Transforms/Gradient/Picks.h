// The gradient of one element that a program loads again, such as the logit of its label.

#pragma once

#include "Arithmetic.h"
#include "tilewright/Analysis/Memory/Rereads.h"

namespace tilewright::gradient {

/// A program enters the gradient in its place in a list. If it later stores the block that holds
/// the element, it adds the gradient there instead, and strikes the entry out. It is the caller who
/// adds what is left, as when a program picks another's element.
class Pick {
public:
  Pick(tile::LoadOp load, tile::LoadOp host, mlir::Value argument, mlir::Value list)
      : load(load), host(host), argument(argument), list(list) {}

  /// Enters a gradient of zero. It must come first.
  void start(LocatedBuilder &builder);
  /// Enters that of the load.
  void note(LocatedBuilder &builder, mlir::Value pointer, mlir::Value mask, Term ofLoad);
  /// The gradients of the host's elements, with the pick's if it is among them.
  Term addTo(LocatedBuilder &builder, mlir::Value pointers, mlir::Value mask, Term ofHost);

  tile::LoadOp load;
  /// The load of blocks that writes the argument's gradient, or null.
  tile::LoadOp host;
  /// What has been entered so far.
  mlir::Value address;
  mlir::Value gradient;

private:
  mlir::Value argument;
  mlir::Value list;
  mlir::Value entry;
};

/// The backward then meets the pick first. Nothing moves if a pass needs what was picked.
void movePickBehindPasses(const Rereads &rereads);

} // namespace tilewright::gradient
