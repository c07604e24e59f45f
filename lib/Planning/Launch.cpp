#include "tilewright/Planning/Launch.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Index/Affine.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Blocks.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Left to itself, the assembler saves registers by making a loop's loads wait for each other. That
/// is right only for a loop whose threads wait for each other anyway, and gain from further blocks.
bool wantsRegistersForLoads(Kernel kernel, const Tuning &tuning) {
  bool hasManyLoads = false;
  bool waits = false;
  kernel.walk([&](scf::ForOp loop) {
    unsigned bytes = 0;
    for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
      if (tile::isBlock(load))
        bytes += tile::layoutOf(load).numRegisters() * tile::elementBytesOf(load.getResult());
    hasManyLoads |= bytes >= tuning.rows.manyLoadedBytes;
    waits |= llvm::any_of(*loop.getBody(), [](Operation &op) {
      return op.hasAttr(tile::kSharedOffset) || isa<tile::MmaOp>(op);
    });
  });
  return hasManyLoads && !waits;
}

/// Told of one thread block, the assembler may take so many registers that no second one fits, and
/// nothing then loads while the first reduces.
bool leavesRoomForSecondBlock(Kernel kernel, tile::Schedule schedule, const Tuning &tuning) {
  schedule.occupancy = 2;
  return schedule.registersAtEntry() < kMaxRegistersPerThread &&
         registersForWholeBlocks(kernel, schedule.team.threads()) +
                 tuning.rows.registersBesideBlocks <=
             schedule.registersAtEntry();
}

/// A kernel that waits for its predecessor by itself takes a fifth less of the driver's time to
/// launch. Its loads cannot be non-coherent, since the assembler may move those above the wait. So
/// this is for kernels whose loads come first, and have no store or barrier to be moved across.
bool shouldAwaitPredecessor(Kernel kernel, const Gpu &gpu) {
  if (!gpu.has(Feature::DependentLaunch) || needsOwnThreadBlock(kernel))
    return false;
  // A batch's short rows need the freedom: 49 columns fall from 0.84 of a copy's speed to 0.61.
  if (tile::Schedule::of(kernel).programsPerBlock > 1)
    return false;
  bool isAtStart = true;
  WalkResult result = kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<tile::InlineAsmOp>(op) || (isa<tile::LoadOp>(op) && !isAtStart))
      return WalkResult::interrupt();
    std::optional<GlobalAccess> access = GlobalAccess::of(op);
    if ((access && access->writes) || op->hasAttr(tile::kSharedOffset) ||
        isa<LoopLikeOpInterface, tile::BarrierOp>(op))
      isAtStart = false;
    return WalkResult::advance();
  });
  return !result.wasInterrupted();
}

/// Sets the plan's thread blocks, and adds the conditions under which they cover the grid.
void layOutGrid(const tile::Schedule &schedule, LaunchPlan &plan) {
  using enum Expression::Op;
  auto &[x, y, z] = plan.blocks = {{{{{Grid, 0}}}, {{{Grid, 1}}}, {{{Grid, 2}}}}};
  if (schedule.isPersistent) {
    Expression programs = combine(Multiply, combine(Multiply, x, y), z);
    plan.conditions.push_back({programs, 0, INT32_MAX});
    Expression cluster = constantExpression(plan.clusterSize);
    Expression wanted = combine(Add, programs, constantExpression(plan.clusterSize - 1));
    Expression room =
        combine(Multiply, {{{Multiprocessors}}}, constantExpression(schedule.occupancy));
    x = combine(Multiply, combine(Divide, combine(Minimum, wanted, room), cluster), cluster);
    y = z = constantExpression(1);
    if (schedule.isStreamK)
      plan.wantsWorkspace =
          combine(Minimum, plan.wantsWorkspace,
                  combine(Add, programs, combine(Multiply, room, constantExpression(-1))));
  } else if (schedule.programsPerBlock > 1) {
    x = combine(Divide, combine(Add, x, constantExpression(schedule.programsPerBlock - 1)),
                constantExpression(schedule.programsPerBlock));
  } else if (schedule.team.blocks > 1) {
    x = combine(Multiply, x, constantExpression(schedule.team.blocks));
  } else if (schedule.swapsAxes) {
    constexpr int64_t kMaxBlocksAlongY = 65535;
    plan.conditions.push_back({combine(Maximum, x, y), 0, kMaxBlocksAlongY});
    std::swap(x, y);
  }
}

} // namespace

tile::Schedule planEntry(Kernel kernel, const Planning &planning) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  // A kernel that waits only later may start early, while the one before still uses the workspace.
  schedule.awaitsPredecessor =
      shouldAwaitPredecessor(kernel, planning.options.gpu) ||
      (schedule.isStreamK && anyWithin(kernel, llvm::IsaPred<tile::GridWaitOp>));
  schedule.statesOccupancy =
      !schedule.hasProducer && !planning.options.maxRegisters &&
      (schedule.occupancy > 1 || wantsRegistersForLoads(kernel, planning.tuning()));
  if (schedule.statesOccupancy && schedule.occupancy == 1 &&
      leavesRoomForSecondBlock(kernel, schedule, planning.tuning()))
    schedule.occupancy = 2;
  // Without a producer, the occupancy only tells the assembler how many registers to take.
  while (!schedule.hasProducer && schedule.occupancy > 1 &&
         schedule.sharedBytes > planning.options.gpu.maxSharedBytes(schedule.occupancy))
    --schedule.occupancy;
  return schedule;
}

LaunchPlan launchPlanOf(Kernel kernel) {
  tile::Schedule schedule = tile::Schedule::of(kernel);
  tile::LaunchNeeds needs = tile::LaunchNeeds::of(kernel);
  LaunchPlan plan{.threads = schedule.threadsPerBlock(),
                  .sharedBytes = schedule.sharedBytes,
                  .clusterSize = schedule.multicasts ? 2 : schedule.team.blocks,
                  .tensorMaps = std::move(needs.tensorMaps),
                  .conditions = std::move(needs.conditions),
                  .wantsWorkspace = std::move(needs.wantsWorkspace),
                  .awaitsPredecessor = schedule.awaitsPredecessor};
  layOutGrid(schedule, plan);

  auto addParameters = [&](Parameter::Kind kind, unsigned count) {
    for (unsigned index : llvm::seq(count))
      plan.parameters.push_back({kind, index});
  };
  addParameters(Parameter::Kind::Argument, kernel.getNumArguments());
  addParameters(Parameter::Kind::Grid, schedule.needsGrid() ? 3 : 0);
  addParameters(Parameter::Kind::Workspace, schedule.isStreamK);
  addParameters(Parameter::Kind::TensorMap, plan.tensorMaps.size());
  return plan;
}

} // namespace tilewright
