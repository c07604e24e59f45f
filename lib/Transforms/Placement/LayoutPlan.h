// Decides the layout in which each operation works. Changes nothing.
//
// Dots and memory accesses say what they want, the strongest first. Each wish spreads through the
// operations around it until it meets another, or an access that it would make slow. Conversions
// are needed only where two wishes meet.

#pragma once

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Index/Strides.h"

#include <deque>

namespace tilewright {

class LayoutPlan {
public:
  LayoutPlan(mlir::func::FuncOp kernel, Team team, const Tuning &tuning, FormulaAnalysis &formulas);

  /// The layout of a block that is no formula.
  Layout layoutOf(mlir::Value block) const;
  /// The layout in which an operand is needed.
  Layout layoutAt(mlir::OpOperand &use) const;

private:
  /// An operation, or a junction of control flow.
  struct Node {
    /// Null for a junction.
    mlir::Operation *op;
    /// A block of the shape that the node works in.
    mlir::Value block;
    llvm::SmallVector<mlir::OpOperand *, 3> inputs;
    llvm::SmallVector<mlir::Value, 2> outputs;
    std::optional<Layout> layout;
    /// The last layout that it was offered, if that did not suit its access.
    std::optional<Layout> refused;
  };

  void addNode(Node node);
  void addNodes(mlir::Operation *op);
  /// Offers a layout to a node that has none.
  void offer(Node &node, const Layout &layout);
  void spread();
  void offerToUsers(const Node &node);
  Layout wishOf(const Node &node) const;
  bool accepts(const Node &node, const Layout &layout) const;
  Layout outputLayout(const Node &node) const;
  std::optional<Layout> inputLayout(const Node &node, mlir::OpOperand &use) const;

  Team team;
  const Tuning &tuning;
  FormulaAnalysis &formulas;
  StrideAnalysis strideInfo;
  std::deque<Node> nodes;
  llvm::DenseMap<mlir::Value, Node *> producers;
  llvm::DenseMap<mlir::OpOperand *, Node *> consumers;
  std::deque<Node *> frontier;
  /// Whether the layouts that are spreading are those of dots.
  bool isBesideDots = true;
  /// For a shape, the index bits along which the kernel first reduces or scans such a block.
  llvm::DenseMap<llvm::ArrayRef<int64_t>, uint32_t> reducedBits;
  /// The same for scans alone.
  llvm::DenseMap<llvm::ArrayRef<int64_t>, uint32_t> scannedBits;
};

} // namespace tilewright
