// Runs neighbouring programs in clusters of two thread blocks, which share the boxes that both
// load: each fetches half and multicasts it, so the L2 cache is read once instead of twice.
//
// The planner proposes such clusters, and this pass withdraws that if they would share nothing.
// Which boxes are equal usually depends on how the kernel walks its tiles, so the producer finds
// out at run time. It works out its coordinates a second time, for the program `id ^ 1`. Both
// must fill the same slots in the same order, so its loops and branches may depend on no id.

#include "Utils/Build.h"
#include "tilewright/Analysis/Memory/Box.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A half must still start a swizzle's period.
constexpr unsigned kMinHalfRows = 8;

/// Mirrors the producer's arithmetic for the other program of the cluster.
class Partner {
public:
  /// Returns whether any `put_box` may be multicast.
  bool run(Block &producer, tile::LaunchNeeds &needs) {
    auto builder = LocatedBuilder::atBlockBegin(producer.getParentOp()->getLoc(), &producer);
    Value isThere = buildIdentity(builder);
    if (!mirror({builder.getInsertionPoint(), producer.end()}))
      return false;
    bool foundAny = false;
    producer.walk([&](tile::PutBoxOp put) { foundAny |= share(put, isThere, needs); });
    return foundAny;
  }

private:
  /// Thread blocks pair up programs by their row-major number, which differs in the lowest bit of
  /// the first axis if that axis is even or the only one. Returns whether this is so.
  Value buildIdentity(LocatedBuilder &builder) {
    using enum arith::CmpIPredicate;
    Value one = integer(builder, builder.getI32Type(), 1);
    Value width = tile::NumProgramsOp::create(builder, 0);
    Value rows = arith::MulIOp::create(builder, tile::NumProgramsOp::create(builder, 1),
                                       tile::NumProgramsOp::create(builder, 2));
    partnerId = arith::XOrIOp::create(builder, tile::ProgramIdOp::create(builder, 0), one);
    Value isRegular = arith::OrIOp::create(
        builder,
        arith::CmpIOp::create(builder, ne, arith::AndIOp::create(builder, width, one), one),
        arith::CmpIOp::create(builder, eq, rows, one));
    return arith::AndIOp::create(builder, isRegular,
                                 arith::CmpIOp::create(builder, slt, partnerId, width));
  }

  /// The partner's value, if it is simple arithmetic.
  Value of(Value value) { return mirrored.lookupOrNull(value); }

  /// Returns whether the partner takes the same way through the operations.
  bool mirror(llvm::iterator_range<Block::iterator> operations) {
    for (Operation *op : llvm::make_pointer_range(operations)) {
      for (Value operand : op->getOperands())
        if (isa<Kernel>(operand.getParentRegion()->getParentOp()))
          mirrored.map(operand, operand);
      if (op->getNumRegions() == 0)
        mirrorArithmetic(op);
      else if (!mirrorControl(op))
        return false;
    }
    return true;
  }

  bool isShared(ValueRange values) {
    return llvm::all_of(values, [&](Value value) { return of(value) == value; });
  }

  bool mirrorControl(Operation *op) {
    auto loop = dyn_cast<scf::ForOp>(op);
    if (loop)
      mirrored.map(loop.getInductionVar(), loop.getInductionVar());
    return isShared(op->getOperands().take_front(loop ? loop.getNumControlOperands() : 1)) &&
           llvm::all_of(op->getRegions(),
                        [&](Region &region) { return region.empty() || mirror(region.front()); });
  }

  void mirrorArithmetic(Operation *op) {
    if (op->getNumResults() != 1 || tile::isBlock(op->getResult(0)) || !isMemoryEffectFree(op))
      return;
    Value result = op->getResult(0);
    // The other ids are the partner's too wherever boxes are multicast, but not in every grid.
    auto id = dyn_cast<tile::ProgramIdOp>(op);
    if (id && id.getAxis() == 0)
      mirrored.map(result, partnerId);
    else if (!id && isShared(op->getOperands()))
      mirrored.map(result, result);
    else if (llvm::all_of(op->getOperands(), [&](Value operand) { return of(operand); }))
      OpBuilder(op).clone(*op, mirrored);
  }

  bool share(tile::PutBoxOp put, Value isThere, tile::LaunchNeeds &needs) {
    tile::RingType ring = put.getRing().getType();
    std::vector<unsigned> &box = needs.tensorMaps[put.getMap()].box;
    bool isOneCopy = ring.getSlot().getBlock().getNumElements() == int64_t{box[0]} * box[1];
    if (ring.getStages() < 2 || (isOneCopy && box[1] < 2 * kMinHalfRows) || !of(put.getFits()) ||
        !llvm::all_of(put.getCoordinates(), [&](Value v) { return of(v); }))
      return false;
    if (isOneCopy)
      box[1] /= 2;

    LocatedBuilder builder(put.getLoc(), put);
    Value multicast = arith::AndIOp::create(builder, put.getFits(), of(put.getFits()));
    for (Value coordinate : put.getCoordinates())
      multicast = arith::AndIOp::create(
          builder, multicast,
          arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, coordinate, of(coordinate)));
    put.getMulticastMutable().assign(arith::AndIOp::create(builder, multicast, isThere));
    remark(put, "multicast") << "multicast whenever the neighbouring program loads the same box";
    return true;
  }

  Value partnerId;
  IRMapping mirrored;
};

} // namespace

void multicastLoads(Kernel kernel, const Planning &) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  if (!schedule.multicasts)
    return;
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  for (tile::SpecializeOp specialize : kernel.getOps<tile::SpecializeOp>())
    schedule.multicasts = Partner().run(specialize.getProducer().front(), needs);
  if (!schedule.multicasts)
    remark(kernel, "no-multicast")
        << "no multicast, as neighbouring programs may take different paths";
  needs.attachTo(kernel);
  schedule.attachTo(kernel);
  eraseDeadCode(kernel);
}

} // namespace tilewright
