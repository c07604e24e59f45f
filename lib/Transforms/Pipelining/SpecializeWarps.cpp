// Hands the loads that feed dots to a producer warp, which runs ahead and fills rings with TMA.
//
//     for i in range(n):              ring = ring(4 stages)
//         x = load(p(i))      ->      specialize
//         acc = mma(x, ...)             producer: for i in range(n): put_box(ring, ...)
//                                       consumer: for i in range(n):
//                                                     x = get(ring); acc = mma(x, ...);
//                                                     release(ring)
//
// `Planning/Producer.h` decides which loads those are, and the schedule that goes with them.

#include "Boxes.h"
#include "Messages.h"
#include "Utils/Copy.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Planning/Producer.h"
#include "tilewright/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {
namespace {

class Specializer {
public:
  Specializer(Kernel kernel, const ProducerPlan &plan, ProducerAnalyses &analyses,
              const Tuning &tuning)
      : kernel(kernel), channels(plan.channels), schedule(plan.schedule), stages(plan.stages),
        analyses(analyses), affine(analyses.affine), tuning(tuning),
        needs(tile::LaunchNeeds::of(kernel)) {}

  void run() {
    SmallVector<Message> messages = findMessages();
    Block &entry = kernel.front();
    auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &entry);
    SmallVector<Value> rings;
    for (const Channel &channel : channels)
      rings.push_back(tile::RingOp::create(
          builder,
          tile::RingType::get(kernel.getContext(), channel.streams ? stages : 1, channel.slot)));

    if (!messages.empty())
      rings.push_back(tile::RingOp::create(builder, Message::ringType(kernel.getContext())));

    SmallVector<Operation *> puts;
    for (auto [channel, ring] : llvm::zip(channels, rings))
      for (auto &[load, box] : channel.loads)
        puts.push_back(buildPut(load, box, ring));
    for (const Message &message : messages)
      puts.push_back(message.send(rings.back()));
    Slice producing(kernel);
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
    copySlice(producing, consumer, builder, copies);
    for (Region &region : specialize->getRegions())
      tile::SpecializeOp::ensureTerminator(region, builder, kernel.getLoc());

    for (Operation *put : puts)
      put->erase();
    for (auto [channel, ring] : llvm::zip(channels, rings))
      for (tile::LoadOp load : llvm::make_first_range(channel.loads))
        consume(load, ring);
    for (const Message &message : messages)
      message.receive(rings.back());
    schedule.attachTo(kernel);
    needs.attachTo(kernel);
  }

private:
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
      if (!schedule.isPersistent && block == &kernel.front())
        continue;
      // A later scalar would keep the consumers waiting while the producer waits for a free slot.
      Message message(firstLoading[block], affine,
                      [&](Operation *op) { return !analyses.obstacleToRepeating(op); });
      if (!message.isEmpty())
        messages.push_back(std::move(message));
    }
    return messages;
  }

  tile::PutBoxOp buildPut(tile::LoadOp load, const Box &box, Value ring) {
    LocatedBuilder builder(load.getLoc(), load);
    int64_t rows = tile::shapeOf(load)[1 - box.swizzle.innerAxis];
    BoxOperands operands = buildBox(builder, box, tile::elementBytesOf(load),
                                    std::min<int64_t>(rows, kMaxBoxRows), affine, needs);
    unsigned slots = cast<tile::RingType>(ring.getType()).getStages();
    remark(load, "tma-load") << "loaded with TMA by a producer warp"
                             << (slots > 1 ? ", in " + std::to_string(slots) + " stages" : "");
    auto put = tile::PutBoxOp::create(
        builder, ring, load.getPointer(), load.getMask(), operands.fits,
        /*multicast=*/boolean(builder, false), /*length=*/integer(builder, builder.getI32Type(), 0),
        operands.coordinates, operands.map, /*axis=*/nullptr, /*partMap=*/nullptr);
    keepZeros(put, box, affine, tuning, needs);
    return put;
  }

  static void consume(tile::LoadOp load, Value ring) {
    tile::GetOp get = replaceByGet(load, ring);
    LocatedBuilder builder(get.getLoc(), get);
    builder.setInsertionPointAfter(lastUserOf(get));
    tile::ReleaseOp::create(builder, ring, boolean(builder, true));
  }

  Kernel kernel;
  ArrayRef<Channel> channels;
  const tile::Schedule &schedule;
  unsigned stages;
  ProducerAnalyses &analyses;
  AffineAnalysis &affine;
  const Tuning &tuning;
  tile::LaunchNeeds needs;
};

} // namespace

void specializeWarps(Kernel kernel, const Planning &planning) {
  if (!planning.options.gpu.has(Feature::TensorMaps) ||
      !anyWithin(kernel, llvm::IsaPred<tile::MmaOp>))
    return;
  ProducerAnalyses analyses(kernel);
  if (std::optional<ProducerPlan> plan = planProducer(kernel, planning, analyses))
    Specializer(kernel, *plan, analyses, planning.tuning()).run();
  eraseDeadCode(kernel);
}

} // namespace tilewright
