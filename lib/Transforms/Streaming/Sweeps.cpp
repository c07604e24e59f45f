#include "Sweeps.h"

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/ShortLoops.h"
#include "tilewright/Analysis/Memory/Aliasing.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace tilewright {
namespace {

Polynomial scalar(Value value, AffineAnalysis &affine) {
  return affine.formOf(value).value_or(AffineForm()).first;
}

/// The formula behind an operand, with its elements in their own order again, or null. A rotation
/// moves addresses and masks alike, so the same bytes are read.
Value unrotated(Kernel kernel, Value operand) {
  auto convert = operand.getDefiningOp<tile::ConvertOp>();
  if (!convert || tile::hasLayout(convert.getSource()))
    return {};
  Slice slice(kernel, std::not_fn(tile::isBlock));
  IRMapping copies;
  for (Operation *op : slice.add(convert.getSource()).operations()) {
    if (auto cycle = dyn_cast<tile::CycleOp>(op)) {
      OpBuilder builder(op);
      copies.map(cycle.getResult(), tile::RangeOp::create(builder, op->getLoc(), cycle.getType()));
    }
  }
  if (copies.getValueMap().empty())
    return convert.getSource();
  copyBeside(slice, kernel, copies);
  return copies.lookup(convert.getSource());
}

class RowFinder {
public:
  RowFinder(Kernel kernel, const Planning &planning, AffineAnalysis &affine)
      : planning(planning), aliases(kernel), affine(affine) {}

  void add(const VectorAccess &access) {
    auto [op, pointer, mask] = access;
    std::optional<AffineForm> form = affine.formOf(pointer);
    if (!form ||
        form->strideAlong(tile::shapeOf(pointer), 0) != Polynomial(tile::pointeeBytesOf(pointer)))
      return;
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!load) {
      storeAddresses[op] = form->first;
    } else if (!load.getIsVolatile() && load.getCache() != tile::Cache::Cv &&
               dependsOnProgram(pointer)) {
      Sweep sweep{load, cast<scf::ForOp>(op->getParentOp()), form->first,
                  mask ? affine.maskFormOf(mask) : MaskForm{.isComplete = false}};
      if (SweptRow *row = rowOf(sweep))
        row->sweeps.push_back(sweep);
      else
        startRow(sweep, mask);
    }
  }

  SmallVector<SweptRow, 0> take() {
    llvm::erase_if(rows, [&](SweptRow &row) {
      Sweep first = row.sweeps.front();
      llvm::erase_if(row.sweeps, [&](Sweep &each) { return !seesSameData(first, each); });
      return row.sweeps.size() < 2 || row.sweeps.front().load != first.load;
    });
    return std::move(rows);
  }

private:
  /// Whether the loop reads every byte from its first block's start on, up to the end of the mask.
  bool readsAll(Sweep &sweep) {
    auto endsRow = [&](const Bound &bound) {
      // A block pointer also masks off what lies before its start.
      std::optional<int64_t> start = sweep.inIteration(0, bound.limit, affine).asConstant();
      return (bound.isUpper || start.value_or(1) <= 0) &&
             sweep.advanceOf(bound.limit, affine) == -tile::elementsOf(sweep.load) &&
             llvm::all_of(bound.spans, [&](const Span &span) {
               return sweep.slopeOf(span.first, affine).has_value();
             });
    };
    return sweep.advanceOf(sweep.address, affine) == sweep.blockBytes() && sweep.mask.isComplete &&
           sweep.mask.uniform.empty() && llvm::all_of(sweep.mask.bounds, endsRow);
  }

  SweptRow *rowOf(Sweep &sweep) {
    auto *found = llvm::find_if(rows, [&](SweptRow &row) {
      Sweep &first = row.sweeps.front();
      return sweep.loop != first.loop && sweep.elementBytes() == first.elementBytes() &&
             std::cmp_greater_equal(affine.divisorOf(sweep.address - row.start, Trust::Proofs),
                                    kCacheLineBytes) &&
             aliases.rootsOf(sweep.load.getPointer()).arguments ==
                 aliases.rootsOf(first.load.getPointer()).arguments;
    });
    return found == rows.end() ? nullptr : found;
  }

  void startRow(Sweep &sweep, Value mask) {
    if (!readsAll(sweep) || aliases.mayChangeBefore(sweep.load, sweep.load.getPointer()))
      return;
    int64_t least = 0;
    int64_t most = 0;
    if (std::optional<APInt> count = sweep.loop.getStaticTripCount()) {
      least = most = static_cast<int64_t>(count->getLimitedValue(INT32_MAX)) * sweep.blockBytes();
    } else if (std::optional<unsigned> argument =
                   lengthArgumentOf(sweep.loop, mask, tile::elementsOf(sweep.load), affine);
               argument && !planning.facts.arguments.empty()) {
      least = planning.facts.arguments[*argument].least * sweep.elementBytes();
      most = planning.facts.arguments[*argument].most * sweep.elementBytes();
    }
    if (least > planning.tuning().caches.leastRowBytes)
      rows.push_back({{sweep}, sweep.inIteration(0, sweep.address, affine), least, most});
  }

  /// A sweep that writes each block back after it has read it changes nothing that it reads later.
  bool onlyWritesBack(Sweep &sweep) {
    std::optional<int64_t> advance = sweep.advanceOf(sweep.address, affine);
    return advance && llvm::AbsoluteValue(*advance) >= uint64_t(sweep.blockBytes()) &&
           llvm::all_of(*sweep.loop.getBody(), [&](Operation &op) {
             auto store = storeAddresses.find(&op);
             return !aliases.mayChangeIn(&op, sweep.load.getPointer()) ||
                    (store != storeAddresses.end() && store->second == sweep.address &&
                     op.getOperand(0).getType() == sweep.load.getPointer().getType() &&
                     sweep.load->isBeforeInBlock(&op));
           });
  }

  bool seesSameData(Sweep &first, Sweep &later) {
    // The copy is whole only after the first loop.
    if (first.loop->isProperAncestor(later.loop))
      return false;
    Operation *last = first.loop->getBlock()->findAncestorOpInBlock(*later.loop);
    for (Operation *op = first.loop; last && op != last->getNextNode(); op = op->getNextNode())
      if (anyWithin(op, llvm::IsaPred<tile::BarrierOp>) ||
          (aliases.mayChangeIn(op, later.load.getPointer()) &&
           !(op == later.loop && onlyWritesBack(later))))
        return false;
    return last;
  }

  const Planning &planning;
  AliasAnalysis aliases;
  AffineAnalysis &affine;
  DenseMap<Operation *, Polynomial> storeAddresses;
  SmallVector<SweptRow, 0> rows;
};

} // namespace

std::optional<int64_t> Sweep::slopeOf(const Polynomial &polynomial, AffineAnalysis &affine) const {
  Polynomial varying = polynomial - knownBefore(loop, polynomial, affine);
  int64_t slope = varying.isZero() ? 0 : varying.terms().begin()->second;
  Polynomial index = scalar(scf::ForOp(loop).getInductionVar(), affine);
  return varying == index * slope ? std::optional(slope) : std::nullopt;
}

std::optional<int64_t> Sweep::advanceOf(const Polynomial &polynomial,
                                        AffineAnalysis &affine) const {
  std::optional<int64_t> slope = slopeOf(polynomial, affine);
  std::optional<int64_t> step = tile::integerOf(scf::ForOp(loop).getStep());
  return slope && step ? llvm::checkedMul(*slope, *step) : std::nullopt;
}

Polynomial Sweep::inIteration(int64_t number, const Polynomial &polynomial,
                              AffineAnalysis &affine) const {
  scf::ForOp own = loop;
  Polynomial index = scalar(own.getLowerBound(), affine) + scalar(own.getStep(), affine) * number;
  return knownBefore(loop, polynomial, affine) + index * slopeOf(polynomial, affine).value_or(0);
}

SmallVector<VectorAccess> vectorAccessesInLoops(Kernel kernel) {
  SmallVector<Operation *> found;
  kernel.walk([&](Operation *op) {
    if (isa<tile::LoadOp, tile::StoreOp>(op) && isa<scf::ForOp>(op->getParentOp()) &&
        tile::shapeOf(op->getOperand(0)).size() == 1)
      found.push_back(op);
  });
  SmallVector<VectorAccess> accesses;
  for (Operation *op : found)
    if (Value pointer = unrotated(kernel, op->getOperand(0)))
      accesses.push_back({op, pointer, unrotated(kernel, op->getOperand(1))});
  return accesses;
}

SmallVector<SweptRow, 0> findSweptRows(ArrayRef<VectorAccess> accesses, Kernel kernel,
                                       const Planning &planning, AffineAnalysis &affine) {
  RowFinder finder(kernel, planning, affine);
  for (const VectorAccess &access : accesses)
    finder.add(access);
  return finder.take();
}

} // namespace tilewright
