// Makes the accesses to a row that starts anywhere aligned, by numbering its elements differently.
//
//     col = arange(N)           ->    col = cycle(arange(N) - m, N)
//     x = load(row + col)             x = load(row + col)
//
// where `row` lies `m` elements past a 16-byte boundary. Every vector but the first then starts at
// a boundary. This is right for any `m` if the kernel only works element by element and reduces,
// and the lowering tests each vector's address, so a wrong guess about `m` only costs time.
//
// A sum keeps its bits, since halving from the top pairs the same elements under any rotation. That
// holds for each thread block's part of a row in a cluster, so each part is rotated by itself.

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Formulas.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Planning/Team.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Tells which addresses are likely to be misaligned alike, by working out their offsets for
/// arbitrary values of the unknowns. Integer arguments all get the same value, since two strides
/// that are both odd are usually equal.
class Misalignments {
public:
  Misalignments(const StrideAnalysis &strideInfo, unsigned vector)
      : strideInfo(strideInfo), vector(vector) {}

  uint64_t of(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    uint64_t misalignment = compute(value);
    return known[value] = misalignment;
  }

private:
  uint64_t compute(Value value) {
    bool isPointer = tile::holdsPointers(value);
    if (strideInfo.of(value).divisorWithout(~0U) >= (isPointer ? kVectorBytes : vector) &&
        strideInfo.of(value).knownBits() + 1 == 1U << tile::indexBitsOf(value))
      return 0;
    if (std::optional<int64_t> constant = tile::integerOf(value))
      return *constant & (vector - 1);
    Operation *op = value.getDefiningOp();
    if (isa_and_nonnull<tile::SplatOp, arith::ExtSIOp, arith::ExtUIOp>(op))
      return of(op->getOperand(0));
    if (isa_and_nonnull<tile::AddPointerOp, arith::AddIOp>(op))
      return of(op->getOperand(0)) + of(op->getOperand(1));
    if (isa_and_nonnull<arith::MulIOp>(op))
      return of(op->getOperand(0)) * of(op->getOperand(1));
    bool isIntegerArgument =
        !op && !isPointer && isa<Kernel>(value.getParentBlock()->getParentOp());
    constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
    uint64_t seed = (isIntegerArgument ? 1 : ++unknowns) * kSpread;
    return (seed ^ (seed >> 29)) * kSpread;
  }

  const StrideAnalysis &strideInfo;
  unsigned vector;
  uint64_t unknowns = 1;
  DenseMap<Value, uint64_t> known;
};

class Rotation {
public:
  Rotation(Kernel kernel, unsigned blocks)
      : kernel(kernel), blocks(blocks), strideInfo(kernel), dominance(kernel) {
    kernel.walk([&](Operation *op) {
      if (op->getNumResults() == 1 && tile::isBlock(op->getResult(0)) &&
          formulas.contains(op->getResult(0)))
        return;
      if (isa<tile::PrefetchOp>(op))
        return;
      if (llvm::any_of(op->getOperands(), tile::isBlock) ||
          llvm::any_of(op->getResults(), tile::isBlock))
        users.push_back(op);
      if (auto access = GlobalAccess::of(op); access && tile::isBlock(access->pointer))
        accesses.push_back(*access);
    });
  }

  /// Returns whether the kernel changed.
  bool run(const Tuning &tuning) {
    if (accesses.empty() || anyWithin(kernel, needsOwnOrder))
      return false;
    // The narrowest elements need the largest rotation.
    Value reference = llvm::min_element(accesses, [](const GlobalAccess &a, const GlobalAccess &b) {
                        return tile::pointeeBytesOf(a.pointer) < tile::pointeeBytesOf(b.pointer);
                      })->pointer;
    unsigned bytes = tile::pointeeBytesOf(reference);
    vector = kVectorBytes / bytes;
    if (tile::shapeOf(reference)[0] < tuning.rows.leastRotatedVectors * vector ||
        !areMisalignedAlike())
      return false;

    start = firstUser();
    LocatedBuilder builder(start->getLoc(), start);
    Value address = firstElement(builder, reference);
    if (!address)
      return false;
    Type i32 = builder.getI32Type();
    Value bits = arith::TruncIOp::create(
        builder, i32, tile::CastPointerOp::create(builder, builder.getI64Type(), address));
    amount = arith::AndIOp::create(
        builder, arith::ShRUIOp::create(builder, bits, integer(builder, i32, bitsOf(bytes))),
        integer(builder, i32, vector - 1));

    for (Operation *user : users) {
      IRMapping copies;
      builder.setInsertionPoint(user);
      for (OpOperand &use : user->getOpOperands())
        use.set(rotated(builder, use.get(), copies));
    }
    remark(start, "rotated-row") << "the row is rotated so that its vectors are aligned";
    return true;
  }

private:
  /// A promise about a block speaks of the elements in their own order. A rotation swaps some of a
  /// combiner's operands.
  static bool needsOwnOrder(Operation *op) {
    auto reduce = dyn_cast<tile::ReduceOp>(op);
    return reduce ? !reduce.getSymmetricOperation()
                  : isa<tile::PromiseOp>(op) && tile::isBlock(op->getResult(0));
  }

  bool areMisalignedAlike() {
    Misalignments misalignments(strideInfo, vector);
    return llvm::all_of(accesses, [&](const GlobalAccess &each) {
      if (!formulas.contains(each.pointer))
        return false;
      Access access(each.pointer, each.mask, strideInfo);
      return access.run().length() >= vector && misalignments.of(each.pointer) != 0 &&
             access.vector().length() * access.elementBytes() < kVectorBytes &&
             misalignments.of(each.pointer) == misalignments.of(accesses.front().pointer);
    });
  }

  /// The first operation that holds a user, in the innermost block that holds them all.
  Operation *firstUser() const {
    Block *block = users.front()->getBlock();
    while (
        !llvm::all_of(users, [&](Operation *user) { return block->findAncestorOpInBlock(*user); }))
      block = block->getParentOp()->getBlock();
    return block->findAncestorOpInBlock(*users.front());
  }

  /// The value at index 0 and in the first iteration of each loop, computed before `start`.
  Value firstElement(LocatedBuilder &builder, Value value) {
    Slice slice(kernel, [&](Value each) {
      return !tile::isBlock(each) && dominance.properlyDominates(each, start);
    });
    auto changesAlignment = [&](Value each) {
      scf::ForOp loop = scf::getForInductionVarOwner(each);
      // A loop may also count blocks, and multiply.
      auto keepsAlignment = [&](Operation *user) {
        return !slice.operations().contains(user) ||
               (isa<arith::MulIOp>(user) && strideInfo.of(user->getResult(0)).divisor >= vector);
      };
      return loop && strideInfo.of(loop.getStep()).divisor < vector &&
             !llvm::all_of(each.getUsers(), keepsAlignment);
    };
    if (!isPlainArithmetic(slice.add(value)) || llvm::any_of(slice.values(), changesAlignment))
      return {};
    IRMapping copies;
    copyFirstElements(slice, kernel, builder, copies);
    return copies.lookup(value);
  }

  /// A copy of a formula that counts from the rotated range. Other values are rotated already.
  Value rotated(LocatedBuilder &builder, Value value, IRMapping &copies) {
    if (!tile::isBlock(value) || !formulas.contains(value))
      return value;
    if (Value known = copies.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    for (Value operand : op->getOperands())
      rotated(builder, operand, copies);
    Value copy = builder.clone(*op, copies)->getResult(0);
    if (isa<tile::RangeOp>(op))
      copies.map(value, rotatedRange(builder, copy));
    return copies.lookup(value);
  }

  Value rotatedRange(LocatedBuilder &builder, Value range) {
    int64_t period = tile::elementsOf(range) / blocks;
    Value shifted = arith::SubIOp::create(builder, range, splatLike(builder, amount, range));
    Value within = tile::CycleOp::create(builder, shifted, period, vector);
    if (blocks == 1)
      return within;
    Value bits = splatLike(builder, integer(builder, amount.getType(), bitsOf(period)), range);
    Value part = arith::ShLIOp::create(builder, arith::ShRUIOp::create(builder, range, bits), bits);
    return arith::AddIOp::create(builder, part, within);
  }

  Kernel kernel;
  unsigned blocks;
  StrideAnalysis strideInfo;
  FormulaAnalysis formulas;
  DominanceInfo dominance;
  /// The operations on blocks that are no formulas, inner ones first.
  SmallVector<Operation *> users;
  SmallVector<GlobalAccess> accesses;
  unsigned vector = 1;
  Operation *start = nullptr;
  Value amount;
};

} // namespace

void rotateRows(Kernel kernel, const Planning &planning) {
  if (worksOnOneRow(kernel) &&
      Rotation(kernel, clusterSizeFor(kernel, planning)).run(planning.tuning()))
    simplify(kernel, planning);
}

} // namespace tilewright
