// Decides which loads a producer warp makes with TMA, how many stages their rings have, how many
// thread blocks share a multiprocessor, and whether they are persistent: each then runs one program
// after another, so that the producer loads for the next while the consumers are in an epilogue.

#pragma once

#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Box.h"
#include "tilewright/Planning/Planning.h"

namespace tilewright {

/// A plan's boxes are written in the unknowns of `affine`, so this must outlive it.
struct ProducerAnalyses {
  explicit ProducerAnalyses(Kernel kernel)
      : kernel(kernel), strideInfo(kernel), affine(strideInfo), aliases(kernel) {}

  /// Why the producer could not work out the operation's operands and place for itself.
  std::optional<std::string> obstacleToRepeating(mlir::Operation *needed);

  Kernel kernel;
  StrideAnalysis strideInfo;
  AffineAnalysis affine;
  AliasAnalysis aliases;
  FormulaAnalysis formulas;
};

/// One ring, and the loads that share it.
struct Channel {
  tile::SharedType slot;
  /// Whether it is refilled in a loop with a dot, rather than once for such a loop.
  bool streams;
  std::vector<std::pair<tile::LoadOp, Box>> loads;

  /// Blocks come out in the order in which they went in, so their uses must not nest.
  bool canShareWith(tile::LoadOp load) const {
    return llvm::none_of(llvm::make_first_range(loads), [&](tile::LoadOp other) {
      return other->getParentOp()->isAncestor(load) || load->getParentOp()->isAncestor(other);
    });
  }
};

struct ProducerPlan {
  llvm::SmallVector<Channel, 4> channels;
  /// Of each channel that streams.
  unsigned stages;
  tile::Schedule schedule;
};

/// For a kernel whose dots have their units. Each refusal leaves a remark.
std::optional<ProducerPlan> planProducer(Kernel kernel, const Planning &planning,
                                         ProducerAnalyses &analyses);

} // namespace tilewright
