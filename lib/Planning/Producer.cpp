#include "tilewright/Planning/Producer.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Memory/Synchronization.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Layout/Fragments.h"
#include "tilewright/Planning/Streams.h"

using namespace mlir;

namespace tilewright {
namespace {

bool isWarpgroupDot(Operation *op) {
  auto mma = dyn_cast<tile::MmaOp>(op);
  return mma && mma.getUnit() == tile::Unit::Warpgroup;
}

bool isTallDot(Operation *op) {
  auto mma = dyn_cast<tile::MmaOp>(op);
  return mma && mma.getUnit() != tile::Unit::Fma &&
         tile::shapeOf(mma).last(2).front() >= kWarpgroupRows;
}

bool isStaging(Operation *op) { return isa<tile::ToSharedOp>(op); }

class Planner {
public:
  Planner(Kernel kernel, const Planning &planning, ProducerAnalyses &analyses)
      : kernel(kernel), planning(planning), gpu(planning.options.gpu),
        tuning(planning.tuning().pipelines), analyses(analyses), affine(analyses.affine),
        schedule(tile::Schedule::of(kernel)) {}

  std::optional<ProducerPlan> run() {
    if (!planning.facts.allowsConditions)
      return refuse(kernel, "the launch's sizes or strides are beyond TMA");
    // One thread block fits on a multiprocessor, whatever it takes.
    if (mustStayResident(kernel, planning.options) && !planning.facts.fitsOneWave)
      return refuse(kernel,
                    "programs that wait for each other must all be resident. Launch no more "
                    "of them than there are multiprocessors");
    if (schedule.team.warps > tuning.mostConsumerWarps)
      return refuse(kernel, "so many warps leave it no registers. Lower num_warps");
    if (planning.facts.isCrowded && !hasLargeDot())
      return refuse(kernel, "small dots in a large grid do better in many thread blocks");
    // A few warps need a second thread block to keep the multiprocessor busy.
    bool needsSecond = schedule.team.warps < kWarpsPerGroup && !planning.facts.fitsOneWave;
    if (!movesRegisters() && !fitsBesideProducer(needsSecond ? 2 : 1))
      return refuse(kernel, "it would take registers that the dots need. Use smaller blocks");
    kernel.walk([&](scf::ForOp loop) { considerLoadsOf(loop); });
    if (channels.empty())
      return std::nullopt;
    if (tile::LoadOp load = loadThatNeedsManyBlocks())
      return refuse(load, "only many small thread blocks can hide this load");
    kernel.walk([&](tile::LoadOp load) {
      if (!considered.contains(load) && llvm::all_of(load->getUsers(), isStaging))
        consider(load, load, /*mayGather=*/schedule.producerWarps > 1);
    });
    unsigned stages = chooseOccupancyAndStages();
    if (stages < 2)
      return refuse(kernel, "two stages do not fit in shared memory. Use smaller blocks");
    if (stages < std::min(requested, planning.budget.stages) && schedule.occupancy == 1)
      remark(kernel, "fewer-stages") << "at most " << stages << " stages fit in shared memory";
    return ProducerPlan{std::move(channels), std::move(fenced), stages, schedule};
  }

private:
  static std::nullopt_t refuse(Operation *culprit, StringRef reason) {
    remark(culprit, "no-producer") << "no producer warp, as " << reason;
    return std::nullopt;
  }

  /// Whether a dot is, or would be on a GPU that has them, a `wgmma`.
  bool hasLargeDot() const {
    if (gpu.has(Feature::WarpgroupMma))
      return anyWithin(kernel, isWarpgroupDot);
    return schedule.team.warps >= kWarpsPerGroup && anyWithin(kernel, isTallDot);
  }

  /// Only whole warpgroups can take the registers that the producer spares.
  bool movesRegisters() const {
    return gpu.has(Feature::MovableRegisters) && schedule.team.warps >= kWarpsPerGroup;
  }

  /// Whether the computing warps have enough registers if the producer's have as many.
  bool fitsBesideProducer(unsigned occupancy) const {
    tile::Schedule shared = sharedBy(occupancy);
    return shared.registersAtEntry() == shared.registerCap ||
           registersForWholeBlocks(kernel, schedule.team.threads()) +
                   tuning.registersBesideWarpDots <=
               shared.registersAtEntry();
  }

  /// Few thread blocks with a producer fit on a multiprocessor, so a load that the computing warps
  /// wait for in a loop leaves it idle. The work of a `wgmma` makes up for that of a vector.
  tile::LoadOp loadThatNeedsManyBlocks() {
    bool hidesVectors = anyWithin(kernel, isWarpgroupDot);
    tile::LoadOp found;
    kernel.walk([&](tile::LoadOp load) {
      Operation *loop = loopAround(load);
      if (!loop || !tile::isBlock(load) || produced.contains(load))
        return;
      if (!hidesVectors || (hasOwnDot(loop) && llvm::any_of(load->getUsers(), isStaging)))
        found = load;
    });
    return found;
  }

  /// Whether the loop is equally long in every program.
  bool hasOneLength(scf::ForOp loop) {
    std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
    std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
    if (!start || !stop)
      return false;
    Polynomial length = stop->first - start->first;
    Slice slice = analyses.ahead.newSlice();
    for (const Polynomial::Factors &factors : llvm::make_first_range(length.terms()))
      for (unsigned factor : factors)
        slice.add(affine.unknown(factor));
    return slice.given().empty() &&
           llvm::none_of(slice.operations(), llvm::IsaPred<tile::ProgramIdOp>);
  }

  void considerLoadsOf(scf::ForOp loop) {
    // Small dots do better in many thread blocks that each copy for themselves.
    bool mayGather = llvm::any_of(ownOperationsOf<tile::MmaOp>(loop), isWarpgroupDot);
    // Resizing a map takes microseconds, so it must at least spare the producer its gathers.
    SmallVector<tile::LoadOp> loads = streamedLoads(loop);
    bool mayResize =
        mayGather && gpu.has(Feature::MapUpdates) && llvm::all_of(loads, [&](tile::LoadOp load) {
          return std::holds_alternative<Box>(
              findBox(load.getPointer(), load.getMask(), /*isStore=*/false, affine, loop));
        });
    bool streams = false;
    for (tile::LoadOp load : loads)
      streams |= consider(load, loop, mayGather, mayResize);
    if (!streams)
      return;
    requested = std::max(requested, requestedStages(loop, planning.options.numStages));
    programsAreEven &= hasOneLength(loop);
    if (!mayGather && !planning.facts.fitsOneWave)
      return;
    // A few elements cost less to load than a ring costs, where a `wgmma` hides the wait.
    for (tile::LoadOp load : sideLoads(loop, analyses.strideInfo))
      if ((!mayGather || tile::elementsOf(load) >= kWarpSize) &&
          !analyses.ahead.obstacleTo(load, loop))
        add({load}, loop, copiedSlotFor(load, analyses.strideInfo));
  }

  bool consider(tile::LoadOp load, Operation *scope, bool mayGather, bool mayResize = false) {
    considered.insert(load);
    if (std::optional<StringRef> obstacle = analyses.ahead.obstacleTo(load, scope)) {
      remark(load, "no-tma") << "no TMA: " << *obstacle;
      return false;
    }
    std::variant<Box, std::string> found = "the kernel has too many tensor maps";
    if (boxes < kMaxLoadMaps)
      found = findBox(load.getPointer(), load.getMask(), /*isStore=*/false, affine,
                      mayResize ? scope : nullptr);
    if (auto *box = std::get_if<Box>(&found)) {
      add({load, *box}, scope, tileTypeFor(load, box->swizzle.innerAxis));
      ++boxes;
      resizesMaps |= box->isResized;
      splitsSectors |=
          scope != load && affine.divisorOf(box->rowStride, Trust::Promises) < kSectorBytes;
      return true;
    }
    remark(load, "no-tma") << "no TMA: " << std::get<std::string>(found);
    if (!mayGather || !isMatrix(load) || obstacleToCopying(load, analyses.strideInfo))
      return false;
    add({load}, scope, copiedSlotFor(load, analyses.strideInfo));
    schedule.producerWarps = kWarpsPerGroup;
    return true;
  }

  void add(const ProducedLoad &made, Operation *scope, tile::SharedType slot) {
    bool streams = scope != made.load;
    auto *channel = llvm::find_if(channels, [&](const Channel &other) {
      return other.slot == slot && other.streams == streams && other.gathers() == !made.box &&
             other.canShareWith(made);
    });
    if (channel == channels.end())
      channel = &channels.emplace_back(Channel{slot, streams});
    channel->loads.push_back(made);
    produced.insert(made.load);
    if (analyses.ahead.needsFence(made.load, scope))
      fenced.insert(scope);
  }

  /// The most stages that fit when this many thread blocks share a multiprocessor.
  unsigned mostStagesFor(unsigned occupancy, unsigned spared = 0) const {
    int64_t room = gpu.maxSharedBytes(occupancy) - kSwizzleAlignment - spared;
    int64_t perStage = 0;
    for (const Channel &channel : channels) {
      unsigned bytes = slotStride(tile::RingType::get(kernel->getContext(), 1, channel.slot));
      if (channel.streams)
        perStage += bytes;
      else
        room -= bytes;
    }
    return std::clamp<int64_t>(room / perStage, 0, planning.budget.stages);
  }

  /// The schedule if this many thread blocks shared a multiprocessor.
  tile::Schedule sharedBy(unsigned occupancy) const {
    tile::Schedule shared = schedule;
    shared.hasProducer = true;
    shared.occupancy = occupancy;
    return shared;
  }

  int64_t registersIfSharing() const {
    return registersForWholeBlocks(kernel, schedule.team.threads()) +
           planning.tuning().dots.registersBesideBlocksIfSharing;
  }

  /// Where a loop works on its dots' results, a producer of one warp gives up what that needs.
  bool yieldsRegisters() const {
    return movesRegisters() && schedule.producerWarps == 1 && anyWithin(kernel, tile::leavesGaps);
  }

  tile::Schedule withLeanProducer(unsigned occupancy) const {
    tile::Schedule shared = sharedBy(occupancy);
    for (int64_t needed = registersIfSharing();
         shared.consumerRegisters() < needed &&
         shared.producerRegisters > tuning.leastProducerRegisters;)
      shared.producerRegisters -= kRegisterStep;
    return shared;
  }

  /// Three or four warpgroups fill each other's gaps, where a softmax takes as long as its dots.
  std::optional<tile::Schedule> withManyWarpgroups(unsigned stages) const {
    if (!yieldsRegisters())
      return std::nullopt;
    unsigned groups = schedule.team.warps / kWarpsPerGroup;
    for (unsigned blocks = planning.tuning().dots.mostSharingWarpgroups / groups;
         blocks * groups > 2; --blocks) {
      tile::Schedule shared = withLeanProducer(blocks);
      // With the most others to fill its waits, a thread block needs only two stages.
      bool isFullest = blocks == planning.tuning().dots.mostSharingWarpgroups;
      if (shared.consumerRegisters() >= registersIfSharing() &&
          mostStagesFor(blocks) >= (isFullest ? 2 : stages))
        return shared;
    }
    return std::nullopt;
  }

  tile::Schedule withBestOccupancy() const {
    if (!planning.budget.mayShareMultiprocessor || planning.facts.fitsOneWave)
      return sharedBy(1);
    unsigned stages = std::min(requested, tuning.enoughStages);
    // One warpgroup cannot keep the tensor cores busy through its own epilogue.
    bool takesSecond = schedule.team.warps <= kWarpsPerGroup && mostStagesFor(2) >= stages &&
                       (gpu.has(Feature::MovableRegisters) || fitsBesideProducer(2));
    return withManyWarpgroups(stages).value_or(
        takesSecond && yieldsRegisters() ? withLeanProducer(2) : sharedBy(takesSecond ? 2 : 1));
  }

  /// A producer that gathers or resizes takes what the consumers can spare. If they lack the
  /// registers for an operand, the assembler runs each `wgmma` by itself.
  void shareOutRegisters() {
    auto needsAll = [](Operation *op) {
      auto mma = dyn_cast<tile::MmaOp>(op);
      return tile::leavesGaps(op) ||
             (mma && (mma.getImpreciseTerms() || tile::isBlock(mma.getA())));
    };
    int64_t needed = anyWithin(kernel, needsAll)
                         ? kMaxRegistersPerThread
                         : registersForWholeBlocks(kernel, schedule.team.threads()) +
                               tuning.registersBesideAccumulators;
    schedule.producerRegisters =
        std::min(tuning.mostGatheringRegisters, schedule.registersAtEntry());
    while (schedule.producerRegisters > tuning.leastGatheringRegisters &&
           schedule.consumerRegisters() < needed)
      schedule.producerRegisters -= kRegisterStep;
  }

  unsigned chooseOccupancyAndStages() {
    schedule = withBestOccupancy();
    unsigned occupancy = schedule.occupancy;
    if (!gpu.has(Feature::MovableRegisters))
      schedule.producerRegisters = schedule.registersAtEntry();
    else if (schedule.producerWarps > 1 || (resizesMaps && occupancy == 1))
      shareOutRegisters();
    if (schedule.sharesMultiprocessor())
      remark(kernel, "shared-multiprocessor")
          << occupancy << " thread blocks share a multiprocessor, and fill each other's gaps";
    // The hardware balances programs of different lengths better than a fixed order does, and
    // also those of thread blocks that share a multiprocessor, by 5%.
    bool mayTell = mustStayResident(kernel, planning.options) || hasOpaqueAssembly(kernel);
    bool mayPersist = programsAreEven && !schedule.sharesMultiprocessor() && !mayTell;
    // Rows that start within a sector take TMA half as long again, which holds the dots up.
    // Otherwise multicast only adds waits: a GEMM of 1024 cubed loses an eighth. It also makes two
    // programs wait for each other, so neither may hold a lock.
    schedule.multicasts = mayPersist && splitsSectors && !resizesMaps &&
                          gpu.has(Feature::Multicast) && planning.facts.clusterLimit > 1 &&
                          schedule.producerWarps == 1 && !anyWithin(kernel, polls);
    schedule.isPersistent = schedule.multicasts || (mayPersist && !planning.facts.fitsOneWave);
    if (!mayPersist && !planning.facts.fitsOneWave && !schedule.sharesMultiprocessor())
      remark(kernel, "no-persistence")
          << "thread blocks are not persistent, as "
          << (programsAreEven ? "assembly could tell" : "programs differ in length");
    // The registers already keep further thread blocks off the multiprocessor, so its shared memory
    // would go unused. More stages than were asked for thus cost nothing.
    return std::max(std::min(mostStagesFor(occupancy), requested),
                    mostStagesFor(occupancy, tuning.epilogueBytesPerWarp * schedule.team.warps));
  }

  Kernel kernel;
  const Planning &planning;
  const Gpu &gpu;
  const Tuning::Pipelines &tuning;
  ProducerAnalyses &analyses;
  AffineAnalysis &affine;
  tile::Schedule schedule;
  SmallVector<Channel, 4> channels;
  llvm::SetVector<Operation *> fenced;
  DenseSet<Operation *> considered;
  DenseSet<Operation *> produced;
  unsigned boxes = 0;
  unsigned requested = 0;
  bool programsAreEven = true;
  bool splitsSectors = false;
  bool resizesMaps = false;
};

} // namespace

std::optional<ProducerPlan> planProducer(Kernel kernel, const Planning &planning,
                                         ProducerAnalyses &analyses) {
  return Planner(kernel, planning, analyses).run();
}

} // namespace tilewright
