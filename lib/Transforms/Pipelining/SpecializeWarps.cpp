// Hands the loads that feed dots to a producer, which runs ahead and fills rings: with TMA, or else
// with `cp.async`.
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

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tilewright {
namespace {

/// Any thread of the producer works out any address, so it holds no block of indices.
void lookUpIndices(Region &producer) {
  producer.walk([](tile::LoadOp load) {
    if (!tile::isBlock(load))
      return;
    LocatedBuilder builder(load.getLoc(), load);
    load.replaceAllUsesWith(
        tile::LookupOp::create(builder, load.getPointer(), load.getMask(), load.getOther())
            .getResult());
    load.erase();
  });
}

class Specializer {
public:
  Specializer(Kernel kernel, const ProducerPlan &plan, ProducerAnalyses &analyses,
              const Tuning &tuning)
      : kernel(kernel), plan(plan), analyses(analyses), affine(analyses.affine), tuning(tuning),
        needs(tile::LaunchNeeds::of(kernel)), producing(analyses.ahead.newSlice()) {}

  void run() {
    SmallVector<Message> forward = messagesToConsumers();
    llvm::MapVector<Operation *, Value> ringOf;
    llvm::SetVector<Operation *> fenced = plan.fenced;
    for (const Channel &channel : plan.channels) {
      Value ring = newRing(tile::RingType::get(kernel.getContext(),
                                               channel.streams ? plan.stages : 1, channel.slot));
      for (const auto &[load, box] : channel.loads) {
        Operation *put = box ? buildPut(load, *box, ring) : buildGather(load, ring);
        addForProducer(put);
        ringOf[load] = ring;
        if (fenced.remove(load))
          fenced.insert(put);
      }
    }
    Value forwardRing = ringFor(forward);
    for (const Message &message : forward)
      addForProducer(message.buildPut(forwardRing));
    kernel.walk([&](tile::GridWaitOp wait) { producing.add(wait.getOperation()); });

    SmallVector<Message> backward = messagesToProducer(kernel, producing, fenced);
    Value backwardRing = ringFor(backward);
    SmallVector<Operation *> gets;
    for (const Message &message : backward) {
      message.buildPut(backwardRing);
      addForProducer(gets.emplace_back(message.buildGet(backwardRing)));
    }

    IRMapping copies;
    tile::SpecializeOp specialize = split(copies);
    for (auto [message, get] : llvm::zip_equal(backward, gets))
      for (auto [scalar, arrived] : llvm::zip_equal(message.scalars, get->getResults()))
        replaceAllUsesInRegionWith(scalar, copies.lookup(arrived), specialize.getProducer());
    lookUpIndices(specialize.getProducer());

    for (Operation *op : producerOnly)
      op->erase();
    for (auto [load, ring] : ringOf)
      consume(cast<tile::LoadOp>(load), ring);
    for (const Message &message : forward) {
      Operation *get = message.buildGet(forwardRing);
      for (auto [scalar, arrived] : llvm::zip_equal(ValueRange(message.scalars), get->getResults()))
        scalar.replaceAllUsesWith(arrived);
    }
    keepOnlyWhatIsNeeded(specialize.getConsumer().front());
    plan.schedule.attachTo(kernel);
    needs.attachTo(kernel);
  }

private:
  Value newRing(tile::RingType type) {
    auto builder = LocatedBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
    if (lastRing)
      builder.setInsertionPointAfter(lastRing);
    return lastRing = tile::RingOp::create(builder, type);
  }

  Value ringFor(ArrayRef<Message> messages) {
    return messages.empty() ? Value() : newRing(Message::ringType(kernel.getContext()));
  }

  void addForProducer(Operation *op) {
    producing.add(op);
    producerOnly.push_back(op);
  }

  /// Moves the program into the consumer, and copies the producer's slice of it.
  tile::SpecializeOp split(IRMapping &copies) {
    Block &entry = kernel.front();
    auto builder = LocatedBuilder::atBlockTerminator(kernel.getLoc(), &entry);
    auto specialize = tile::SpecializeOp::create(builder);
    Block &consumer = specialize.getConsumer().emplaceBlock();
    consumer.getOperations().splice(consumer.end(), entry.getOperations(),
                                    std::next(lastRing->getIterator()), specialize->getIterator());
    builder.createBlock(&specialize.getProducer());
    copySlice(producing, consumer, builder, copies);
    for (Region &region : specialize->getRegions())
      tile::SpecializeOp::ensureTerminator(region, builder, kernel.getLoc());
    return specialize;
  }

  /// One for each block that runs again and again, and has a loop that streams.
  SmallVector<Message> messagesToConsumers() {
    llvm::MapVector<Block *, Operation *> firstLoading;
    llvm::SetVector<Block *> aroundLoops;
    for (const Channel &channel : plan.channels) {
      for (const ProducedLoad &each : channel.loads) {
        if (channel.streams)
          aroundLoops.insert(loopAround(each.load)->getBlock());
        for (Operation *op = each.load; op != kernel; op = op->getParentOp())
          if (Operation *&first = firstLoading[op->getBlock()];
              !first || op->isBeforeInBlock(first))
            first = op;
      }
    }
    SmallVector<Message> messages;
    for (Block *block : aroundLoops) {
      if (!plan.schedule.isPersistent && block == &kernel.front())
        continue;
      // A later scalar would keep the consumers waiting while the producer waits for a free slot.
      if (std::optional<Message> message =
              messageToConsumers(firstLoading[block], affine, analyses.ahead))
        messages.push_back(std::move(*message));
    }
    return messages;
  }

  static std::string stagesText(Value ring) {
    unsigned slots = cast<tile::RingType>(ring.getType()).getStages();
    return slots > 1 ? ", in " + std::to_string(slots) + " stages" : "";
  }

  static Operation *buildGather(tile::LoadOp load, Value ring) {
    LocatedBuilder builder(load.getLoc(), load);
    remark(load, "gathered-load") << "loaded with cp.async by the producer" << stagesText(ring);
    return tile::PutOp::create(builder, ring, load.getPointer(), load.getMask());
  }

  Operation *buildPut(tile::LoadOp load, const Box &box, Value ring) {
    LocatedBuilder builder(load.getLoc(), load);
    int64_t rows = tile::shapeOf(load)[1 - box.swizzle.innerAxis];
    BoxOperands operands = buildBox(builder, box, tile::elementBytesOf(load),
                                    std::min<int64_t>(rows, kMaxBoxRows), affine, needs);
    remark(load, "tma-load") << "loaded with TMA by a producer warp" << stagesText(ring);
    auto put = tile::PutBoxOp::create(
        builder, ring, load.getPointer(), load.getMask(), operands.fits,
        /*multicast=*/boolean(builder, false), /*length=*/integer(builder, builder.getI32Type(), 0),
        operands.coordinates, operands.map, /*axis=*/nullptr, /*partMap=*/nullptr);
    if (box.isResized)
      addForProducer(resizeMap(put, box, affine));
    else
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
  const ProducerPlan &plan;
  ProducerAnalyses &analyses;
  AffineAnalysis &affine;
  const Tuning &tuning;
  tile::LaunchNeeds needs;
  tile::RingOp lastRing;
  Slice producing;
  /// What is added to the program only to be copied for the producer.
  SmallVector<Operation *> producerOnly;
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
