// With the launch's numbers put in, an offset is linear in some counters: the program's ids, the
// iterations of the loops around the access, and the bits of the index. So are the terms of its
// mask. Counters that continue each other are merged, until each term limits a single one:
//
//     offset = 1024 * id + i,  id < 3,  i < 1024,  offset < 2500     ->     offset = u,  u < 2500
//
// Offsets are then distinct if each counter's stride clears all the smaller ones.

#include "tilewright/Analysis/Memory/Footprint.h"

#include "Ranges.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Rereads.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The offsets of one access in all programs and iterations.
class Offsets {
public:
  Offsets(Ranges &ranges, AffineAnalysis &affine) : ranges(ranges), affine(affine) {}

  Footprint of(Operation *op, const GlobalAccess &access) {
    std::optional<AffineForm> form = affine.formOf(access.pointer);
    if (!form)
      return {};
    countPrograms(op->getParentOfType<func::FuncOp>());
    countIterations(op);
    std::optional<Polynomial> bytes = inCounters(form->first);
    SmallVector<Polynomial> bits;
    for (const Polynomial &step : form->steps) {
      bits.push_back(addCounter(2));
      std::optional<Polynomial> amount = inCounters(step);
      if (!bytes || !amount || !amount->asConstant())
        return {};
      bytes = *bytes + bits.back() * *amount;
    }
    if (!bytes)
      return {};
    if (access.mask)
      addMask(access.mask, bits);
    return solve(*bytes, tile::pointeeBytesOf(access.pointer));
  }

private:
  /// `constant + sum(weight * counter)`.
  struct Row {
    Number constant;
    SmallVector<Number> weights;
  };

  Polynomial addCounter(int64_t count) {
    counts.emplace_back(count);
    return Polynomial::unknown(counts.size() - 1);
  }

  /// Notes that the access is made only where `term` is negative.
  void require(const std::optional<Polynomial> &term) {
    if (term)
      negatives.push_back(*term);
    isExact &= term.has_value();
  }

  /// An id that the kernel divides, as into a batch and a head, is two counters.
  void countPrograms(func::FuncOp kernel) {
    std::array<SmallVector<Value>, 3> ids;
    kernel.walk([&](tile::ProgramIdOp id) { ids[id.getAxis()].push_back(id); });
    for (auto [axis, copies] : llvm::enumerate(ids)) {
      SmallVector<std::pair<Operation *, int64_t>> divisions;
      for (Value id : copies)
        for (Operation *user : id.getUsers())
          if (isa<arith::DivSIOp, arith::RemSIOp>(user) && user->getOperand(0) == id)
            if (int64_t divisor = ranges.constantOf(user->getOperand(1)).value_or(0); divisor > 0)
              divisions.emplace_back(user, divisor);
      int64_t programs = ranges.programsAlong(axis);
      int64_t period = divisions.empty() ? programs : divisions.front().second;
      Polynomial rest = addCounter(period);
      Polynomial quotient = addCounter(llvm::divideCeilSigned(programs, period));
      Polynomial whole = quotient * period + rest;
      require(whole - Polynomial(programs));
      for (Value id : copies)
        meanings[id] = whole;
      for (auto [division, divisor] : divisions)
        if (divisor == period)
          meanings[division->getResult(0)] = isa<arith::DivSIOp>(division) ? quotient : rest;
    }
  }

  void countIterations(Operation *op) {
    Operation *parent = op->getParentOp();
    if (isa<func::FuncOp>(parent))
      return;
    countIterations(parent);
    auto loop = dyn_cast<scf::ForOp>(parent);
    if (!loop) {
      addCounter(isa<scf::IfOp>(parent) ? 1 : kEndless);
      return require(std::nullopt);
    }
    Polynomial iteration = addCounter(ranges.mostIterationsOf(loop));
    std::optional<Polynomial> first = boundInCounters(loop.getLowerBound());
    std::optional<Polynomial> end = boundInCounters(loop.getUpperBound());
    std::optional<int64_t> step = ranges.constantOf(loop.getStep());
    if (!first || !step)
      return require(std::nullopt);
    Polynomial index = meanings[loop.getInductionVar()] = *first + iteration * *step;
    require(end ? std::optional(index - *end) : std::nullopt);
  }

  void addMask(Value mask, ArrayRef<Polynomial> bits) {
    MaskForm form = affine.maskFormOf(mask);
    isExact &= form.isComplete && form.uniform.empty();
    for (const Bound &bound : form.bounds) {
      Polynomial position;
      for (auto [power, bit] :
           llvm::enumerate(splitBits(axisMask(tile::shapeOf(mask), bound.axis))))
        position = position + bits[bitsOf(bit)] * (int64_t{1} << power);
      std::optional<Polynomial> limit = inCounters(bound.limit);
      bool holds = limit && bound.isUpper &&
                   llvm::all_of(bound.spans, [&](const Span &span) { return fits(span); });
      require(holds ? std::optional(position - *limit) : std::nullopt);
    }
  }

  bool fits(const Span &span) {
    std::optional<Polynomial> first = inCounters(span.first);
    if (!first)
      return false;
    auto [least, most] = extremesOf(rowOf(*first));
    return least >= span.least() && most <= span.most();
  }

  /// Unlike an address, a loop's bound may wrap.
  std::optional<Polynomial> boundInCounters(Value bound) {
    if (std::optional<int64_t> constant = ranges.constantOf(bound))
      return Polynomial(*constant);
    std::optional<AffineForm> form = affine.formOf(bound);
    if (!form || !fits({form->first, 0, 0, bound.getType().getIntOrFloatBitWidth()}))
      return std::nullopt;
    return inCounters(form->first);
  }

  /// None unless it is linear. The argument that an address starts from counts as zero.
  std::optional<Polynomial> inCounters(const Polynomial &polynomial) {
    Polynomial sum;
    for (const auto &[factors, coefficient] : polynomial.terms()) {
      Polynomial product(coefficient);
      for (Value factor : llvm::map_range(factors, [&](unsigned n) { return affine.unknown(n); })) {
        bool isRoot = tile::holdsPointers(factor) && isa<BlockArgument>(factor) &&
                      isa<func::FuncOp>(factor.getParentBlock()->getParentOp());
        std::optional<int64_t> constant = isRoot ? 0 : ranges.constantOf(factor);
        if (!constant && !(meanings.contains(factor) && product.asConstant()))
          return std::nullopt;
        product = constant ? product * *constant : product * meanings[factor];
      }
      sum = sum + product;
    }
    return sum;
  }

  Row rowOf(const Polynomial &linear) const {
    Row row{Number(0), SmallVector<Number>(counts.size())};
    for (const auto &[factors, coefficient] : linear.terms())
      (factors.empty() ? row.constant : row.weights[factors.front()]) = coefficient;
    return row;
  }

  std::pair<Number, Number> extremesOf(const Row &row) const {
    Number least = row.constant;
    Number most = row.constant;
    for (auto [weight, count] : llvm::zip(row.weights, counts))
      (weight < 0 ? least : most) += weight * (count - 1);
    return {least, most};
  }

  /// Returns whether the counters now keep the term negative.
  bool absorb(const Row &term) {
    auto moving = llvm::filter_to_vector(llvm::seq(counts.size()), [&](size_t counter) {
      return counts[counter] > 1 && term.weights[counter] != 0;
    });
    if (moving.size() == 1 && term.weights[moving[0]] > 0 && term.constant < 0)
      counts[moving[0]] =
          std::min(counts[moving[0]], ceilDiv(-term.constant, term.weights[moving[0]]));
    return extremesOf(term).second < 0;
  }

  /// Returns whether one counter took up another, which continued it in every row.
  bool mergeTwo(const Row &offset, ArrayRef<Row> terms) {
    for (size_t low : llvm::seq(counts.size())) {
      for (size_t high : llvm::seq(counts.size())) {
        auto continues = [&](const Row &row) {
          return row.weights[high] == row.weights[low] * counts[low];
        };
        if (low != high && counts[low] > 1 && counts[high] > 1 && continues(offset) &&
            llvm::all_of(terms, continues)) {
          counts[low] *= std::exchange(counts[high], Number(1));
          return true;
        }
      }
    }
    return false;
  }

  Footprint solve(const Polynomial &bytes, int64_t elementBytes) {
    if (llvm::is_contained(counts, 0))
      return {std::pair(0, 0), /*isDistinct=*/true};
    Row offset = rowOf(bytes);
    auto terms = llvm::map_to_vector(negatives, [&](const Polynomial &p) { return rowOf(p); });
    for (bool hasChanged = true; hasChanged;) {
      size_t before = terms.size();
      llvm::erase_if(terms, [&](const Row &term) { return absorb(term); });
      hasChanged = mergeTwo(offset, terms) || terms.size() < before;
    }

    SmallVector<std::pair<Number, Number>> strides;
    for (auto [weight, count] : llvm::zip(offset.weights, counts))
      if (count > 1)
        strides.emplace_back(abs(weight), count);
    llvm::sort(strides);
    Footprint footprint{.isDistinct = true, .isDense = isExact && terms.empty()};
    Number reach(elementBytes);
    for (const auto &[stride, count] : strides) {
      footprint.isDistinct &= stride >= reach;
      footprint.isDense &= stride == reach;
      reach += stride * (count - 1);
    }
    auto [least, most] = extremesOf(offset);
    if (least < -kEndless || most >= kEndless)
      return {.isDistinct = footprint.isDistinct};
    footprint.range = {int64_t(least) / elementBytes, int64_t(most) / elementBytes + 1};
    return footprint;
  }

  Ranges &ranges;
  AffineAnalysis &affine;
  /// Each counter runs from zero up to its count.
  SmallVector<Number> counts;
  DenseMap<Value, Polynomial> meanings;
  SmallVector<Polynomial> negatives;
  /// Whether the access is made wherever all of those are negative.
  bool isExact = true;
};

Footprint unionOf(const Footprint &a, const Footprint &b) {
  Footprint both{.isOnlyAddedTo = a.isOnlyAddedTo && b.isOnlyAddedTo};
  if (a.range && b.range) {
    auto [low, high] = std::minmax(*a.range, *b.range);
    both.range = {low.first, std::max(low.second, high.second)};
    both.isDistinct = a.isDistinct && b.isDistinct && low.second <= high.first;
  }
  return both;
}

} // namespace

Survey surveyOf(func::FuncOp kernel, ArrayRef<int64_t> values, ArrayRef<int64_t> grid) {
  Ranges ranges(values, grid);
  StrideAnalysis strideInfo(kernel);
  AffineAnalysis affine(strideInfo);
  AliasAnalysis aliases(kernel);
  // A cast changes the unit of offsets, or lets them depend on an address.
  bool isKnown = !anyWithin(kernel, llvm::IsaPred<tile::CastPointerOp>);
  // The masks of a dot's operands cost nothing, and tell TMA where a matrix ends.
  bool hasNoDot = !anyWithin(kernel, llvm::IsaPred<tile::ProductOp>);

  Survey survey;
  SmallVector<std::optional<Footprint>> found(kernel.getNumArguments());
  auto rereads = llvm::map_to_vector<0>(llvm::seq(kernel.getNumArguments()), [&](unsigned number) {
    return isKnown ? Rereads::of(kernel, number) : std::nullopt;
  });
  kernel.walk([&](Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      survey.mostIterations = std::max(survey.mostIterations, ranges.mostIterationsOf(loop));
      survey.iterations.push_back(ranges.iterationsOf(loop).value_or(0));
    }
    if (isa<arith::CmpIOp>(op))
      survey.alwaysHolds.push_back(hasNoDot && tile::isBlock(op->getResult(0)) &&
                                   ranges.of(op->getResult(0)).umin().isOne());
    if (isa<scf::WhileOp>(op))
      survey.mostIterations = kEndless;
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if (!access)
      return;
    Footprint own = isKnown ? Offsets(ranges, affine).of(op, *access) : Footprint();
    auto update = dyn_cast<tile::AtomicUpdateOp>(op);
    own.isOnlyAddedTo = update && update.getUpdate() == tile::Update::Add;
    Roots roots = aliases.rootsOf(access->pointer);
    for (unsigned root : roots.arguments.set_bits()) {
      std::optional<Footprint> &all = found[root];
      if (!rereads[root]) {
        all = all ? unionOf(*all, own) : own;
      } else if (op == rereads[root]->passes.front()) {
        all = own;
        all->isReread = rereads[root]->passes.size() > 1;
        all->hasPick = static_cast<bool>(rereads[root]->pick);
      }
    }
  });
  for (const std::optional<Footprint> &each : found)
    survey.footprints.push_back(each.value_or(Footprint{std::pair(0, 0), /*isDistinct=*/true}));
  return survey;
}

} // namespace tilewright
