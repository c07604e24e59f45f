// What each operation of `MachineOps.td` requires of its operands and of its place. What needs the
// whole kernel is checked between the phases, in `Compiler/Contracts.cpp`.

#include "Expectations.h"
#include "tilewright/Dialect/Roles.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

LogicalResult expect(Operation *op, bool holds, const Twine &what) {
  return holds ? success() : op->emitOpError("expected ") << what;
}

LogicalResult expectRole(Operation *op, Role role) {
  return expect(op, roleOf(op) == role,
                Twine("to be in the ") + (role == Role::Producer ? "producer" : "consumer") +
                    " of a specialize");
}

LogicalResult expectComputing(Operation *op) {
  return expect(op, roleOf(op) != Role::Producer, "to be run by the computing warps");
}

LogicalResult expectSameElements(Operation *op, Type a, Type b) {
  if (llvm::equal(shapeOf(a), shapeOf(b)) && elementTypeOf(a) == elementTypeOf(b))
    return success();
  return op->emitOpError("expected one shape and element type, found ") << a << " and " << b;
}

/// That `pointer` and `mask` describe a block like `data`.
LogicalResult expectAccessTo(Operation *op, Value pointer, Value mask, Type data) {
  Type pointee = cast<PointerType>(elementTypeOf(pointer)).getPointee();
  return success(
      succeeded(expectSameElements(op, withElementType(pointer.getType(), pointee), data)) &&
      succeeded(expectShape(op, "a mask", mask, sizesOf(pointer))));
}

LogicalResult expectFormulas(Operation *op, Value pointer, Value mask) {
  return expect(op, !hasLayout(pointer) && !hasLayout(mask), "formulas as pointer and mask");
}

LogicalResult expectBox(Operation *op, Value pointer, Value mask, ValueRange coordinates) {
  constexpr size_t kMostAxes = 5;
  return success(succeeded(expectFormulas(op, pointer, mask)) &&
                 succeeded(expect(op, shapeOf(pointer).size() == 2, "a matrix")) &&
                 succeeded(expect(op, coordinates.size() >= 2 && coordinates.size() <= kMostAxes,
                                  "two to five coordinates")));
}

LogicalResult expectRoomFor(Operation *op, TypedValue<RingType> ring, size_t scalars) {
  return expect(op, scalars * sizeof(int64_t) <= ring.getType().getSlot().getBytes(),
                "a slot with 8 bytes for each scalar");
}

LogicalResult expectAccumulators(Operation *op, ValueRange blocks) {
  auto travels = [](Value block) {
    return hasLayout(block) && elementBytesOf(block) == sizeof(uint32_t) &&
           layoutOf(block).numRegisters() >= 2;
  };
  return success(succeeded(expectRole(op, Role::Consumer)) &&
                 succeeded(expect(op, llvm::all_of(blocks, travels),
                                  "blocks that each thread holds as pairs of words")));
}

LogicalResult expectEitherRole(Operation *op) {
  return expect(op, roleOf(op) != Role::Alone, "to be in a specialize");
}

bool isFilledByProducer(Value ring) {
  return llvm::any_of(ring.getUsers(), [](Operation *user) {
    return isa<PutOp, PutBoxOp>(user) && roleOf(user) == Role::Producer;
  });
}

} // namespace

LogicalResult ConvertOp::verify() {
  if (failed(expect(*this, hasLayout(getResult()), "a result with a layout")))
    return failure();
  const Layout &layout = layoutOf(getResult());
  return expect(*this,
                (layout.registerMask ^ layout.threads().reach()) + 1 == elementsOf(getResult()),
                "a layout that gives each index bit to either registers or threads");
}

LogicalResult CycleOp::verify() {
  return expect(*this,
                llvm::isPowerOf2_32(getSeam()) && llvm::isPowerOf2_32(getPeriod()) &&
                    getSeam() < getPeriod() && getPeriod() <= shapeOf(getResult()).back(),
                "powers of two, with seam < period <= the size of the last axis");
}

LogicalResult WrapNegativeOp::verify() {
  return expect(*this, getFirst().getType() == elementTypeOf(getIndex()),
                "a first index of the block's element type");
}

LogicalResult GuessOp::verify() {
  return expect(*this, llvm::isPowerOf2_32(getMultiple()), "a power of two");
}

LogicalResult LookupOp::verify() {
  return success(succeeded(expectFormulas(*this, getPointer(), getMask())) &&
                 succeeded(expectAccessTo(*this, getPointer(), getMask(), getType())));
}

LogicalResult PrefetchOp::verify() { return expectFormulas(*this, getPointer(), getMask()); }

LogicalResult CacheRowOp::verify() {
  return expect(*this,
                llvm::isPowerOf2_32(getChunk()) && getChunk() >= kVectorBytes &&
                    getCapacity() % getChunk() == 0 && getPrefetched() % getChunk() == 0 &&
                    getCapacity() + getPrefetched() <= kWarpSize * getChunk(),
                "whole chunks of a power of two, and a lane for each");
}

LogicalResult AwaitRowOp::verify() {
  return expect(*this, getPhase().getDefiningOp<CacheRowOp>(), "the phase of a cache_row");
}

LogicalResult LoadCachedOp::verify() {
  return expectAccessTo(*this, getPointer(), getMask(), getType());
}

LogicalResult ToSharedOp::verify() {
  return expectSameElements(*this, getSource().getType(), getType());
}

LogicalResult FromSharedOp::verify() {
  return expectSameElements(*this, getSource().getType(), getType());
}

LogicalResult ViewOp::verify() {
  return expect(*this,
                elementTypeOf(getSource()) == elementTypeOf(getResult()) &&
                    elementsOf(getSource()) == elementsOf(getResult()),
                "the same elements as the source has");
}

LogicalResult MmaOp::verify() {
  bool isWarpgroup = getUnit() == Unit::Warpgroup;
  if (failed(expectProduct(*this, getA(), getB(), getResult())) || failed(expectComputing(*this)))
    return failure();
  if ((getUnit() == Unit::Fma && isBlock(getA())) || (getUnit() != Unit::Warp && isBlock(getB())))
    return emitOpError("expected this unit's operands in shared memory");
  if (!isWarpgroup && (getImpreciseTerms() || getTakesTurn() || getPassesTurn()))
    return emitOpError("expected the warpgroup unit, for impreciseTerms or turns");
  if (getUnit() == Unit::Fma && getAsync())
    return emitOpError("expected tensor cores, for async");
  if (!getFactors().empty() &&
      (getImpreciseTerms() < shapeOf(getA()).back() ||
       llvm::count(getFactors().getTypes(), getType()) != std::ssize(getFactors())))
    return emitOpError("expected factors of the result's type, for one partial sum");
  bool isCarried = isa<scf::ForOp>((*this)->getParentOp()) && getResult().hasOneUse() &&
                   *getResult().user_begin() == (*this)->getBlock()->getTerminator();
  return expect(*this, isCarried || !getAsync() || (isWarpgroup && !getImpreciseTerms()),
                "only its loop to take a result that the next iteration completes");
}

LogicalResult WaitDotsOp::verify() {
  return expect(*this, llvm::equal(getOperandTypes(), getResultTypes()),
                "results of the operands' types");
}

bool RingOp::joinsRoles() { return !(*this)->getBlock()->getOps<SpecializeOp>().empty(); }

LogicalResult RingOp::verify() {
  llvm::SmallDenseSet<std::pair<OperationName, unsigned>> fillers;
  for (Operation *user : getResult().getUsers())
    if (isa<PutOp, PutBoxOp, PutScalarsOp>(user))
      fillers.insert({user->getName(), roleOf(user) == Role::Producer});
  return success(succeeded(expect(*this, getType().getStages() > 0, "at least one slot")) &&
                 succeeded(expect(*this, fillers.size() <= 1,
                                  "to be filled by one kind of operation, in one role")));
}

LogicalResult PutOp::verify() {
  return expectAccessTo(*this, getPointer(), getMask(), getRing().getType().getSlot());
}

LogicalResult CommitOp::verify() { return expectComputing(*this); }

LogicalResult WaitCopiesOp::verify() { return expectComputing(*this); }

LogicalResult PutBoxOp::verify() {
  if (failed(expectRole(*this, Role::Producer)) ||
      failed(expectAccessTo(*this, getPointer(), getMask(), getRing().getType().getSlot())) ||
      failed(expectBox(*this, getPointer(), getMask(), getCoordinates())))
    return failure();
  return expect(*this,
                getAxis().has_value() == getPartMap().has_value() &&
                    (!getAxis() || isa<scf::ForOp>((*this)->getParentOp())),
                "an axis only with a partMap, and directly in a loop");
}

LogicalResult ResizeMapOp::verify() { return expectRole(*this, Role::Producer); }

LogicalResult GetOp::verify() {
  return success(succeeded(expectComputing(*this)) &&
                 succeeded(expect(*this, getType() == getRing().getType().getSlot(),
                                  "the type of the ring's slots")));
}

LogicalResult ReleaseOp::verify() {
  return success(succeeded(expectRole(*this, Role::Consumer)) &&
                 succeeded(expect(*this, isFilledByProducer(getRing()), "a ring of the producer")));
}

LogicalResult PutScalarsOp::verify() {
  return success(succeeded(expectEitherRole(*this)) &&
                 succeeded(expectRoomFor(*this, getRing(), getScalars().size())));
}

LogicalResult GetScalarsOp::verify() {
  return success(succeeded(expectEitherRole(*this)) &&
                 succeeded(expectRoomFor(*this, getRing(), getScalars().size())));
}

LogicalResult StoreBoxOp::verify() {
  return success(succeeded(expectRole(*this, Role::Consumer)) &&
                 succeeded(expectAccessTo(*this, getPointer(), getMask(), getValue().getType())) &&
                 succeeded(expectBox(*this, getPointer(), getMask(), getCoordinates())) &&
                 succeeded(expect(*this, hasLayout(getValue()) && llvm::isPowerOf2_32(getBuffers()),
                                  "a value with a layout, and a power of two of buffers")) &&
                 succeeded(expect(*this, !getAdds() || isa<FloatType>(elementTypeOf(getValue())),
                                  "floats to add")));
}

LogicalResult WaitStoresOp::verify() { return expectRole(*this, Role::Consumer); }

LogicalResult SpecializeOp::verify() {
  Block *block = (*this)->getBlock();
  return expect(*this,
                isa<func::FuncOp>(block->getParentOp()) &&
                    llvm::hasSingleElement(block->getOps<SpecializeOp>()),
                "to be the only one, and directly in the kernel");
}

LogicalResult SegmentOp::verify() {
  return expect(*this, isa<SpecializeOp>((*this)->getParentOp()), "to be directly in a specialize");
}

LogicalResult HandOffOp::verify() { return expectAccumulators(*this, getValues()); }

LogicalResult TakeOverOp::verify() { return expectAccumulators(*this, getValues()); }

} // namespace tilewright::tile
