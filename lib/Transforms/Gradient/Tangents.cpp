// Forward-mode differentiation in symbols. If a maximum `m` moves by `dm`, then
//
//     x - m                  moves by   -dm
//     e = exp(x - m)         moves by   -dm times itself, and so does sum(e)
//     e / sum(e)             stays, and so does m + log(sum(e))
//
// A value whose move fits no rule gets a symbol of its own, which is always true of it.

#include "Tangents.h"

#include "Partials.h"
#include "Pullbacks.h"
#include "tilewright/Analysis/Flow.h"

#include <numbers>

using namespace mlir;

namespace tilewright::gradient {
namespace {

bool areOutside(ValueRange values, Operation *op) {
  return llvm::none_of(values,
                       [&](Value v) { return op->isAncestor(v.getParentRegion()->getParentOp()); });
}

/// `coefficient * product(factors) * d(symbol)[index]`.
struct Summand {
  Value symbol;
  /// From the moving value's index to the symbol's.
  LinearMap index;
  double coefficient = 1;
  /// Scalars that do not move.
  SmallVector<Value, 1> factors;

  bool isLike(const Summand &other) const {
    return symbol == other.symbol && index == other.index &&
           std::ranges::is_permutation(factors, other.factors);
  }
};

struct Tangent {
  static Tangent ownOf(Value value) {
    return {{{value, LinearMap::identity(tile::indexBitsOf(value))}}};
  }

  bool isZero() const { return summands.empty(); }
  bool canBe(bool relative) const { return isZero() || isRelative == relative; }

  Tangent as(bool relative) const { return {summands, relative}; }
  Tangent times(double coefficient, ValueRange factors = {}) const {
    Tangent result = *this;
    for (Summand &each : result.summands) {
      each.coefficient *= coefficient;
      llvm::append_range(each.factors, factors);
    }
    return result;
  }
  Tangent through(const LinearMap &index) const {
    Tangent result = *this;
    for (Summand &each : result.summands)
      each.index = index.then(each.index);
    return result;
  }

  /// Summands cancel if no more than the rounding of the kernel's constants keeps them apart.
  Tangent plus(const Tangent &other) const {
    Tangent result = *this;
    for (const Summand &each : other.summands) {
      auto *like = llvm::find_if(result.summands, [&](const Summand &s) { return s.isLike(each); });
      double rounding = tile::elementTypeOf(each.symbol).isF64() ? 0x1p-50 : 0x1p-22;
      if (like == result.summands.end())
        result.summands.push_back(each);
      else if (like->coefficient += each.coefficient;
               std::abs(like->coefficient) <= rounding * std::abs(each.coefficient))
        result.summands.erase(like);
    }
    return result;
  }
  bool operator==(const Tangent &other) const {
    return other.canBe(isRelative) && plus(other.times(-1)).isZero();
  }

  bool isUniformIn(uint32_t bits) const {
    return llvm::all_of(summands,
                        [&](const Summand &each) { return !(bits & ~each.index.ignoredBits()); });
  }
  bool holdsOutside(Operation *op) const {
    return llvm::all_of(summands, [&](const Summand &each) {
      return areOutside(each.symbol, op) && areOutside(each.factors, op);
    });
  }

  SmallVector<Summand, 1> summands;
  /// Whether the value moves by its own multiple of the summands.
  bool isRelative = false;
};

/// The scalar or constant that fills a value.
Value uniformOf(Value value) {
  if (auto splat = value.getDefiningOp<tile::SplatOp>())
    return splat.getSource();
  return !tile::isBlock(value) || tile::constantOf(value) ? value : Value();
}

std::optional<double> numberOf(Value value) {
  Value uniform = uniformOf(value);
  auto constant = dyn_cast_or_null<FloatAttr>(uniform ? tile::constantOf(uniform) : Attribute());
  return constant ? std::optional(constant.getValueAsDouble()) : std::nullopt;
}

/// The bits of `shaped`'s index that are not those of `axis`.
LinearMap allBut(Value shaped, unsigned axis) {
  uint32_t all = (uint32_t{1} << tile::indexBitsOf(shaped)) - 1;
  return LinearMap(splitBits(all & ~axisMask(tile::shapeOf(shaped), axis)));
}

/// How a junction of a loop or a branch moves: as a value from outside does, by itself, or like a
/// total that is rescaled whenever the junction `leader`, its running maximum, moves.
struct Guess {
  std::optional<Tangent> fixed;
  std::optional<size_t> leader;
  Summand ratio;

  Tangent following(const Tangent &ofLeader) const {
    return ofLeader.through(ratio.index).times(ratio.coefficient, ratio.factors).as(true);
  }
};

class Tangents {
public:
  Tangents(Activity &activity, Value moved) : activity(activity), moved(moved) {}

  bool reachOutputs(Kernel kernel) {
    visit(kernel.front());
    return anyWithin(kernel, [&](Operation *op) {
      return activity.writesOutput(op) && anyMoves(op->getOperands());
    });
  }

  /// For a running extreme, which the loop yields as `leader`.
  bool onlyRescale(OpResult leader) const {
    auto followsLeader = [&](Value result) {
      return llvm::all_of(of(result).summands,
                          [&](const Summand &each) { return each.symbol == leader; });
    };
    Operation *loop = leader.getOwner();
    return llvm::all_of(loop->getResults(), followsLeader) &&
           !anyWithin(loop, [&](Operation *op) { return op != loop && mayMagnify(op); });
  }

private:
  /// Whether it could make something large of a rescaled value that has underflowed.
  bool mayMagnify(Operation *op) const {
    if (!anyMoves(op->getOperands()))
      return false;
    if (isa<arith::DivFOp>(op) && !of(op->getOperand(1)).isZero())
      return true;
    return functionOf(op).starts_with("log") || llvm::any_of(op->getResults(), [&](Value result) {
             return of(result).isZero() ||
                    (result != moved && of(result) == Tangent::ownOf(result));
           });
  }

  Tangent of(Value value) const { return tangents.lookup(value); }
  bool anyMoves(ValueRange values) const {
    return llvm::any_of(values, [&](Value value) { return !of(value).isZero(); });
  }

  /// No factor moves a zero, and no addend an infinity.
  bool fits(Value value, const Tangent &tangent) const {
    std::optional<double> number = zeros.contains(value) ? 0.0 : numberOf(value);
    return of(value) == tangent ||
           (number && (tangent.isRelative ? *number == 0 : std::isinf(*number)));
  }
  std::optional<Tangent> commonTo(Value a, Value b) const {
    for (const Tangent &tangent : {of(a), of(b)})
      if (fits(a, tangent) && fits(b, tangent))
        return tangent;
    return std::nullopt;
  }

  void visit(Block &block) {
    for (Operation &op : block) {
      if (isa<scf::ForOp, scf::IfOp>(op)) {
        visitControl(&op);
        continue;
      }
      for (Value result : op.getResults()) {
        std::optional<Tangent> found;
        if (!activity.isActive(result) || (result != moved && !anyMoves(smoothInputsOf(result))))
          found = Tangent();
        else if (result != moved)
          found = byRule(&op);
        tangents[result] = found.value_or(Tangent::ownOf(result));
      }
    }
  }

  std::optional<Tangent> byRule(Operation *op) const {
    Tangent first = of(op->getOperand(0));
    if (isa<tile::CastFloatOp, tile::PromiseOp>(op))
      return first;
    if (isa<tile::SplatOp>(op))
      return first.through(LinearMap(std::vector<uint32_t>(tile::indexBitsOf(op->getResult(0)))));
    if (std::optional<LinearMap> index = tile::sourceIndexMap(op))
      return first.through(*index);
    if (isa<arith::NegFOp>(op))
      return first.isRelative ? first : first.times(-1);
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return commonTo(select.getTrueValue(), select.getFalseValue());
    if (isa<arith::AddFOp, arith::SubFOp>(op))
      return ofSum(op);
    if (isa<arith::MulFOp, arith::DivFOp>(op))
      return ofProduct(op);
    if (auto dot = dyn_cast<tile::DotOp>(op))
      return ofDot(dot);
    if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
      Value terms = op->getOperand(0);
      if (isa_and_nonnull<arith::AddFOp>(reduce.getSymmetricOperation()) && first.isRelative &&
          first.isUniformIn(axisMask(tile::shapeOf(terms), reduce.getAxis())))
        return first.through(allBut(terms, reduce.getAxis()));
      return std::nullopt;
    }
    StringRef name = functionOf(op);
    name.consume_back("f");
    double base = name.consume_back("2") ? std::numbers::ln2 : 1;
    if (name == "exp" && !first.isRelative)
      return first.times(base).as(true);
    if (name == "log" && first.isRelative)
      return first.times(1 / base).as(false);
    return std::nullopt;
  }

  std::optional<Tangent> ofSum(Operation *op) const {
    Tangent a = of(op->getOperand(0));
    Tangent b = of(op->getOperand(1));
    if (a.canBe(false) && b.canBe(false))
      return a.as(false).plus(b.times(isa<arith::SubFOp>(op) ? -1 : 1));
    return commonTo(op->getOperand(0), op->getOperand(1));
  }

  std::optional<Tangent> ofProduct(Operation *op) const {
    bool divides = isa<arith::DivFOp>(op);
    Tangent a = of(op->getOperand(0));
    Tangent b = of(op->getOperand(1));
    if (a.canBe(true) && b.canBe(true))
      return a.as(true).plus(b.times(divides ? -1 : 1));
    Value factor = uniformOf(op->getOperand(b.isZero() ? 1 : 0));
    if (!factor || (!b.isZero() && (divides || !a.isZero())))
      return std::nullopt;
    const Tangent &moving = b.isZero() ? a : b;
    if (std::optional<double> number = numberOf(factor); number && std::isnormal(*number))
      return moving.times(divides ? 1 / *number : *number);
    return divides ? std::nullopt : std::optional(moving.times(1, factor));
  }

  /// A factor of whole rows of `a`, or whole columns of `b`, is one of the product's.
  std::optional<Tangent> ofDot(tile::DotOp dot) const {
    Tangent product = Tangent().as(true);
    Shape shape = tile::shapeOf(dot);
    for (unsigned side : {0, 1}) {
      Value operand = dot->getOperand(side);
      unsigned axis = shape.size() - 1 - side;
      if (!of(operand).canBe(true) ||
          !of(operand).isUniformIn(axisMask(tile::shapeOf(operand), axis)))
        return std::nullopt;
      LinearMap index = dropBits(indexBits(shape), axisMask(shape, axis));
      product = product.plus(of(operand).through(index.then(allBut(operand, axis))));
    }
    return fits(dot.getAccumulator(), product) ? std::optional(product) : std::nullopt;
  }

  /// A first pass suggests how each junction moves. Guesses that a further one does not bear out
  /// are given up, until all that are left hold.
  void visitControl(Operation *op) {
    SmallVector<Junction> junctions = junctionsOf(op);
    auto loop = dyn_cast<scf::ForOp>(op);
    auto visitRegions = [&] {
      for (Region &region : op->getRegions())
        for (Block &block : region)
          visit(block);
    };
    auto carried =
        llvm::to_vector_of<Value>(loop ? ValueRange(loop.getRegionIterArgs()) : ValueRange());
    for (auto [number, argument] : llvm::enumerate(carried)) {
      tangents[argument] = of(loop.getInitArgs()[number]);
      if (numberOf(loop.getInitArgs()[number]) == 0.0)
        zeros.insert(argument);
    }
    visitRegions();
    for (Value argument : carried)
      zeros.erase(argument);

    auto guesses = llvm::map_to_vector<0>(
        junctions, [&](const Junction &each) { return guessFor(each, junctions, op); });
    do {
      if (loop) {
        assign(carried, guesses);
        visitRegions();
      }
    } while (giveUpWrong(guesses, junctions));
    assign(op->getResults(), guesses);
  }

  Guess guessFor(const Junction &junction, ArrayRef<Junction> all, Operation *op) const {
    std::optional<Tangent> common =
        commonTo(junction.sources[0]->get(), junction.sources[1]->get());
    for (auto [side, source] : llvm::enumerate(junction.sources)) {
      Tangent own = of(source->get());
      if (!own.isRelative || own.summands.size() != 1)
        continue;
      Summand ratio = own.summands.front();
      auto *leader = llvm::find_if(all, [&](const Junction &other) {
        return of(other.sources[side]->get()) == Tangent::ownOf(ratio.symbol);
      });
      if (leader != all.end() && !own.holdsOutside(op) && areOutside(ratio.factors, op))
        return {std::nullopt, leader - all.begin(), ratio};
    }
    return {common && common->holdsOutside(op) ? common : std::nullopt};
  }

  void assign(ValueRange targets, ArrayRef<Guess> guesses) {
    for (auto [target, guess] : llvm::zip_equal(targets, guesses))
      tangents[target] = guess.leader ? guess.following(Tangent::ownOf(targets[*guess.leader]))
                                      : guess.fixed.value_or(Tangent::ownOf(target));
  }

  /// Returns whether there were any.
  bool giveUpWrong(MutableArrayRef<Guess> guesses, ArrayRef<Junction> junctions) const {
    bool hasChanged = false;
    for (size_t number : llvm::seq(guesses.size())) {
      Guess &guess = guesses[number];
      auto holds = [&](size_t side) {
        Value source = junctions[number].sources[side]->get();
        if (!guess.leader)
          return !guess.fixed || fits(source, *guess.fixed);
        const Guess &leader = guesses[*guess.leader];
        Tangent ofLeader = of(junctions[*guess.leader].sources[side]->get());
        return !leader.fixed && !leader.leader && ofLeader.canBe(false) &&
               fits(source, guess.following(ofLeader));
      };
      if (!holds(0) || !holds(1)) {
        guess = {};
        hasChanged = true;
      }
    }
    return hasChanged;
  }

  Activity &activity;
  Value moved;
  DenseMap<Value, Tangent> tangents;
  /// What loops carry that start at zero, while a first pass goes through them.
  llvm::DenseSet<Value> zeros;
};

} // namespace

bool cancels(Kernel kernel, Activity &activity, Value moved) {
  return !Tangents(activity, moved).reachOutputs(kernel);
}

bool onlyRescales(Kernel kernel, Activity &activity, OpResult leader) {
  Value moved = cast<scf::ForOp>(leader.getOwner()).getYieldedValues()[leader.getResultNumber()];
  Tangents tangents(activity, moved);
  return !tangents.reachOutputs(kernel) && tangents.onlyRescale(leader);
}

} // namespace tilewright::gradient
