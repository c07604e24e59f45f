// Starts the longest programs first, where a loop's length follows a program's id, as under a
// causal mask. Otherwise the last of them runs on while the other multiprocessors idle.
//
// The hardware starts thread blocks in row-major order, so this renumbers them. With 3 lengths, 4
// heads and groups of 2 heads, the order of (length, head) is
//
//     (3,3) (3,2) (2,3) (2,2) (1,3) (1,2)    (3,1) (3,0) (2,1) (2,0) (1,1) (1,0)
//
// Within a group, the programs that run together share their data in the L2 cache.

#include "Utils/Build.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

constexpr unsigned kAxes = 3;

/// Roughly what one more along an axis of the grid adds to a scalar. Only speed depends on it.
class Slopes {
public:
  explicit Slopes(unsigned axis) : axis(axis) {}

  double of(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    double slope = value.getDefiningOp() ? compute(value.getDefiningOp()) : 0;
    return known[value] = slope;
  }

private:
  double compute(Operation *op) {
    auto slope = [&](unsigned number) { return of(op->getOperand(number)); };
    auto factor = [&](unsigned number) {
      return static_cast<double>(tile::integerOf(op->getOperand(number)).value_or(1));
    };
    if (auto id = dyn_cast<tile::ProgramIdOp>(op))
      return id.getAxis() == axis;
    if (isa<arith::AddIOp, arith::SubIOp>(op))
      return slope(0) + (isa<arith::AddIOp>(op) ? slope(1) : -slope(1));
    if (isa<arith::MulIOp>(op))
      return slope(0) * factor(1) + slope(1) * factor(0);
    if (isa<arith::DivSIOp, arith::DivUIOp>(op) && factor(1) != 0)
      return slope(0) / factor(1);
    double steepest = 0;
    if (isa<arith::MinSIOp, arith::MaxSIOp, arith::SelectOp, arith::ExtSIOp, arith::TruncIOp,
            tile::PromiseOp>(op))
      for (Value operand : op->getOperands())
        if (std::abs(of(operand)) > std::abs(steepest))
          steepest = of(operand);
    return steepest;
  }

  unsigned axis;
  DenseMap<Value, double> known;
};

/// How many iterations of dots a program has more than the one before it along the axis.
double growthAlong(Kernel kernel, unsigned axis) {
  Slopes slopes(axis);
  double growth = 0;
  kernel.walk([&](scf::ForOp loop) {
    if (anyWithin(loop, llvm::IsaPred<tile::ProductOp>))
      growth +=
          (slopes.of(loop.getUpperBound()) - slopes.of(loop.getLowerBound())) /
          static_cast<double>(std::max<int64_t>(tile::integerOf(loop.getStep()).value_or(1), 1));
  });
  return growth;
}

class Renumbering {
public:
  explicit Renumbering(Kernel kernel)
      : builder(LocatedBuilder::atBlockBegin(kernel.getLoc(), &kernel.front())) {}

  std::array<Value, kAxes> build(unsigned axis, bool grows, int64_t programsPerGroup) {
    std::array<Value, kAxes> ids;
    std::array<Value, kAxes> sizes;
    Value one = integer(builder, builder.getI32Type(), 1);
    Value number = integerLike(builder, one, 0);
    for (unsigned each : llvm::reverse(llvm::seq(kAxes))) {
      ids[each] = tile::ProgramIdOp::create(builder, each);
      sizes[each] = tile::NumProgramsOp::create(builder, each);
      number = make<arith::AddIOp>(make<arith::MulIOp>(number, sizes[each]), ids[each]);
    }
    unsigned near = axis == 0 ? 1 : 0;
    unsigned far = kAxes - axis - near;
    Value lengths = sizes[axis];
    Value others = make<arith::MulIOp>(sizes[near], sizes[far]);

    // Counting from the end leaves the group that is not full at the start.
    Value fromEnd = before(make<arith::MulIOp>(lengths, others), number);
    Value width = make<arith::MaxUIOp>(
        make<arith::DivUIOp>(integerLike(builder, one, programsPerGroup), lengths), one);
    auto [group, inGroup] = divide(fromEnd, make<arith::MulIOp>(width, lengths));
    Value firstOther = make<arith::MulIOp>(group, width);
    auto [rank, other] =
        divide(inGroup, make<arith::MinUIOp>(width, make<arith::SubIOp>(others, firstOther)));

    std::array<Value, kAxes> ordered;
    ordered[axis] = grows ? rank : before(lengths, rank);
    std::tie(ordered[far], ordered[near]) =
        divide(make<arith::AddIOp>(firstOther, other), sizes[near]);
    Value fits = fitsInWord(sizes);
    for (auto [id, plain] : llvm::zip_equal(ordered, ids))
      // The maximum changes nothing, but tells the analyses the sign.
      id = make<arith::MaxSIOp>(arith::SelectOp::create(builder, fits, id, plain),
                                integerLike(builder, one, 0));
    return ordered;
  }

private:
  template <typename Op>
  Value make(Value a, Value b) {
    return builder.createOrFold<Op>(a, b);
  }

  /// The position that is `count` before the last of `size`.
  Value before(Value size, Value count) {
    return make<arith::SubIOp>(make<arith::SubIOp>(size, integerLike(builder, size, 1)), count);
  }

  std::pair<Value, Value> divide(Value dividend, Value divisor) {
    // A grid that does not fit could otherwise divide by zero.
    divisor = make<arith::MaxUIOp>(divisor, integerLike(builder, divisor, 1));
    Value quotient = make<arith::DivUIOp>(dividend, divisor);
    return {quotient, make<arith::SubIOp>(dividend, make<arith::MulIOp>(quotient, divisor))};
  }

  Value fitsInWord(ArrayRef<Value> sizes) {
    Value total = integer(builder, builder.getI64Type(), 1);
    for (Value size : sizes)
      total = make<arith::MulIOp>(total, widen(builder, size));
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ule, total,
                                 integerLike(builder, total, INT32_MAX));
  }

  LocatedBuilder builder;
};

} // namespace

void orderPrograms(Kernel kernel, const Planning &planning) {
  // A fault or a printed line names the thread block, which must then be the program.
  if (planning.facts.fitsOneWave || planning.options.checked || hasOpaqueAssembly(kernel) ||
      mustStayResident(kernel, planning.options) ||
      anyWithin(kernel, llvm::IsaPred<tile::PrintOp, tile::AssertOp>))
    return;
  for (unsigned axis : llvm::seq(kAxes)) {
    double growth = growthAlong(kernel, axis);
    if (growth == 0)
      continue;
    SmallVector<tile::ProgramIdOp> ids;
    kernel.walk([&](tile::ProgramIdOp id) { ids.push_back(id); });
    auto ordered =
        Renumbering(kernel).build(axis, growth > 0, planning.tuning().dots.programsPerGroup);
    for (tile::ProgramIdOp id : ids)
      id.replaceAllUsesWith(ordered[id.getAxis()]);
    remark(kernel, "longest-first") << "programs differ in length, and the longest start first";
    return eraseDeadCode(kernel);
  }
}

} // namespace tilewright
