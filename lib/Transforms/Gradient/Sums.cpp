// The gradient of what every program loads, such as a norm's weight, is summed in registers over
// many programs before it is added to memory.
//
//     row = program_id(0)                    for row in range(program_id(0), G, num_programs(0)):
//     atomic_add(w.grad + col, d)     ->         total += d
//                                            atomic_add(w.grad + col, total)
//
// G is the forward grid's size.

#include "Marks.h"
#include "Nests.h"
#include "Optimize.h"
#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"

using namespace mlir;

namespace tilewright::gradient {
namespace {

SmallVector<tile::AtomicUpdateOp> additionsIn(Kernel kernel) {
  SmallVector<tile::AtomicUpdateOp> additions;
  kernel.walk([&](tile::AtomicUpdateOp op) {
    if (op->hasAttr(kDeposit))
      additions.push_back(op);
  });
  return additions;
}

int64_t roomIn(Operation *scope, const Tuning::Gradients &tuning) {
  return anyWithin(scope, llvm::IsaPred<tile::ProductOp>) ? tuning.mostSumBytesBesideDots
                                                          : tuning.mostSumBytes;
}

/// Whether a copy of the slice before its scope would give what it does in every iteration.
bool isInvariant(const Slice &slice) {
  return isPlainArithmetic(slice) && llvm::all_of(slice.operations(), isPure) &&
         llvm::none_of(slice.values(), llvm::IsaPred<BlockArgument>);
}

bool isSameAlong(unsigned axis, Kernel kernel, Value pointer) {
  Slice slice(kernel,
              [&](Value value) { return llvm::is_contained(kernel.getArguments(), value); });
  return isInvariant(slice.add(pointer)) && llvm::none_of(slice.operations(), [&](Operation *op) {
           auto id = dyn_cast<tile::ProgramIdOp>(op);
           return id && id.getAxis() == axis;
         });
}

/// The outermost loop in all of whose iterations the addresses are the same, or null.
Operation *loopOfSum(tile::AtomicUpdateOp addition) {
  Operation *found = nullptr;
  for (Operation *loop = loopAround(addition); loop; loop = loopAround(loop))
    if (isInvariant(Slice(loop).add(addition.getPointer())))
      found = loop;
  return found;
}

void addAfter(Operation *loop, tile::AtomicUpdateOp addition) {
  Block *outside = loop->getBlock();
  Value mask = addition.getMask();
  bool hasOneMask = isInvariant(Slice(loop).add(mask));
  LocatedBuilder builder(addition.getLoc(), loop);
  IRMapping copies;
  copyFlat(Slice(loop).add({addition.getPointer(), hasOneMask ? mask : addition.getPointer()}),
           loop, builder, copies);

  builder.setInsertionPoint(addition);
  // Memory that the loop never added to may not exist. If there is one mask for all iterations, a
  // count tells, which keeps the additions in vectors. Otherwise a sum of zero is left out.
  Term term(builder, addition.getValue());
  totalOver(outside, addition, hasOneMask ? term : term.where(mask));
  if (hasOneMask)
    totalOver(outside, addition, arith::ConstantOp::create(builder, builder.getF32FloatAttr(1)));
  Operation *whole = outside->findAncestorOpInBlock(*addition);
  Value total = whole->getResults().drop_back(hasOneMask ? 1 : 0).back();
  builder.setInsertionPointAfter(whole);
  Value adds = Term(builder, whole->getResults().back()).compare(arith::CmpFPredicate::UNE, 0.0);
  if (hasOneMask)
    adds = arith::AndIOp::create(builder, splatLike(builder, adds, mask),
                                 copies.lookupOrDefault(mask));
  addition->setOperands({copies.lookupOrDefault(addition.getPointer()), adds, total});
  addition->moveBefore(outside, builder.getInsertionPoint());
}

} // namespace

std::optional<unsigned> axisOfSums(Kernel kernel, ArrayRef<unsigned> axes,
                                   const Tuning::Gradients &tuning) {
  // A loop of dots takes far longer than the additions, and gains from a schedule of its own.
  if (anyWithin(kernel, [](Operation *op) { return isa<tile::ProductOp>(op) && loopAround(op); }))
    return std::nullopt;
  for (unsigned axis : axes)
    for (tile::AtomicUpdateOp addition : additionsIn(kernel))
      if (isSameAlong(axis, kernel, addition.getPointer()) &&
          tile::bytesOf(addition.getValue()) <= roomIn(kernel, tuning))
        return axis;
  return std::nullopt;
}

void foldPrograms(Kernel kernel, unsigned axis) {
  Block &body = kernel.front();
  auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &body);
  Value given = addArgument(kernel, "programs", builder.getI32Type());
  Value programs =
      tile::PromiseOp::create(builder, given, tile::Promise::NonNegative, ArrayRef<int64_t>{1});
  Value first = tile::ProgramIdOp::create(builder, axis);
  auto loop =
      scf::ForOp::create(builder, first, programs, tile::NumProgramsOp::create(builder, axis));
  loop.getBody()->getOperations().splice(loop.getBody()->begin(), body.getOperations(),
                                         std::next(loop->getIterator()), std::prev(body.end()));
  loop.getBody()->walk([&](Operation *op) {
    if (auto id = dyn_cast<tile::ProgramIdOp>(op); id && id.getAxis() == axis)
      id.replaceAllUsesWith(loop.getInductionVar());
    if (auto size = dyn_cast<tile::NumProgramsOp>(op); size && size.getAxis() == axis)
      size.replaceAllUsesWith(programs);
  });
}

void reduceInAnyOrder(Kernel kernel) {
  if (additionsIn(kernel).empty())
    return;
  kernel.walk([](tile::ReduceOp reduce) {
    if (isa_and_nonnull<arith::AddFOp>(reduce.getSymmetricOperation()))
      reduce.setAnyOrder(true);
  });
}

void sumBeforeAdding(Kernel kernel, const Tuning::Gradients &tuning) {
  int64_t room = roomIn(kernel, tuning);
  for (tile::AtomicUpdateOp addition : additionsIn(kernel)) {
    int64_t bytes = tile::bytesOf(addition.getValue());
    if (Operation *loop = loopOfSum(addition); loop && bytes <= room) {
      room -= bytes;
      addAfter(loop, addition);
    }
  }
}

} // namespace tilewright::gradient
