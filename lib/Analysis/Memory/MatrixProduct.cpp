// Programs may find their tiles by any arithmetic, as when they walk the output in bands. So each
// one's tile is worked out with the launch's numbers, and the list is held against a regular one.

#include "tilewright/Analysis/Memory/MatrixProduct.h"

#include "Ranges.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A tile takes some microseconds to work out.
constexpr int64_t kMostTiles = 1 << 16;
/// No offset or stride in a tensor of a survey is larger, and products of two fit 64 bits.
constexpr int64_t kLargest = INT32_MAX;

using Pair = std::array<int64_t, 2>;

/// The load behind a dot's operand, and whether it is transposed on the way.
std::pair<tile::LoadOp, bool> loadOf(Value operand) {
  auto transpose = operand.getDefiningOp<tile::TransposeOp>();
  Value loaded = transpose ? transpose.getSource() : operand;
  if (!operand.hasOneUse() || !loaded.hasOneUse())
    return {};
  return {loaded.getDefiningOp<tile::LoadOp>(), transpose && transpose.getOrder().front() == 1};
}

/// The one store that a value reaches, if only elementwise arithmetic beside it uses it.
tile::StoreOp storeOf(Value sum) {
  llvm::SetVector<Value> reached;
  reached.insert(sum);
  tile::StoreOp found;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      auto store = dyn_cast<tile::StoreOp>(user);
      bool isPlain = store ? !found || found == store
                           : user->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(user) &&
                                 user->getNumRegions() == 0;
      if (!isPlain || user->getBlock() != sum.getParentBlock())
        return {};
      found = store ? store : found;
      reached.insert_range(user->getResults());
    }
  }
  return found;
}

/// The argument that this access has to itself.
std::optional<unsigned> ownArgumentOf(Operation *access) {
  auto kernel = access->getParentOfType<func::FuncOp>();
  AliasAnalysis aliases(kernel);
  Roots roots = aliases.rootsOf(GlobalAccess::of(access)->pointer);
  bool isShared = anyWithin(kernel, [&](Operation *op) {
    std::optional<GlobalAccess> other = GlobalAccess::of(op);
    return other && op != access &&
           aliases.rootsOf(other->pointer).arguments.anyCommon(roots.arguments);
  });
  if (isShared || roots.unknown || roots.arguments.count() != 1)
    return std::nullopt;
  return roots.arguments.find_first();
}

/// The rectangle that an access covers, in elements. Its `limits` may lie outside the block.
struct Rectangle {
  int64_t offset;
  Pair strides;
  Pair limits;
};

/// An access of two axes, in symbolic form.
class Window {
public:
  Window(Operation *op, bool isTransposed, AffineAnalysis &affine)
      : access(*GlobalAccess::of(op)), isTransposed(isTransposed), affine(affine),
        form(affine.formWithinEdges(access.pointer)), mask(affine.maskFormOf(access.mask)) {
    for (unsigned axis : {0, 1})
      strides[axis] = form ? form->strideAlong(tile::shapeOf(access.pointer), axis) : std::nullopt;
  }

  bool isKnown() const {
    return strides[0] && strides[1] && form->edges.empty() && mask.isComplete;
  }

  /// If so, what holds in a loop's first and last iteration holds between them.
  bool isLinearIn(scf::ForOp loop) const {
    auto hasDegree = [&](const Polynomial &polynomial, int64_t most) {
      return llvm::all_of(polynomial.terms(), [&](const auto &term) {
        auto factors =
            llvm::map_to_vector(term.first, [&](unsigned n) { return affine.unknown(n); });
        return llvm::count(factors, loop.getInductionVar()) <= most &&
               llvm::all_of(factors, [&](Value factor) {
                 return factor == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(factor);
               });
      });
    };
    auto isLinear = [&](const Polynomial &polynomial) { return hasDegree(polynomial, 1); };
    auto hasLinearLimit = [&](const Bound &bound) {
      return isLinear(bound.limit) &&
             llvm::all_of(bound.spans, [&](const Span &span) { return isLinear(span.first); });
    };
    return isLinear(form->first) && hasDegree(*strides[0], 0) && hasDegree(*strides[1], 0) &&
           llvm::all_of(form->floors, isLinear) && llvm::all_of(mask.bounds, hasLinearLimit) &&
           llvm::all_of(mask.uniform, [&](Value v) { return loop.isDefinedOutsideOfLoop(v); });
  }

  /// None if the mask cuts the block in any other way than at its far edges. An axis may have one
  /// limit at most, which then moves linearly too.
  std::optional<Rectangle> in(Ranges &ranges) const {
    bool isValid = llvm::all_of(
        mask.uniform, [&](Value condition) { return ranges.constantOf(condition).value_or(0); });
    auto valueOf = [&](const Polynomial &polynomial, int64_t least, int64_t most) {
      std::optional<Number> value = evaluate(polynomial, ranges);
      isValid &= value && *value >= least && *value <= most;
      return isValid ? int64_t(*value) : 0;
    };
    auto elementsOf = [&](const Polynomial &bytes) {
      int64_t size = tile::pointeeBytesOf(access.pointer);
      return valueOf(bytes, 0, kLargest * size) / size;
    };
    Rectangle found{elementsOf(form->first),
                    {elementsOf(*strides[0]), elementsOf(*strides[1])},
                    {kEndless, kEndless}};
    for (const Polynomial &floor : form->floors)
      valueOf(floor, 0, kLargest - tile::elementsOf(access.pointer));
    for (const Bound &bound : mask.bounds) {
      for (const Span &span : bound.spans)
        valueOf(span.first, span.least(), span.most());
      int64_t limit = valueOf(bound.limit, -kLargest, bound.isUpper ? kLargest : 0);
      if (bound.isUpper)
        isValid &= std::exchange(found.limits[bound.axis], limit) == kEndless;
    }
    if (isTransposed) {
      std::ranges::reverse(found.strides);
      std::ranges::reverse(found.limits);
    }
    return isValid ? std::optional(found) : std::nullopt;
  }

private:
  /// The argument that an address starts from counts as zero.
  std::optional<Number> evaluate(Value scalar, Ranges &ranges) const {
    if (!tile::holdsPointers(scalar))
      return std::optional<Number>(ranges.constantOf(scalar));
    if (auto promise = scalar.getDefiningOp<tile::PromiseOp>())
      return evaluate(affine.formOf(promise.getSource())->first, ranges);
    bool isRoot =
        !scalar.getDefiningOp() && isa<func::FuncOp>(scalar.getParentBlock()->getParentOp());
    return isRoot ? std::optional(Number(0)) : std::nullopt;
  }

  std::optional<Number> evaluate(const Polynomial &polynomial, Ranges &ranges) const {
    Number sum(0);
    for (const auto &[factors, coefficient] : polynomial.terms()) {
      Number product(coefficient);
      for (unsigned factor : factors) {
        std::optional<Number> constant = evaluate(affine.unknown(factor), ranges);
        if (!constant)
          return std::nullopt;
        product *= *constant;
      }
      sum += product;
    }
    return sum;
  }

  GlobalAccess access;
  bool isTransposed;
  AffineAnalysis &affine;
  std::optional<AffineForm> form;
  MaskForm mask;
  std::array<std::optional<Polynomial>, 2> strides;
};

/// One run of the loop: the offsets at which it starts in the three matrices, and what it covers.
struct Tile {
  int64_t c, a, b;
  int64_t rows, columns, depth;
  Pair stridesOfA, stridesOfB, stridesOfC;

  auto operator<=>(const Tile &) const = default;
};

/// Lists the tiles of a launch. Each method returns whether all was as a product has it.
class Tiling {
public:
  Tiling(MatrixProduct product, AffineAnalysis &affine)
      : loop(product.sum.getDefiningOp<scf::ForOp>()),
        a(loadOf(product.dot.getA()).first, loadOf(product.dot.getA()).second, affine),
        b(loadOf(product.dot.getB()).first, loadOf(product.dot.getB()).second, affine),
        c(product.store, false, affine), height(tile::shapeOf(product.sum)[0]),
        width(tile::shapeOf(product.sum)[1]), step(tile::shapeOf(product.dot.getA())[1]) {}

  bool addLaunch(ArrayRef<int64_t> values, ArrayRef<int64_t> grid) {
    if (!a.isKnown() || !b.isKnown() || !c.isKnown() || !a.isLinearIn(loop) ||
        !b.isLinearIn(loop) || Number(grid[0]) * grid[1] * grid[2] > kMostTiles)
      return false;
    SmallVector<tile::ProgramIdOp> ids;
    loop->getParentOfType<func::FuncOp>().walk([&](tile::ProgramIdOp id) { ids.push_back(id); });
    SmallVector<Block *> nest;
    for (Operation *op = loop; !isa<func::FuncOp>(op->getParentOp()); op = op->getParentOp())
      nest.push_back(op->getBlock());
    return llvm::all_of(llvm::seq(grid[0] * grid[1] * grid[2]), [&](int64_t number) {
      std::array place = {number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]};
      Ranges ranges(values, grid);
      for (tile::ProgramIdOp id : ids)
        ranges.fix(id, place[id.getAxis()]);
      return addWithin(nest, ranges);
    });
  }

  /// Guesses the shape from the tiles around the first, and then checks it.
  std::optional<ProductShape> shape() {
    if (tiles.empty())
      return std::nullopt;
    llvm::sort(tiles);
    Tile first = tiles.front();
    int64_t rows = 0;
    int64_t columns = 0;
    for (const Tile &each : tiles) {
      rows += each.b == first.b ? each.rows : 0;
      columns += each.a == first.a ? each.columns : 0;
    }
    if (Number(llvm::divideCeilSigned(rows, height)) * llvm::divideCeilSigned(columns, width) >
        static_cast<int64_t>(tiles.size()))
      return std::nullopt;
    SmallVector<Tile, 0> own = tilesFrom(first, rows, columns);
    llvm::sort(own);
    auto *next = llvm::find_if(tiles, [&](const Tile &t) { return !llvm::binary_search(own, t); });
    Tile second = next == tiles.end() ? first : *next;
    std::array apart = {second.a - first.a, second.b - first.b, second.c - first.c};
    auto batches = static_cast<int64_t>(tiles.size() / own.size());
    SmallVector<Tile, 0> expected;
    for (int64_t batch : llvm::seq(batches)) {
      for (Tile each : own) {
        each.a += batch * apart[0];
        each.b += batch * apart[1];
        each.c += batch * apart[2];
        expected.push_back(each);
      }
    }
    llvm::sort(expected);
    if (expected != tiles || llvm::any_of(apart, [](int64_t stride) { return stride < 0; }))
      return std::nullopt;
    auto matrix = [&](int64_t offset, Pair sizes, int64_t between, Pair strides) {
      return ProductShape::Matrix{
          0, offset, {batches, sizes[0], sizes[1]}, {between, strides[0], strides[1]}};
    };
    return ProductShape{matrix(first.a, {rows, first.depth}, apart[0], first.stridesOfA),
                        matrix(first.b, {first.depth, columns}, apart[1], first.stridesOfB),
                        matrix(first.c, {rows, columns}, apart[2], first.stridesOfC)};
  }

private:
  /// `nest` has the blocks around the loop that are still to enter, the outermost last.
  bool addWithin(ArrayRef<Block *> nest, Ranges &ranges) {
    if (++visits > 4 * kMostTiles)
      return false;
    if (nest.empty())
      return addTile(ranges);
    if (auto branch = dyn_cast<scf::IfOp>(nest.back()->getParentOp())) {
      std::optional<int64_t> condition = ranges.constantOf(branch.getCondition());
      bool isThen = nest.back() == branch.thenBlock();
      return condition && ((*condition != 0) != isThen || addWithin(nest.drop_back(), ranges));
    }
    auto outer = dyn_cast<scf::ForOp>(nest.back()->getParentOp());
    std::optional<int64_t> count = outer ? ranges.iterationsOf(outer) : std::nullopt;
    return count && llvm::all_of(llvm::seq(*count), [&](int64_t iteration) {
             Ranges within = inIteration(ranges, outer, iteration);
             return addWithin(nest.drop_back(), within);
           });
  }

  static Ranges inIteration(Ranges ranges, scf::ForOp loop, int64_t iteration) {
    ranges.fix(loop.getInductionVar(), *ranges.constantOf(loop.getLowerBound()) +
                                           iteration * *ranges.constantOf(loop.getStep()));
    return ranges;
  }

  bool addTile(Ranges &ranges) {
    std::optional<Rectangle> out = c.in(ranges);
    int64_t count = ranges.iterationsOf(loop).value_or(0);
    if (!out || count == 0 || count > kLargest / step)
      return false;
    int64_t rows = std::min(out->limits[0], height);
    int64_t columns = std::min(out->limits[1], width);
    if (rows <= 0 || columns <= 0)
      return true;
    Ranges atFirst = inIteration(ranges, loop, 0);
    Ranges atLast = inIteration(ranges, loop, count - 1);
    int64_t distance = (count - 1) * step;
    // The strip that a factor's blocks make up along `axis`, if it has all that is stored.
    auto stripOf = [&](const Window &window, unsigned axis, int64_t needed) {
      std::optional<Rectangle> first = window.in(atFirst);
      std::optional<Rectangle> last = window.in(atLast);
      if (!first || !last || last->offset != first->offset + distance * first->strides[axis] ||
          std::min(first->limits[1 - axis], last->limits[1 - axis]) < needed ||
          (last->limits[axis] != kEndless && last->limits[axis] != first->limits[axis] - distance))
        return std::optional<Rectangle>();
      first->limits[axis] = std::min(first->limits[axis], count * step);
      return first;
    };
    std::optional<Rectangle> x = stripOf(a, 1, rows);
    std::optional<Rectangle> y = stripOf(b, 0, columns);
    if (!x || !y || x->limits[1] != y->limits[0] || x->limits[1] <= 0)
      return false;
    tiles.push_back({out->offset, x->offset, y->offset, rows, columns, x->limits[1], x->strides,
                     y->strides, out->strides});
    return true;
  }

  SmallVector<Tile, 0> tilesFrom(const Tile &first, int64_t rows, int64_t columns) const {
    SmallVector<Tile, 0> all;
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        Tile &each = all.emplace_back(first);
        each.a += row * first.stridesOfA[0];
        each.b += column * first.stridesOfB[1];
        each.c += row * first.stridesOfC[0] + column * first.stridesOfC[1];
        each.rows = std::min(rows - row, height);
        each.columns = std::min(columns - column, width);
      }
    }
    return all;
  }

  scf::ForOp loop;
  Window a, b, c;
  int64_t height, width, step;
  SmallVector<Tile, 0> tiles;
  int64_t visits = 0;
};

} // namespace

std::optional<MatrixProduct> MatrixProduct::of(func::FuncOp kernel) {
  SmallVector<Operation *> dots;
  kernel.walk([&](tile::ProductOp op) { dots.push_back(op); });
  auto dot = dots.size() == 1 ? dyn_cast<tile::DotOp>(dots.front()) : tile::DotOp();
  auto loop = dot ? dyn_cast<scf::ForOp>(dot->getParentOp()) : scf::ForOp();
  if (!loop || tile::shapeOf(dot).size() != 2 ||
      anyWithin(kernel, llvm::IsaPred<tile::CastPointerOp>))
    return std::nullopt;
  auto carried = dyn_cast<BlockArgument>(dot.getAccumulator());
  if (!carried || carried.getOwner() != loop.getBody() || !carried.hasOneUse() ||
      !dot->hasOneUse() || loop.getTiedLoopYieldedValue(carried)->get() != dot)
    return std::nullopt;
  for (Value factor : {dot.getA(), dot.getB()}) {
    tile::LoadOp load = loadOf(factor).first;
    Type type = tile::elementTypeOf(factor);
    if (!load || load->getBlock() != loop.getBody() || !tile::isAllZero(load.getOther()) ||
        !isa<Float16Type, BFloat16Type, Float32Type>(type) || !ownArgumentOf(load))
      return std::nullopt;
  }
  Value sum = loop.getTiedLoopResult(carried);
  tile::StoreOp store = storeOf(sum);
  if (!store || !ownArgumentOf(store))
    return std::nullopt;
  return MatrixProduct{dot, sum, store};
}

std::optional<ProductShape> MatrixProduct::shapeIn(ArrayRef<int64_t> values,
                                                   ArrayRef<int64_t> grid) const {
  MatrixProduct own = *this;
  StrideAnalysis strideInfo(dot->getParentOfType<func::FuncOp>());
  AffineAnalysis affine(strideInfo);
  Tiling tiling(own, affine);
  std::optional<ProductShape> shape =
      tiling.addLaunch(values, grid) ? tiling.shape() : std::nullopt;
  if (!shape)
    return std::nullopt;
  shape->a.argument = *ownArgumentOf(loadOf(own.dot.getA()).first);
  shape->b.argument = *ownArgumentOf(loadOf(own.dot.getB()).first);
  shape->c.argument = *ownArgumentOf(store);
  shape->precision = tile::stringifyPrecision(own.dot.getPrecision());
  Value stored = own.store.getValue();
  while (auto cast = stored.getDefiningOp<tile::CastFloatOp>())
    stored = cast->getOperand(0);
  shape->isPlain = stored == sum;
  return shape;
}

} // namespace tilewright
