// Runs neighbouring programs in clusters of two thread blocks, which share the boxes that both
// load: each fetches half and multicasts it, so the L2 cache is read once instead of twice.
//
// The planner proposes such clusters, and this pass withdraws that if they would share nothing.
// Which boxes are equal usually depends on how the kernel walks its tiles, so the producer finds
// out at run time. It works out its coordinates a second time, for the program `id ^ 1`. Both
// must fill the same slots in the same order, so its loops and branches may depend on no id.

#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Box.h"
#include "tilewright/Dialect/Roles.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// A half must still start a swizzle's period.
constexpr unsigned kMinHalfRows = 8;

/// Mirrors the producer's arithmetic for the other program of the cluster.
class Partner {
public:
  explicit Partner(tile::SpecializeOp specialize) : specialize(specialize) {}

  /// Returns whether any `put_box` may be multicast.
  bool run(tile::LaunchNeeds &needs) {
    Block &producer = specialize.getProducer().front();
    if (!takesSameWay(producer))
      return false;
    auto builder = LocatedBuilder::atBlockBegin(specialize.getLoc(), &producer);
    Value isThere = buildIdentity(builder);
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

  bool takesSameWay(Block &producer) const {
    Slice control(specialize);
    producer.walk([&](Operation *op) {
      if (op->getNumRegions() > 0)
        control.add(op);
    });
    return llvm::none_of(control.operations(), llvm::IsaPred<tile::ProgramIdOp>) &&
           !anyWithin(specialize, [](Operation *op) {
             return isa<tile::GetScalarsOp>(op) && tile::roleOf(op) == tile::Role::Producer;
           });
  }

  /// Returns whether the values are simple enough to be worked out for the partner.
  bool mirror(ValueRange values) {
    Slice slice(specialize, std::not_fn(dependsOnProgram));
    if (!isPlainArithmetic(slice.add(values)))
      return false;
    for (Operation *op : slice.operations())
      if (auto id = dyn_cast<tile::ProgramIdOp>(op); id && id.getAxis() == 0)
        mirrored.map(id.getResult(), partnerId);
    copyBeside(slice, specialize, mirrored);
    return true;
  }

  Value of(Value value) const { return mirrored.lookupOrDefault(value); }

  bool share(tile::PutBoxOp put, Value isThere, tile::LaunchNeeds &needs) {
    tile::RingType ring = put.getRing().getType();
    std::vector<unsigned> &box = needs.tensorMaps[put.getMap()].box;
    bool isOneCopy = ring.getSlot().getBlock().getNumElements() == int64_t{box[0]} * box[1];
    if (ring.getStages() < 2 || (isOneCopy && box[1] < 2 * kMinHalfRows) ||
        !mirror(put.getFits()) || !mirror(put.getCoordinates()))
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

  tile::SpecializeOp specialize;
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
    schedule.multicasts = Partner(specialize).run(needs);
  if (!schedule.multicasts)
    remark(kernel, "no-multicast")
        << "no multicast, as neighbouring programs may take different paths";
  needs.attachTo(kernel);
  schedule.attachTo(kernel);
  eraseDeadCode(kernel);
}

} // namespace tilewright
