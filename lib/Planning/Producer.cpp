#include "tilewright/Planning/Producer.h"

#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Analysis/Resources/Workload.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Planning/Streams.h"

using namespace mlir;

namespace tilewright {
namespace {

class Planner {
public:
  Planner(Kernel kernel, const Planning &planning, ProducerAnalyses &analyses)
      : kernel(kernel), planning(planning), tuning(planning.tuning().pipelines), analyses(analyses),
        affine(analyses.affine), schedule(tile::Schedule::of(kernel)) {}

  std::optional<ProducerPlan> run() {
    if (!planning.facts.allowsConditions)
      return refuse(kernel, "the launch's sizes or strides are beyond TMA");
    if (mustStayResident(kernel, planning.options))
      return refuse(kernel, "programs that wait for each other must all be resident");
    if (schedule.team.warps > tuning.mostConsumerWarps)
      return refuse(kernel, "so many warps leave it no registers");
    kernel.walk([&](scf::ForOp loop) {
      unsigned stages = requestedStages(loop, planning.options.numStages);
      for (tile::LoadOp load : streamedLoads(loop)) {
        if (stages < 2) {
          remark(load, "no-pipeline") << "not prefetched: num_stages is 1";
        } else if (consider(load, /*streams=*/true)) {
          requested = std::max(requested, stages);
          programsAreEven &= hasOneLength(loop);
        }
      }
    });
    if (channels.empty())
      return std::nullopt;
    if (tile::LoadOp load = loadThatNeedsManyBlocks())
      return refuse(load, "only many small thread blocks can hide this load");
    kernel.walk([&](tile::LoadOp load) {
      if (!considered.contains(load) &&
          llvm::all_of(load->getUsers(), llvm::IsaPred<tile::ToSharedOp>))
        consider(load, /*streams=*/false);
    });
    unsigned stages = chooseOccupancyAndStages();
    if (stages < 2)
      return refuse(kernel, "two stages do not fit in shared memory");
    return ProducerPlan{std::move(channels), stages, schedule};
  }

private:
  static std::nullopt_t refuse(Operation *culprit, StringRef reason) {
    remark(culprit, "no-producer") << "no producer warp, as " << reason;
    return std::nullopt;
  }

  /// Few thread blocks with a producer fit on a multiprocessor, so a load that the computing warps
  /// wait for in a loop leaves it idle. The work of a `wgmma` is large enough to make up for that.
  tile::LoadOp loadThatNeedsManyBlocks() {
    DenseSet<Operation *> produced;
    for (const Channel &channel : channels)
      produced.insert_range(llvm::make_first_range(channel.loads));
    tile::LoadOp found;
    WalkResult search = kernel.walk([&](Operation *op) {
      auto load = dyn_cast<tile::LoadOp>(op);
      if (load && tile::isBlock(load) && !produced.contains(load) &&
          load->getParentOfType<LoopLikeOpInterface>())
        found = load;
      auto mma = dyn_cast<tile::MmaOp>(op);
      return mma && mma.getUnit() == tile::Unit::Warpgroup ? WalkResult::interrupt()
                                                           : WalkResult::advance();
    });
    return search.wasInterrupted() ? tile::LoadOp() : found;
  }

  /// Whether the loop is equally long in every program.
  bool hasOneLength(scf::ForOp loop) {
    std::optional<AffineForm> start = affine.formOf(loop.getLowerBound());
    std::optional<AffineForm> stop = affine.formOf(loop.getUpperBound());
    return start && stop && affine.isKnownAtLaunch(stop->first - start->first);
  }

  bool consider(tile::LoadOp load, bool streams) {
    considered.insert(load);
    std::variant<Box, std::string> found =
        findBox(load.getPointer(), load.getMask(), /*isStore=*/false, affine);
    if (std::optional<std::string> obstacle = obstacleToProducer(load))
      found = *obstacle;
    if (auto *obstacle = std::get_if<std::string>(&found)) {
      remark(load, "no-tma") << "no TMA: " << *obstacle;
      return false;
    }
    const Box &box = std::get<Box>(found);
    tile::SharedType slot = tileTypeFor(load, box.swizzle.innerAxis);
    auto *channel = llvm::find_if(channels, [&](const Channel &other) {
      return other.slot == slot && other.streams == streams && other.canShareWith(load);
    });
    if (channel == channels.end())
      channel = &channels.emplace_back(Channel{slot, streams});
    channel->loads.emplace_back(load, box);
    ++boxes;
    splitsSectors |= streams && affine.divisorOf(box.rowStride, Trust::Promises) < kSectorBytes;
    return true;
  }

  std::optional<std::string> obstacleToProducer(tile::LoadOp load) {
    if (boxes == kMaxLoadMaps)
      return "the kernel has too many tensor maps";
    if (load.getIsVolatile() || analyses.aliases.mayChangeIn(kernel, load.getPointer()))
      return "the kernel may change what it reads";
    return analyses.obstacleToRepeating(load);
  }

  /// The most stages that fit when this many thread blocks share a multiprocessor.
  unsigned mostStagesFor(unsigned occupancy, unsigned spared = 0) const {
    int64_t room = planning.options.gpu.maxSharedBytes(occupancy) - kSwizzleAlignment - spared;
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

  /// One warpgroup cannot keep the tensor cores busy through its own epilogue, nor two through a
  /// softmax that takes as long as their dots.
  bool gainsFromSecondBlock() const {
    return schedule.team.warps <= kWarpsPerGroup ||
           (schedule.team.warps == 2 * kWarpsPerGroup && anyWithin(kernel, tile::leavesGaps) &&
            registersForWholeBlocks(kernel, schedule.team.threads()) <=
                planning.tuning().dots.mostRegistersWhenSharing);
  }

  unsigned chooseOccupancyAndStages() {
    unsigned occupancy = 1;
    if (planning.budget.mayShareMultiprocessor && !planning.facts.fitsOneWave &&
        gainsFromSecondBlock() && mostStagesFor(2) >= std::min(requested, tuning.enoughStages))
      occupancy = 2;
    schedule.hasProducer = true;
    schedule.occupancy = occupancy;
    if (schedule.sharesMultiprocessor())
      remark(kernel, "shared-multiprocessor")
          << "two thread blocks share a multiprocessor, and fill each other's gaps";
    // The hardware balances programs of different lengths better than a fixed order does, and
    // also those of thread blocks that share a multiprocessor, by 5%.
    bool mayPersist =
        programsAreEven && !schedule.sharesMultiprocessor() && !needsOwnThreadBlock(kernel);
    // Rows that start within a sector take TMA half as long again, which holds the dots up.
    // Otherwise multicast only adds waits: a GEMM of 1024 cubed loses an eighth.
    schedule.multicasts = mayPersist && splitsSectors && planning.facts.clusterLimit > 1;
    schedule.isPersistent = schedule.multicasts || (mayPersist && !planning.facts.fitsOneWave);
    if (!mayPersist && !planning.facts.fitsOneWave && !schedule.sharesMultiprocessor())
      remark(kernel, "no-persistence")
          << "thread blocks are not persistent, as "
          << (programsAreEven ? "atomics or assembly could tell" : "programs differ in length");
    // The registers already keep further thread blocks off the multiprocessor, so its shared memory
    // would go unused. More stages than were asked for thus cost nothing.
    return std::max(std::min(mostStagesFor(occupancy), requested),
                    mostStagesFor(occupancy, tuning.epilogueBytesPerWarp * schedule.team.warps));
  }

  Kernel kernel;
  const Planning &planning;
  const Tuning::Pipelines &tuning;
  ProducerAnalyses &analyses;
  AffineAnalysis &affine;
  tile::Schedule schedule;
  SmallVector<Channel, 4> channels;
  DenseSet<Operation *> considered;
  unsigned boxes = 0;
  unsigned requested = 0;
  bool programsAreEven = true;
  bool splitsSectors = false;
};

} // namespace

std::optional<std::string> ProducerAnalyses::obstacleToRepeating(Operation *needed) {
  Slice slice(kernel);
  slice.add(needed);
  for (Operation *op : slice.operations()) {
    auto read = dyn_cast<tile::LoadOp>(op);
    bool isRepeatable = read ? !aliases.mayChangeIn(kernel, read.getPointer())
                             : isa<scf::ForOp, scf::IfOp>(op) ||
                                   (op->getNumRegions() == 0 && isMemoryEffectFree(op));
    if (!isRepeatable)
      return "whether or where it loads is not simple arithmetic";
  }
  if (!llvm::all_of(slice.values(), [&](Value value) { return formulas.contains(value); }))
    return "whether or where it loads depends on a block";
  return std::nullopt;
}

std::optional<ProducerPlan> planProducer(Kernel kernel, const Planning &planning,
                                         ProducerAnalyses &analyses) {
  return Planner(kernel, planning, analyses).run();
}

} // namespace tilewright
