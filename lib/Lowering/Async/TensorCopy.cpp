// Loads and stores of boxes with TMA.

#include "Memory/Piecemeal.h"
#include "Operations.h"
#include "Rings.h"
#include "tilewright/Support/LaunchPlan.h"

#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

/// One lane of the warp runs `instruction`, always the same one.
void emitInOneLane(Builder &builder, const std::string &instruction, ValuesRef operands = {}) {
  emitPtx(builder,
          "{\n\t.reg .pred first;\n\telect.sync _|first, -1;\n\t@first " + instruction + "\n\t}",
          operands);
}

/// The tensor map, then the coordinates of the box that starts at `column` and `row` in the block.
Values boxOperands(Emitter &emitter, llvm::Value *map, mlir::ValueRange coordinates,
                   llvm::Value *column, llvm::Value *row) {
  Values operands = {map};
  operands.append(emitter.registersOfAll(coordinates));
  operands[1] = emitter.builder.CreateAdd(operands[1], column);
  operands[2] = emitter.builder.CreateAdd(operands[2], row);
  return operands;
}

void emitProxyFence(Emitter &emitter) {
  emitPtx(emitter.builder, "fence.proxy.async.shared::cta;");
  emitter.threads.warpBarrier();
}

void awaitStores(Emitter &emitter) {
  emitPtx(emitter.builder, "cp.async.bulk.wait_group 0;");
  emitter.threads.barrier();
}

/// The copies that fill a slot with the boxes of one tensor map.
class BoxCopies {
public:
  /// They are numbered so that their position along `slowAxis` changes last.
  BoxCopies(Emitter &emitter, tile::PutBoxOp op, Rings::Slot slot, unsigned map, unsigned slowAxis)
      : emitter(emitter), op(op), slot(slot), map(map), type(op.getRing().getType().getSlot()),
        shape(tile::shapeOf(type)), innerAxis(tile::swizzleOf(type).innerAxis),
        corners(stepsAlong(1 - slowAxis).concat(stepsAlong(slowAxis))) {}

  unsigned count() const { return corners.size(); }
  unsigned countAlong(unsigned axis) const { return stepsAlong(axis).size(); }

  /// Starts the first `wanted` copies, or where the put is multicast, every other one for both.
  void start(llvm::Value *wanted) {
    Builder &builder = emitter.builder;
    auto startEach = [&](llvm::Value *first, unsigned step, llvm::StringRef multicast) {
      auto startNext = [&](llvm::Value *number, ValuesRef) {
        keepLoopRolled(builder);
        startOne(number, multicast);
        return Values();
      };
      if (wanted != builder.getInt32(count()))
        return emitter.emitLoop(first, wanted, builder.getInt32(step), {}, startNext);
      for (unsigned number = 0; number < count(); number += step)
        startOne(builder.CreateOr(first, number), multicast);
      return Values();
    };
    auto halfForBoth = [&] {
      emitter.rings().meetPartner();
      return startEach(emitter.threads.rankInCluster(), 2, ".multicast::cluster");
    };
    auto allAlone = [&] { return startEach(builder.getInt32(0), 1, ""); };
    llvm::Value *bytes = builder.CreateMul(wanted, builder.getInt32(type.getBytes() / count()));
    emitInOneLane(builder, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
                  {slot.full, bytes});
    emitter.emitIf(emitter.get(op.getMulticast()), halfForBoth, allAlone);
  }

private:
  LinearMap stepsAlong(unsigned axis) const {
    unsigned size = emitter.plan.tensorMaps[map].box[axis != innerAxis];
    return LinearMap(splitBits(axisMask(shape, axis) - along(shape, axis, size - 1)));
  }

  void startOne(llvm::Value *number, llvm::StringRef multicast) {
    Builder &builder = emitter.builder;
    auto position = [&](unsigned axis) {
      return applyMap(builder, corners.then(dropBits(indexBits(shape), ~axisMask(shape, axis))),
                      number);
    };
    llvm::Value *resized = emitter.rings().resizedMaps.mapOf(op.getRing());
    Values operands =
        boxOperands(emitter, resized ? resized : emitter.tensorMap(map), op.getCoordinates(),
                    position(innerAxis), position(1 - innerAxis));
    llvm::Value *offset =
        builder.CreateShl(applyMap(builder, corners.then(type.getOffsets()), number),
                          bitsOf(tile::elementBytesOf(type)));
    operands.append({addBytes(builder, slot.memory, offset), slot.full});
    unsigned rank = op.getCoordinates().size();
    // For a target without `Multicast`, the assembler makes a call of a copy to the cluster.
    llvm::StringRef space = emitter.options.gpu.has(Feature::Multicast) ? "cluster" : "cta";
    emitInOneLane(builder,
                  llvm::formatv("cp.async.bulk.tensor.{0}d.shared::{6}.global.mbarrier::"
                                "complete_tx::bytes{4} [${2}], [$0, {1}], [${3}]{5};",
                                rank, operandList(1, rank), rank + 1, rank + 2, multicast,
                                multicast.empty() ? "" : ", 3", space),
                  operands);
  }

  Emitter &emitter;
  tile::PutBoxOp op;
  Rings::Slot slot;
  unsigned map;
  tile::SharedType type;
  Shape shape;
  unsigned innerAxis;
  /// From a copy's number to the index of its first element.
  LinearMap corners;
};

/// Whether the loop around `op` has yet to fill each slot once.
llvm::Value *isInFirstRound(Emitter &emitter, tile::PutBoxOp op) {
  Builder &builder = emitter.builder;
  auto loop = mlir::cast<mlir::scf::ForOp>(op->getParentOp());
  llvm::Value *iteration = builder.CreateUDiv(
      builder.CreateSub(emitter.get(loop.getInductionVar()), emitter.get(loop.getLowerBound())),
      emitter.get(loop.getStep()));
  return builder.CreateICmpULT(
      iteration, llvm::ConstantInt::get(iteration->getType(), op.getRing().getType().getStages()));
}

/// A block that ends past its matrix, of which the ring has the zeros already.
class KeptZeros {
public:
  KeptZeros(Emitter &emitter, tile::PutBoxOp op, Rings::Slot slot)
      : emitter(emitter), builder(emitter.builder), op(op), axis(op.getAxis().value_or(0)),
        parts(emitter, op, slot, op.getPartMap().value_or(0), axis),
        size(tile::shapeOf(op.getRing().getType().getSlot())[axis]),
        step(size / parts.countAlong(axis)), length(emitter.get(op.getLength())) {}

  llvm::Value *needsWholeBlock() const {
    return builder.CreateOr(builder.CreateICmpUGT(length, builder.getInt32(size - step)),
                            isInFirstRound(emitter, op));
  }

  void loadRest() {
    // As assembly, this stays on the rare path, and holds none of the producer's few registers.
    llvm::Value *steps = emitPtx(
        builder, "add.u32 $0, $1, $2;\n\tshr.u32 $0, $0, $3;", length->getType(),
        {length, builder.getInt32(step - 1), builder.getInt32(bitsOf(step))}, Effects::Ordered)[0];
    parts.start(builder.CreateShl(steps, bitsOf(parts.countAlong(1 - axis))));
  }

private:
  Emitter &emitter;
  Builder &builder;
  tile::PutBoxOp op;
  unsigned axis;
  BoxCopies parts;
  unsigned size;
  unsigned step;
  llvm::Value *length;
};

/// Stores the chunk in `buffer`, whose first element has the index `origin` in the block.
void storeBox(Emitter &emitter, tile::StoreBoxOp op, llvm::Value *origin, llvm::Value *buffer) {
  Builder &builder = emitter.builder;
  int64_t columns = tile::shapeOf(op.getValue())[1];
  Values operands = boxOperands(emitter, emitter.tensorMap(op.getMap()), op.getCoordinates(),
                                builder.CreateAnd(origin, columns - 1),
                                builder.CreateLShr(origin, bitsOf(columns)));
  operands.push_back(buffer);
  unsigned rank = op.getCoordinates().size();
  emitInOneLane(
      builder,
      llvm::formatv(
          "cp{3}.async.bulk.tensor.{0}d.global.shared::cta{4}.bulk_group [$0, {1}], [${2}];", rank,
          operandList(1, rank), rank + 1, op.getAdds() ? ".reduce" : "",
          op.getAdds() ? ".add" : ""),
      operands);
}

/// For a put that is not simply its boxes.
Values putRarely(Emitter &emitter, tile::PutBoxOp op, Rings::Slot slot) {
  emitter.attributeTo(op);
  auto inParts = [&] {
    KeptZeros(emitter, op, slot).loadRest();
    return Values();
  };
  auto asElements = [&] {
    tile::SharedType type = op.getRing().getType().getSlot();
    SharedBlock target{slot.memory, type.getOffsets(),
                       lowerType(emitter.builder, tile::elementTypeOf(type))};
    Piecemeal{op.getPointer(), op.getMask(), target, emitter.threads.lane(), kWarpSize}.load(
        emitter);
    emitProxyFence(emitter);
    emitInOneLane(emitter.builder, "mbarrier.arrive.shared::cta.b64 _, [$0];", slot.full);
    return Values();
  };
  return emitter.emitIf(op.getPartMap() ? emitter.get(op.getFits()) : emitter.builder.getFalse(),
                        inParts, asElements);
}

/// The next put of the block, if nothing with an effect comes before it, not even a wait for a
/// slot.
tile::PutBoxOp nextInRow(tile::PutBoxOp put) {
  // Multicast has branches of its own, and two copies of those would crowd the registers.
  if (tile::Schedule::of(put->getParentOfType<mlir::func::FuncOp>()).multicasts)
    return {};
  mlir::Operation *op = put->getNextNode();
  while (op && op->getNumRegions() == 0 && mlir::isPure(op))
    op = op->getNextNode();
  auto next = mlir::dyn_cast_or_null<tile::PutBoxOp>(op);
  auto groupOf = [](tile::PutBoxOp each) {
    return each.getRing().getDefiningOp<tile::RingOp>().getGroup();
  };
  return next && next.getRing() != put.getRing() && groupOf(put) && groupOf(next) == groupOf(put)
             ? next
             : tile::PutBoxOp();
}

/// A branch takes the producer as long as a copy, and it must keep up with the shortest dots. So
/// puts in a row share one test of whether they are all just their boxes.
void putBoxes(Emitter &emitter, llvm::ArrayRef<tile::PutBoxOp> puts,
              llvm::ArrayRef<Rings::Slot> slots) {
  Builder &builder = emitter.builder;
  Values areUsual;
  llvm::Value *all = builder.getTrue();
  for (auto [put, slot] : llvm::zip_equal(puts, slots)) {
    tile::PutBoxOp op = put;
    llvm::Value *isUsual = emitter.get(op.getFits());
    if (op.getPartMap())
      isUsual = both(builder, isUsual, KeptZeros(emitter, op, slot).needsWholeBlock());
    areUsual.push_back(isUsual);
    all = both(builder, all, isUsual);
  }
  auto whole = [&](size_t number) {
    tile::PutBoxOp op = puts[number];
    emitter.attributeTo(op);
    BoxCopies copies(emitter, op, slots[number], op.getMap(), /*slowAxis=*/0);
    copies.start(builder.getInt32(copies.count()));
    return Values();
  };
  auto usually = [&] {
    llvm::for_each(llvm::seq(puts.size()), whole);
    return Values();
  };
  auto rarely = [&] {
    for (size_t number : llvm::seq(puts.size()))
      emitter.emitIf(
          puts.size() == 1 ? builder.getFalse() : areUsual[number], [&] { return whole(number); },
          [&] { return putRarely(emitter, puts[number], slots[number]); });
    return Values();
  };
  emitter.emitIf(all, usually, rarely, Emitter::Odds::Likely);
}

} // namespace

void emit(Emitter &emitter, tile::PutBoxOp op) {
  if (nextInRow(op))
    return;
  llvm::SmallVector<tile::PutBoxOp> puts = {op};
  for (mlir::Operation *earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode())
    if (auto put = mlir::dyn_cast<tile::PutBoxOp>(earlier); put && nextInRow(put) == puts.front())
      puts.insert(puts.begin(), put);
  Rings &rings = emitter.rings();
  auto takeSlots = [&] {
    return llvm::map_to_vector(puts, [&](tile::PutBoxOp put) { return rings.put(put); });
  };
  if (!rings.isGathered(op.getRing()))
    return rings.inFirstWarp([&] { putBoxes(emitter, puts, takeSlots()); });
  llvm::SmallVector<Rings::Slot> slots = takeSlots();
  rings.inFirstWarp([&] { putBoxes(emitter, puts, slots); });
}

void emit(Emitter &emitter, tile::ResizeMapOp op) {
  emitter.rings().inFirstWarp([&] { emitter.rings().resizedMaps.resize(op); });
}

void emit(Emitter &emitter, tile::StoreBoxOp op) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  const Layout &layout = tile::layoutOf(op.getValue());
  Shape shape = tile::shapeOf(op.getValue());
  tile::SharedType chunk = op.getChunk();
  Shape chunkShape = tile::shapeOf(chunk);
  uint32_t inChunk = along(shape, 0, chunkShape[0] - 1) | along(shape, 1, chunkShape[1] - 1);
  Layout chunkLayout = layout.then(dropBits(indexBits(shape), ~inChunk));
  // Each warp has a buffer of its own, so no other holds a copy of what goes there.
  chunkLayout.warps = {};
  LinearMap chunks(splitBits(layout.registerMask & ~inChunk));
  LinearMap within(splitBits(layout.registerMask & inChunk));
  unsigned buffers = std::min(op.getBuffers(), chunks.size());

  // An earlier iteration's store may be to the same place, and must land first. Among tiles it was
  // this warp's own, so one warpgroup can store while the other is still at its last dot.
  auto meetUnlessTile = [&] {
    emitter.emitIf(builder.CreateNot(emitter.get(op.getFits())), [&] { threads.barrier(); });
  };
  if (op.getTiled()) {
    emitPtx(builder, "cp.async.bulk.wait_group 0;");
    meetUnlessTile();
  } else if (op->getParentOfType<mlir::LoopLikeOpInterface>() && !op.getAdds()) {
    awaitStores(emitter);
  }
  llvm::Value *warpOrigin = applyMap(builder, layout.warps, threads.uniformWarp());
  llvm::Value *warpMemory =
      addBytes(builder, emitter.sharedMemory(op),
               builder.CreateMul(threads.uniformWarp(),
                                 builder.getInt32(op.getBuffers() * chunk.getBytes())));

  auto bufferOf = [&](unsigned number) {
    return SharedBlock{addBytes(builder, warpMemory, int64_t{number % buffers} * chunk.getBytes()),
                       chunk.getOffsets(), lowerType(builder, tile::elementTypeOf(chunk))};
  };
  auto originOf = [&](unsigned number) { return builder.CreateOr(warpOrigin, chunks(number)); };

  // If all chunks have a buffer, they share one fence. Otherwise each leaves as soon as it can.
  unsigned together = buffers == chunks.size() ? buffers : 1;
  for (unsigned first = 0; first < chunks.size(); first += together) {
    auto numbers = llvm::seq(first, first + together);
    awaitBuffers(emitter, buffers / together - 1);
    threads.warpBarrier();
    for (unsigned number : numbers) {
      Values registers;
      for (unsigned reg : llvm::seq(within.size()))
        registers.push_back(
            emitter.get(op.getValue(), layout.registerOf(chunks(number) | within(reg))));
      storeShared(emitter, bufferOf(number), chunkLayout, registers);
    }
    emitProxyFence(emitter);

    auto asBoxes = [&] {
      for (unsigned number : numbers)
        storeBox(emitter, op, originOf(number), bufferOf(number).base);
      return Values();
    };
    auto asElements = [&] {
      for (unsigned number : numbers)
        Piecemeal{op.getPointer(), op.getMask(), bufferOf(number), threads.lane(), kWarpSize}.store(
            emitter, originOf(number), LinearMap(splitBits(inChunk)), op.getAdds());
      return Values();
    };
    emitter.emitIf(emitter.get(op.getFits()), asBoxes, asElements, Emitter::Odds::Likely);
    emitPtx(builder, "cp.async.bulk.commit_group;");
  }
  if (op.getTiled())
    meetUnlessTile();
  if (op.getAwaited())
    emitPtx(builder, "cp.async.bulk.wait_group 0;");
}

void emit(Emitter &emitter, tile::WaitStoresOp) { awaitStores(emitter); }

void awaitBuffers(Emitter &emitter, unsigned pending) {
  emitPtx(emitter.builder, "cp.async.bulk.wait_group.read " + llvm::Twine(pending) + ";");
}

} // namespace tilewright::lowering
