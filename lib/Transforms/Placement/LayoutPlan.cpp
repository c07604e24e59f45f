#include "LayoutPlan.h"

#include "LayoutRules.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Roles.h"

#include <map>

using namespace mlir;

namespace tilewright {
namespace {

std::optional<Access> accessOf(Operation *op, const StrideAnalysis &strideInfo) {
  std::optional<GlobalAccess> access = op ? GlobalAccess::of(op) : std::nullopt;
  if (!access || isa<tile::StoreBoxOp>(op))
    return std::nullopt;
  return Access(access->pointer, access->mask ? access->mask : access->pointer, strideInfo);
}

unsigned loopsAround(Operation *op) {
  auto loop = op->getParentOfType<LoopLikeOpInterface>();
  return loop ? 1 + loopsAround(loop) : 0;
}

/// The nearest layout in which no thread bit takes any of `bits`, or of `kept`.
Layout withinThreads(const Layout &layout, uint32_t bits, uint32_t kept = 0) {
  std::vector<uint32_t> spare = splitBits(layout.registerMask & ~bits & ~kept);
  std::vector<uint32_t> images = splitBits(layout.registerMask | layout.threads().reach());
  size_t taken = 0;
  for (uint32_t bit : splitBits(bits & ~layout.registerMask))
    images[bitsOf(bit)] = taken < spare.size() ? spare[taken++] : 0;
  Layout moved = layout.then(LinearMap(images));
  return Layout::fromThreads(images.size(), moved.lanes, moved.warps, moved.blocks);
}

/// Which rows a warp asks for together matters only within a cache line. So for a scan down the
/// columns, each thread takes rows that follow each other, and trades only their total. For a sum,
/// whose order starts from the top, warps take the lowest rows, and trade last. If a thread
/// can hold all the rows in place of other elements, none trades at all.
Layout suitedToColumns(const Layout &layout, const Access &access, uint32_t rows, bool isScan) {
  Run line = access.run();
  line.bits.truncate(
      std::min<size_t>(line.bits.size(), bitsOf(kCacheLineBytes / access.elementBytes())));
  if (!rows || line.bits.empty() || (rows & line.bits.front()))
    return layout;
  uint32_t movable = rows & ~line.mask();
  uint32_t spare = layout.registerMask & ~rows & ~line.mask();
  if (movable == rows && llvm::popcount(rows & ~layout.registerMask) <= llvm::popcount(spare))
    return withinThreads(layout, rows, line.mask());
  std::array holders = {layout.registerMask, layout.lanes.reach(), layout.warps.reach()};
  if (!isScan)
    std::ranges::reverse(holders);
  return layout.dealt(movable, holders);
}

/// The index bits that an operation needs among each thread's registers.
uint32_t packedBitsOf(Operation *op) {
  uint32_t bits = 0;
  if (auto assembly = dyn_cast_or_null<tile::InlineAsmOp>(op))
    for (int32_t bit : assembly.getNeighbours())
      bits |= bit;
  return bits;
}

/// The index bits along which some index behind a block of addresses is read from another place.
class LookedUpBits {
public:
  explicit LookedUpBits(const StrideAnalysis &strideInfo) : strideInfo(strideInfo) {}

  uint32_t of(Value formula) {
    if (!tile::isBlock(formula) || known.contains(formula))
      return known.lookup(formula);
    Operation *op = formula.getDefiningOp();
    uint32_t bits = 0;
    if (!op || op->getNumRegions() > 0 || isa<tile::LookupOp, tile::LoadOp>(op)) {
      bits = (tile::elementsOf(formula) - 1) & ~strideInfo.of(formula).constantBits();
    } else if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op)) {
      for (auto [bit, image] : llvm::enumerate(*sourceIndex))
        bits |= image & of(op->getOperand(0)) ? 1U << bit : 0;
    } else {
      for (Value operand : op->getOperands())
        bits |= of(operand);
    }
    return known[formula] = bits;
  }

private:
  const StrideAnalysis &strideInfo;
  DenseMap<Value, uint32_t> known;
};

ArrayRef<int64_t> shapeKey(Value block) { return cast<ShapedType>(block.getType()).getShape(); }

} // namespace

LayoutPlan::LayoutPlan(func::FuncOp kernel, Team team, const Tuning &tuning,
                       FormulaAnalysis &formulas)
    : team(team), tuning(tuning), formulas(formulas), strideInfo(kernel) {
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) { addNodes(op); });

  // The dots of inner loops first, which leaves the conversions outside.
  std::map<unsigned, SmallVector<Node *>, std::greater<>> dots;
  for (Node &node : nodes) {
    if (auto mma = dyn_cast_or_null<tile::MmaOp>(node.op)) {
      node.layout = mma.getLayout().getLayout();
      dots[loopsAround(mma)].push_back(&node);
    }
  }
  for (ArrayRef<Node *> atOneK : llvm::make_second_range(dots)) {
    llvm::append_range(frontier, atOneK);
    // Between two dots, the first one's layout holds until the operand is made and is narrowest.
    for (size_t next = 0; next < frontier.size(); ++next)
      offerToUsers(*frontier[next]);
    spread();
  }

  // An access beside a dot trades elements only within each warp, if that is enough.
  for (Node &node : nodes) {
    if (!node.refused)
      continue;
    Access access = accessOf(node.op, strideInfo).value();
    std::optional<Layout> shared = access.sharedAmongLanes(*node.refused);
    if (std::optional<Layout> layout = shared ? shared : access.bestWithinWarps(*node.refused))
      offer(node, *layout);
  }
  spread();
  isBesideDots = false;

  // Larger blocks first, as converting them costs more. Then the program's own data, since what
  // all programs share is in the cache. Then the widest access, whose layout the others can use.
  std::multimap<std::tuple<unsigned, bool, unsigned>, Node *, std::greater<>> waiting;
  for (Node &node : nodes) {
    if (node.layout)
      continue;
    std::optional<Access> access = accessOf(node.op, strideInfo);
    bool isOwn = access && dependsOnProgram(GlobalAccess::of(node.op)->pointer);
    // A join suits any layout of its halves.
    unsigned bits =
        tile::indexBitsOf(node.block) - isa_and_nonnull<tile::JoinOp>(node.block.getDefiningOp());
    waiting.insert({{bits, isOwn, access ? access->vector().length() : 0}, &node});
  }
  for (auto [strength, node] : waiting) {
    if (!node->layout) {
      node->layout = withinThreads(wishOf(*node), packedBitsOf(node->op));
      frontier.push_back(node);
    }
    spread();
  }
}

void LayoutPlan::addNode(Node node) {
  Node &added = nodes.emplace_back(std::move(node));
  for (OpOperand *use : added.inputs)
    consumers[use] = &added;
  for (Value output : added.outputs)
    producers[output] = &added;
}

void LayoutPlan::addNodes(Operation *op) {
  if (isa<scf::SCFDialect>(op->getDialect())) {
    for (Junction &junction : junctionsOf(op))
      if (Value block = junction.targets.front(); tile::isBlock(block))
        addNode(
            {nullptr, block, {junction.sources.begin(), junction.sources.end()}, junction.targets});
    return;
  }
  Value block = workingBlockOf(op);
  if (!block || (block.getDefiningOp() == op && formulas.contains(block)))
    return;
  TypeSwitch<Operation *>(op).Case<tile::ReduceOp, tile::ScanOp>([&](auto combining) {
    reducedBits.try_emplace(shapeKey(block), axisMask(tile::shapeOf(block), combining.getAxis()));
    if (auto join = block.getDefiningOp<tile::JoinOp>()) {
      Value half = join->getOperand(0);
      if (combining.getAxis() < tile::shapeOf(half).size())
        reducedBits.try_emplace(shapeKey(half), axisMask(tile::shapeOf(half), combining.getAxis()));
    }
  });
  if (auto scan = dyn_cast<tile::ScanOp>(op))
    scannedBits.try_emplace(shapeKey(block), axisMask(tile::shapeOf(block), scan.getAxis()));
  Node node{op, block};
  for (OpOperand &use : op->getOpOperands())
    if (tile::isBlock(use.get()) && !staysFormula(use))
      node.inputs.push_back(&use);
  llvm::append_range(node.outputs, llvm::make_filter_range(op->getResults(), tile::isBlock));
  addNode(std::move(node));
}

void LayoutPlan::offer(Node &node, const Layout &layout) {
  if (node.layout)
    return;
  if (!accepts(node, layout)) {
    node.refused = layout;
    return;
  }
  node.layout = withinThreads(layout, packedBitsOf(node.op));
  frontier.push_back(&node);
}

void LayoutPlan::offerToUsers(const Node &node) {
  for (Value output : node.outputs) {
    Layout layout = outputLayout(node);
    for (OpOperand &use : output.getUses()) {
      Node &user = *consumers.lookup(&use);
      if (std::optional<Layout> working = user.op ? workingFromOperand(use, layout) : layout)
        offer(user, *working);
    }
  }
}

void LayoutPlan::spread() {
  for (; !frontier.empty(); frontier.pop_front()) {
    Node &node = *frontier.front();
    offerToUsers(node);
    for (OpOperand *use : node.inputs) {
      Node *producer = producers.lookup(use->get());
      if (!producer || (producer->op && !followsItsUsers(producer->op)))
        continue;
      if (std::optional<Layout> layout = inputLayout(node, *use))
        offer(*producer, *layout);
    }
  }
}

Layout LayoutPlan::wishOf(const Node &node) const {
  std::optional<Access> access = accessOf(node.op, strideInfo);
  if (!access)
    return defaultLayout(node.block, team);
  bool isHeld = isa<tile::LoadOp, tile::StoreOp>(node.op);
  if (isa<tile::PutOp>(node.op))
    return access->layoutForGathering(
        tile::teamOf(node.op), LookedUpBits(strideInfo).of(GlobalAccess::of(node.op)->pointer));
  if (!isHeld)
    return access->bestLayout(team, tuning);
  uint32_t reduced = reducedBits.lookup(shapeKey(node.block));
  uint32_t scanned = scannedBits.lookup(shapeKey(node.block));
  return suitedToColumns(access->bestLayout(team, tuning, reduced), *access,
                         scanned ? scanned : reduced, scanned);
}

bool LayoutPlan::accepts(const Node &node, const Layout &layout) const {
  std::optional<Access> access = accessOf(node.op, strideInfo);
  if (!access)
    return true;
  if (isa<tile::PutOp>(node.op))
    return layout == wishOf(node);
  // For a few elements, any way of reaching them is cheaper than a conversion, unless their
  // addresses crowd out an accumulator.
  if (tile::elementsOf(node.block) <= std::max(tuning.placement.fewElements, team.threads()))
    return !(isBesideDots && isa<tile::LoadOp>(node.op) && access->sharedAmongLanes(layout));
  // Full vectors that share a sector with the thread's next vector are merged by the caches.
  bool isFullWidth =
      access->vector(layout.registerMask).length() * access->elementBytes() == kVectorBytes;
  return isFullWidth || access->waste(layout) <= access->waste(access->bestLayout(team, tuning));
}

Layout LayoutPlan::outputLayout(const Node &node) const {
  const Layout &working = node.layout.value();
  return node.op ? resultLayout(node.op, working, team) : working;
}

std::optional<Layout> LayoutPlan::inputLayout(const Node &node, OpOperand &use) const {
  return node.op ? operandLayout(use, node.layout.value()) : node.layout;
}

Layout LayoutPlan::layoutOf(Value block) const { return outputLayout(*producers.lookup(block)); }

Layout LayoutPlan::layoutAt(OpOperand &use) const {
  if (std::optional<Layout> needed = inputLayout(*consumers.lookup(&use), use))
    return *needed;
  return producers.contains(use.get()) ? layoutOf(use.get()) : defaultLayout(use.get(), team);
}

} // namespace tilewright
