// Where what a GEMM's epilogue loads and sums would not fit in registers beside the accumulator,
// runs the whole epilogue on one strip of columns after another.
//
//     y = acc * load(p)                   for j in range(0, N, 64):       unrolled
//     store(q, y)                 ->          y = acc[:, j:j + 64] * load(p[:, j:j + 64])
//     atomic_add(r, sum(y, 0))                store(q[:, j:j + 64], y)
//                                             atomic_add(r[j:j + 64], sum(y, 0))

#include "Epilogues.h"
#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Slice.h"

using namespace mlir;

namespace tilewright {
namespace {

int64_t columnsOf(Value value) { return tile::isBlock(value) ? tile::shapeOf(value).back() : 1; }

/// Whether each column of its results follows from the same column of its operands.
bool keepsColumnsApart(Operation *op) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return reduce.getAxis() + 1 < tile::shapeOf(op->getOperand(0)).size();
  if (isa<tile::ReshapeOp>(op))
    return columnsOf(op->getOperand(0)) == columnsOf(op->getResult(0));
  if (auto assembly = dyn_cast<tile::InlineAsmOp>(op))
    return assembly.getPure() && !assembly.mayAccessMemory();
  if (isa<arith::ConstantOp>(op))
    return static_cast<bool>(tile::constantOf(op->getResult(0)));
  return isa<tile::RangeOp, tile::SplatOp, tile::BroadcastOp>(op) ||
         (op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op) &&
          !isa<tile::PromiseOp, tile::CycleOp>(op));
}

/// Whether nothing but its memory orders it among other accesses, and only a load has a result.
bool isPlainAccess(Operation *op) {
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return !load.getIsVolatile();
  auto update = dyn_cast<tile::AtomicUpdateOp>(op);
  return update ? update.getOrder() == tile::Order::Relaxed && update->use_empty()
                : isa<tile::StoreOp>(op);
}

bool keepsAccessesInOrder(Operation *op) {
  auto assembly = dyn_cast<tile::InlineAsmOp>(op);
  return (assembly && assembly.mayAccessMemory()) ||
         !(isMemoryEffectFree(op) ||
           isa<tile::GetOp, tile::GetScalarsOp, tile::FromSharedOp, tile::ReleaseOp>(op));
}

class Epilogue {
public:
  /// Finds the writes that depend on the loop, and all that they are computed from.
  Epilogue(scf::ForOp loop, int64_t columns) : loop(loop), columns(columns) {
    auto isLoop = [&](Value value) { return value.getDefiningOp() == loop; };
    for (Operation *op = loop->getNextNode(); op; op = op->getNextNode()) {
      if (isPlainAccess(op))
        accesses.insert(op);
      else if (anyWithin(op, keepsAccessesInOrder))
        break;
    }
    for (Operation *op : accesses) {
      if (isa<tile::LoadOp>(op) || columnsOf(op->getOperand(0)) != columns ||
          llvm::none_of(Slice(loop->getParentOp(), isLoop).add(op->getOperands()).given(), isLoop))
        continue;
      last = op;
      add(op);
    }
  }

  /// Whether the strips can take the place of the whole.
  bool isSeparable(AliasAnalysis &aliases) {
    auto isInside = [&](Operation *op) { return operations.contains(op); };
    auto isLeftUnused = [&](Operation *op) {
      return llvm::all_of(op->getUsers(), isInside) || formulas.contains(op->getResult(0));
    };
    // A formula whose strips are taken from its elements would hide its strides.
    return last && llvm::all_of(loop->getUsers(), isInside) &&
           llvm::all_of(operations, isLeftUnused) &&
           llvm::none_of(inputs, [&](Value input) { return formulas.contains(input); }) &&
           llvm::all_of(operations, [&](Operation *op) { return mayMove(op, aliases); });
  }

  /// Those that a thread needs for all columns at once, with accumulators of this layout.
  int64_t registers(const Layout &layout, Shape shape) const {
    int64_t ofColumns = 1 << llvm::popcount(layout.registerMask & axisMask(shape, 1));
    int64_t total = int64_t{loop->getNumResults()} * layout.numRegisters();
    for (Operation *op : operations) {
      // Each column has its own sum, and the one that a shuffle brings.
      if (isa<tile::ReduceOp>(op))
        total += 2 * ofColumns;
      // Wider elements need no conversion of layout, and are used as they arrive.
      if (isa<tile::LoadOp>(op) && llvm::equal(tile::shapeOf(op->getResult(0)), shape))
        total += layout.numRegisters() / 2;
    }
    return total;
  }

  void split(int64_t width) {
    LocatedBuilder builder(last->getLoc(), last);
    SmallVector<IRMapping> strips(columns / width);
    for (Value input : inputs)
      for (auto [strip, part] : llvm::zip_equal(strips, partsOf(builder, input, width)))
        strip.map(input, part);
    for (auto [number, strip] : llvm::enumerate(strips))
      for (Operation *op : operations)
        copyStrip(builder, op, strip, static_cast<int64_t>(number) * width, width);
    remark(last, "split-epilogue") << "worked out in " << strips.size()
                                   << " strips of columns, as the whole does not fit in registers";
    for (Operation *op : llvm::reverse(operations))
      if (op->use_empty())
        op->erase();
  }

private:
  /// Lists each operation after those that it uses.
  void add(Operation *write) {
    SmallVector<std::pair<Operation *, unsigned>> path = {{write, 0}};
    while (!path.empty()) {
      auto &[op, next] = path.back();
      if (next == op->getNumOperands()) {
        operations.insert(path.pop_back_val().first);
        continue;
      }
      Value operand = op->getOperand(next++);
      Operation *source = operand.getDefiningOp();
      if (columnsOf(operand) == 1 || operations.contains(source))
        continue;
      if (isCopied(operand))
        path.emplace_back(source, 0);
      else
        inputs.insert(operand);
    }
  }

  bool isCopied(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || accesses.contains(op))
      return op != nullptr;
    bool isLate = op->getBlock() == loop->getBlock() && loop->isBeforeInBlock(op);
    return keepsColumnsApart(op) && (isLate || formulas.contains(value));
  }

  /// Whether it may trade places with every other access up to the last write.
  bool mayMove(Operation *op, AliasAnalysis &aliases) const {
    std::optional<GlobalAccess> own = GlobalAccess::of(op);
    return !own || llvm::none_of(accesses, [&](Operation *other) {
      GlobalAccess theirs = *GlobalAccess::of(other);
      return other != op && !last->isBeforeInBlock(other) && (own->writes || theirs.writes) &&
             aliases.mayOverlap(own->pointer, theirs.pointer);
    });
  }

  static SmallVector<Value> partsOf(LocatedBuilder &builder, Value block, int64_t width) {
    SmallVector<Value> parts = {block};
    while (columnsOf(parts.front()) > width) {
      for (Value whole : std::exchange(parts, {})) {
        auto [lower, upper] = halvesAlong(builder, whole, tile::shapeOf(whole).size() - 1);
        parts.append({lower, upper});
      }
    }
    return parts;
  }

  static void copyStrip(LocatedBuilder &builder, Operation *op, IRMapping &strip, int64_t first,
                        int64_t width) {
    builder.setLoc(op->getLoc());
    Operation *copy = builder.clone(*op, strip);
    for (Value result : copy->getResults()) {
      auto shape = llvm::to_vector(tile::shapeOf(result));
      shape.back() = width;
      result.setType(RankedTensorType::get(shape, tile::elementTypeOf(result)));
    }
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(cast<SplatElementsAttr>(constant.getValue())
                                .resizeSplat(cast<ShapedType>(constant.getType())));
    if (auto range = dyn_cast<tile::RangeOp>(copy); range && first > 0)
      strip.map(op->getResult(0),
                arith::AddIOp::create(builder, range, integerLike(builder, range, first)));
  }

  scf::ForOp loop;
  int64_t columns;
  FormulaAnalysis formulas;
  /// Those after the loop, up to the first operation that keeps accesses in order.
  llvm::SetVector<Operation *> accesses;
  /// What is done once for each strip, and the blocks that are cut up for it.
  llvm::SetVector<Operation *> operations;
  llvm::SetVector<Value> inputs;
  Operation *last = nullptr;
};

} // namespace

void splitEpilogue(Kernel kernel, const Planning &planning) {
  const Tuning::Pipelines &tuning = planning.tuning().pipelines;
  for (scf::ForOp loop : accumulatingLoopsOf(kernel)) {
    tile::MmaOp mma = *loop.getOps<tile::MmaOp>().begin();
    Shape shape = tile::shapeOf(mma);
    const Layout &layout = mma.getLayout().getLayout();
    int64_t width = tuning.columnsOfStrip;
    // Each thread must have its share of every strip.
    if (shape.size() != 2 || shape[1] <= width || (along(shape, 1, -width) & ~layout.registerMask))
      continue;
    Epilogue epilogue(loop, shape[1]);
    AliasAnalysis aliases(kernel);
    if (epilogue.registers(layout, shape) + tuning.registersBesideEpilogue >
            tile::Schedule::of(kernel).consumerRegisters() &&
        epilogue.isSeparable(aliases))
      epilogue.split(width);
  }
}

} // namespace tilewright
