// Hands the loads that feed dots to a producer warp, which runs ahead and fills rings with TMA.
//
//     for i in range(n):              ring = ring(depth 4)
//         x = load(p(i))      ->      specialize
//         acc = mma(x, ...)             producer: for i in range(n): put_box(ring, ...)
//                                       consumer: for i in range(n):
//                                                     x = get(ring); acc = mma(x, ...);
//                                                     release(ring)
//
// Where nothing can tell, thread blocks also stay resident and run one program after another, so
// that the producer loads for the next program while the consumers finish this one.

#include "Boxes.h"
#include "Messages.h"
#include "Slice.h"
#include "Staging.h"
#include "tilewright/Analysis/Aliasing.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Formulas.h"
#include "tilewright/Analysis/SharedUses.h"
#include "tilewright/Analysis/Workload.h"
#include "tilewright/Dialect/Mapping.h"
#include "tilewright/Dialect/Turns.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

/// The largest team that leaves room for the producer's warpgroup and for enough registers.
constexpr unsigned kMaxConsumerWarps = 16;
/// When two teams of two warpgroups share a multiprocessor, each thread has 96 registers in all.
constexpr int64_t kMaxCrowdedRegisters = 64;
/// Two buffers for a TMA store.
constexpr unsigned kEpilogueBytesPerWarp = 4096;

/// One ring, and the loads that take turns with it.
struct Channel {
  tile::SharedType slot;
  /// Whether it is refilled in a loop with a dot, rather than once for such a loop.
  bool streams;
  std::vector<std::pair<tile::LoadOp, Box>> loads;

  /// Blocks come out in the order in which they went in, so their uses must not nest.
  bool canShareWith(tile::LoadOp load) const {
    return llvm::none_of(llvm::make_first_range(loads), [&](tile::LoadOp other) {
      return other->getParentOp()->isAncestor(load) || load->getParentOp()->isAncestor(other);
    });
  }
};

class Specializer {
public:
  Specializer(Kernel kernel, Planning &planning)
      : kernel(kernel), planning(planning), mapping(tile::Mapping::of(kernel)), patterns(kernel),
        affine(patterns), aliases(kernel) {}

  void run() {
    if (mapping.team.warps > kMaxConsumerWarps || mapping.team.blocks > 1 ||
        mapping.programsPerBlock > 1)
      return;
    kernel.walk([&](scf::ForOp loop) {
      unsigned stages = requestedStages(loop, planning.options.numStages);
      for (tile::LoadOp load : streamedLoads(loop)) {
        if (stages > 1 && consider(load, /*streams=*/true)) {
          requested = std::max(requested, stages);
          programsAreEven &= hasOneLength(loop);
        }
      }
    });
    if (channels.empty())
      return;
    if (tile::LoadOp load = loadThatNeedsManyBlocks()) {
      load.emitRemark("no producer warp, as only many small thread blocks can hide this load");
      return;
    }
    kernel.walk([&](tile::LoadOp load) {
      if (!considered.contains(load) &&
          llvm::all_of(load->getUsers(), llvm::IsaPred<tile::StageOp>))
        consider(load, /*streams=*/false);
    });
    if (unsigned depth = chooseResidencyAndDepth(); depth >= 2)
      rewrite(depth);
  }

private:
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
      load.emitRemark("no TMA: ") << *obstacle;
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
    if (load.getIsVolatile() || aliases.mayChangeIn(kernel, load.getPointer()))
      return "the kernel may change what it reads";
    return obstacleToRepeating(load);
  }

  std::optional<std::string> obstacleToRepeating(Operation *needed) {
    Slice slice;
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

  /// The deepest streaming rings that fit when this many thread blocks share a multiprocessor.
  unsigned deepestFor(unsigned resident, unsigned spared = 0) const {
    int64_t room = planning.options.gpu.maxSharedBytes(resident) - kSwizzleAlignment - spared;
    int64_t perStage = 0;
    for (const Channel &channel : channels) {
      unsigned bytes = slotStride(tile::RingType::get(kernel->getContext(), 1, channel.slot));
      if (channel.streams)
        perStage += bytes;
      else
        room -= bytes;
    }
    return std::clamp<int64_t>(room / perStage, 0, planning.stageLimit);
  }

  /// One warpgroup cannot keep the tensor cores busy through its own epilogue, nor two through a
  /// softmax that takes as long as their dots.
  bool wantsCompany() const {
    return mapping.team.warps <= kWarpsPerGroup ||
           (mapping.team.warps == 2 * kWarpsPerGroup && anyWithin(kernel, tile::leavesGaps) &&
            registersForWholeBlocks(kernel, mapping.team.threads()) <= kMaxCrowdedRegisters);
  }

  unsigned chooseResidencyAndDepth() {
    unsigned resident = 1;
    if (planning.mayShareMultiprocessor && !planning.facts.fitsOneWave && wantsCompany() &&
        deepestFor(2) >= std::min(requested, kEnoughStages))
      resident = 2;
    mapping.hasProducer = true;
    mapping.residentBlocks = resident;
    if (mapping.isCrowded())
      kernel.emitRemark("two thread blocks share a multiprocessor, and fill each other's gaps");
    // The hardware balances programs of different lengths better than a fixed order does, and
    // crowded ones too, by 5%.
    bool mayPersist = programsAreEven && !mapping.isCrowded() && !needsOwnThreadBlock(kernel);
    // Rows that start within a sector take TMA half as long again, which holds the dots up.
    // Otherwise pairs only add waits: a GEMM of 1024 cubed loses an eighth.
    mapping.isPaired = mayPersist && splitsSectors && planning.facts.clusterLimit > 1;
    mapping.isPersistent = mapping.isPaired || (mayPersist && !planning.facts.fitsOneWave);
    // The registers keep other thread blocks away, so deeper rings than were asked for cost
    // nothing.
    return std::max(std::min(deepestFor(resident), requested),
                    deepestFor(resident, kEpilogueBytesPerWarp * mapping.team.warps));
  }

  /// One for each block that runs again and again, and has a loop that streams.
  SmallVector<Message> findMessages() {
    llvm::MapVector<Block *, Operation *> firstLoading;
    llvm::SetVector<Block *> aroundLoops;
    for (const Channel &channel : channels) {
      for (tile::LoadOp load : llvm::make_first_range(channel.loads)) {
        if (channel.streams)
          aroundLoops.insert(load->getParentOp()->getBlock());
        for (Operation *op = load; op != kernel; op = op->getParentOp())
          if (Operation *&first = firstLoading[op->getBlock()];
              !first || op->isBeforeInBlock(first))
            first = op;
      }
    }
    SmallVector<Message> messages;
    for (Block *block : aroundLoops) {
      if (!mapping.isPersistent && block == &kernel.front())
        continue;
      // A later scalar would keep the consumers waiting while the producer waits for a free slot.
      Message message(firstLoading[block], affine,
                      [&](Operation *op) { return !obstacleToRepeating(op); });
      if (!message.isEmpty())
        messages.push_back(std::move(message));
    }
    return messages;
  }

  void rewrite(unsigned depth) {
    SmallVector<Message> messages = findMessages();
    Block &entry = kernel.front();
    auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &entry);
    SmallVector<Value> rings;
    for (const Channel &channel : channels)
      rings.push_back(tile::RingOp::create(
          builder,
          tile::RingType::get(kernel.getContext(), channel.streams ? depth : 1, channel.slot)));

    if (!messages.empty())
      rings.push_back(tile::RingOp::create(builder, Message::ringType(kernel.getContext())));

    SmallVector<Operation *> puts;
    for (auto [channel, ring] : llvm::zip(channels, rings))
      for (auto &[load, box] : channel.loads)
        puts.push_back(buildPut(load, box, ring));
    for (const Message &message : messages)
      puts.push_back(message.send(rings.back()));
    Slice producing;
    for (Operation *put : puts)
      producing.add(put);

    builder.setInsertionPoint(entry.getTerminator());
    auto specialize = tile::SpecializeOp::create(builder);
    Block &consumer = specialize.getConsumer().emplaceBlock();
    auto program = std::next(rings.back().getDefiningOp()->getIterator());
    consumer.getOperations().splice(consumer.end(), entry.getOperations(), program,
                                    specialize->getIterator());
    builder.createBlock(&specialize.getProducer());
    IRMapping copies;
    producing.clone(consumer, builder, copies);
    for (Region &region : specialize->getRegions())
      tile::SpecializeOp::ensureTerminator(region, builder, kernel.getLoc());

    for (Operation *put : puts)
      put->erase();
    for (auto [channel, ring] : llvm::zip(channels, rings))
      for (tile::LoadOp load : llvm::make_first_range(channel.loads))
        consume(load, ring);
    for (const Message &message : messages)
      message.receive(rings.back());
    mapping.attachTo(kernel);
  }

  tile::PutBoxOp buildPut(tile::LoadOp load, const Box &box, Value ring) {
    LocatedBuilder builder(load.getLoc(), load);
    int64_t rows = tile::shapeOf(load)[1 - box.swizzle.innerAxis];
    BoxOperands operands = buildBox(builder, box, tile::elementBytesOf(load),
                                    std::min<int64_t>(rows, kMaxBoxRows), affine, planning.plan);
    unsigned depth = cast<tile::RingType>(ring.getType()).getDepth();
    load.emitRemark("loaded with TMA by a producer warp")
        << (depth > 1 ? ", in " + std::to_string(depth) + " stages" : "");
    auto put = tile::PutBoxOp::create(
        builder, ring, load.getPointer(), load.getMask(), operands.fits,
        /*joint=*/boolean(builder, false), /*length=*/integer(builder, builder.getI32Type(), 0),
        operands.coordinates, operands.map, /*axis=*/nullptr, /*partMap=*/nullptr);
    keepZeros(put, box, affine, planning.plan);
    return put;
  }

  static void consume(tile::LoadOp load, Value ring) {
    tile::GetOp get = replaceByGet(load, ring);
    LocatedBuilder builder(get.getLoc(), get);
    builder.setInsertionPointAfter(lastUserOf(get));
    tile::ReleaseOp::create(builder, ring, boolean(builder, true));
  }

  Kernel kernel;
  Planning &planning;
  tile::Mapping mapping;
  PatternAnalysis patterns;
  AffineAnalysis affine;
  AliasAnalysis aliases;
  FormulaAnalysis formulas;
  SmallVector<Channel, 4> channels;
  DenseSet<Operation *> considered;
  unsigned boxes = 0;
  unsigned requested = 0;
  bool programsAreEven = true;
  bool splitsSectors = false;
};

} // namespace

void specializeWarps(Kernel kernel, Planning &planning) {
  if (!planning.options.gpu.hasTensorMaps() || !planning.facts.allowsConditions ||
      !anyWithin(kernel, llvm::IsaPred<tile::MmaOp>))
    return;
  if (mustStayResident(kernel, planning.options)) {
    kernel.emitRemark(
        "no producer warp, as programs that wait for each other must all be resident");
    return;
  }
  Specializer(kernel, planning).run();
  eraseDeadCode(kernel);
}

} // namespace tilewright
