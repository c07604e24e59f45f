// Decides which loads a producer makes and how, how many stages their rings have, how many thread
// blocks share a multiprocessor, and whether they are persistent: each then runs one program after
// another, so that the producer loads for the next while the consumers are in an epilogue.

#pragma once

#include "tilewright/Analysis/Memory/Box.h"
#include "tilewright/Planning/Planning.h"
#include "tilewright/Planning/RunningAhead.h"

namespace tilewright {

/// A plan's boxes are written in the unknowns of `affine`, so this must outlive it.
struct ProducerAnalyses {
  explicit ProducerAnalyses(Kernel kernel)
      : strideInfo(kernel), affine(strideInfo), ahead(kernel) {}

  StrideAnalysis strideInfo;
  AffineAnalysis affine;
  RunningAhead ahead;
};

struct ProducedLoad {
  tile::LoadOp load;
  /// For TMA. Without one, the producer *gathers* the block with `cp.async`.
  std::optional<Box> box;

  bool isResized() const { return box && box->isResized; }
};

/// One ring, and the loads that share it.
struct Channel {
  tile::SharedType slot;
  /// Whether it is refilled in a loop with a dot, rather than once for such a loop.
  bool streams;
  std::vector<ProducedLoad> loads;

  bool gathers() const { return !loads.front().box; }
  /// Blocks come out in the order in which they went in, so their uses must not nest. A resized map
  /// belongs to its ring.
  bool canShareWith(const ProducedLoad &one) const {
    return llvm::none_of(loads, [&](const ProducedLoad &other) {
      return one.isResized() || other.isResized() ||
             other.load->getParentOp()->isAncestor(one.load) ||
             one.load->getParentOp()->isAncestor(other.load);
    });
  }
};

struct ProducerPlan {
  llvm::SmallVector<Channel, 4> channels;
  /// The loops and loads before which the producer waits for the consumers to catch up.
  llvm::SetVector<mlir::Operation *> fenced;
  /// Of each channel that streams.
  unsigned stages;
  tile::Schedule schedule;
};

/// For a kernel whose dots have their units. Each refusal leaves a remark.
std::optional<ProducerPlan> planProducer(Kernel kernel, const Planning &planning,
                                         ProducerAnalyses &analyses);

} // namespace tilewright
