// A row's copy in shared memory. Each lane of the first warp starts the bulk copy of one chunk,
// which has an `mbarrier` of its own. The copy engine moves only aligned 16 bytes, so the row keeps
// its misalignment in the copy, and the same lanes bring over the few elements at its two ends.

#include "Memory/Vectors.h"
#include "Operations.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Resources/SharedUses.h"

namespace tilewright::lowering {
namespace {

llvm::Value *barrierOf(Emitter &emitter, tile::CacheRowOp op, llvm::Value *chunk) {
  return addBytes(emitter.builder, emitter.sharedMemory(op),
                  emitter.builder.CreateShl(chunk, bitsOf(kMemoryBarrierBytes)));
}

class RowCopy {
public:
  RowCopy(Emitter &emitter, tile::CacheRowOp op)
      : emitter(emitter), builder(emitter.builder), op(op), row(emitter.get(op.getRow())),
        bytes(emitter.get(op.getBytes())), lane(emitter.threads.lane()) {
    llvm::Value *low = Address{row}.lowBits(builder);
    copy = addBytes(builder, addBytes(builder, emitter.sharedMemory(op), kCacheHeaderBytes),
                    builder.CreateAnd(low, kVectorBytes - 1));
    kept = least(bytes, builder.getInt32(op.getCapacity()));
    head = least(builder.CreateAnd(builder.CreateNeg(low), kVectorBytes - 1), bytes);
  }

  llvm::Value *distance() const {
    auto generic = [&](llvm::Value *pointer) {
      return builder.CreatePtrToInt(builder.CreateAddrSpaceCast(pointer, builder.getPtrTy()),
                                    builder.getInt64Ty());
    };
    return builder.CreateSub(generic(copy), generic(row));
  }

  void start(llvm::Value *isFirstTime) {
    unsigned chunks = op.getCapacity() / op.getChunk();
    llvm::Value *copies = builder.CreateICmpULT(lane, builder.getInt32(chunks));
    llvm::Value *barrier = barrierOf(emitter, op, lane);
    llvm::Value *end = endOfVectors(builder.CreateSelect(copies, kept, bytes));
    llvm::Value *from =
        least(builder.CreateAdd(head, builder.CreateShl(lane, bitsOf(op.getChunk()))), end);
    llvm::Value *size = least(builder.CreateSub(end, from), builder.getInt32(op.getChunk()));
    auto unlessEmpty = [&](llvm::Value *enabled) {
      return builder.CreateAnd(enabled, builder.CreateIsNotNull(size));
    };
    emitPtx(builder, "@$1 mbarrier.init.shared::cta.b64 [$0], 1;",
            {barrier, builder.CreateAnd(copies, isFirstTime)});
    emitPtx(builder, "fence.proxy.async.shared::cta;");
    emitPtx(builder, "@$2 mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
            {barrier, size, copies});
    emitPtx(
        builder,
        op.getPrefetched()
            ? "{\n\t.reg .b64 policy;\n\tcreatepolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
              "\t@$4 "
              "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
              "[$0], [$1], $2, [$3], policy;\n\t}"
            : "@$4 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], "
              "$2, "
              "[$3];",
        {addBytes(builder, copy, from), addBytes(builder, row, from), size, barrier,
         unlessEmpty(copies)});
    if (unsigned more = op.getPrefetched() / op.getChunk())
      emitPtx(builder, "@$2 cp.async.bulk.prefetch.L2.global [$0], $1;",
              {addBytes(builder, row, from), size,
               unlessEmpty(builder.CreateICmpULT(builder.CreateSub(lane, builder.getInt32(chunks)),
                                                 builder.getInt32(more)))});
  }

  /// The lower half of the lanes takes the head, and the upper half the tail.
  void copyEnds() {
    unsigned width = tile::pointeeBytesOf(op.getRow());
    llvm::Value *isTail = builder.CreateICmpUGE(lane, builder.getInt32(kVectorBytes));
    llvm::Value *at = builder.CreateAdd(
        builder.CreateSelect(isTail, endOfVectors(kept), builder.getInt32(0)),
        builder.CreateShl(builder.CreateAnd(lane, kVectorBytes - 1), bitsOf(width)));
    emitter.emitIf(builder.CreateICmpULT(at, builder.CreateSelect(isTail, kept, head)), [&] {
      llvm::Value *element =
          builder.CreateLoad(builder.getIntNTy(8 * width), addBytes(builder, row, at));
      builder.CreateStore(element, addBytes(builder, copy, at));
    });
  }

private:
  llvm::Value *least(llvm::Value *a, llvm::Value *b) const {
    return builder.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, b);
  }

  /// Where the last whole vector among the first `count` bytes ends.
  llvm::Value *endOfVectors(llvm::Value *count) const {
    return builder.CreateAdd(
        head, builder.CreateAnd(builder.CreateSub(count, head), -int64_t{kVectorBytes}));
  }

  Emitter &emitter;
  Builder &builder;
  tile::CacheRowOp op;
  llvm::Value *row;
  llvm::Value *bytes;
  llvm::Value *lane;
  llvm::Value *copy;
  /// The bytes that are copied, and those of them before the first whole vector.
  llvm::Value *kept;
  llvm::Value *head;
};

} // namespace

void emit(Emitter &emitter, tile::CacheRowOp op) {
  Builder &builder = emitter.builder;
  llvm::BasicBlock &entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  Builder atStart(&entry, entry.begin());
  llvm::Value *variable = newVariable(atStart, 0);
  llvm::Value *round = builder.CreateLoad(builder.getInt32Ty(), variable);
  // Counts 0, 1, 2, 1, 2 and so on, so that only the first round is zero.
  llvm::Value *phase = builder.CreateAnd(round, 1);
  builder.CreateStore(builder.CreateAdd(phase, builder.getInt32(1)), variable);
  if (loopAround(op)) {
    emitPtx(builder, "fence.proxy.async.shared::cta;");
    emitter.threads.barrier();
  }
  RowCopy copy(emitter, op);
  emitter.emitIf(builder.CreateIsNull(emitter.threads.uniformWarp()), [&] {
    copy.start(builder.CreateIsNull(round));
    copy.copyEnds();
  });
  emitter.threads.barrier();
  emitter.define(op.getDistance(), {copy.distance()});
  emitter.define(op.getPhase(), {phase});
}

void emit(Emitter &emitter, tile::AwaitRowOp op) {
  Builder &builder = emitter.builder;
  auto cache = op.getPhase().getDefiningOp<tile::CacheRowOp>();
  llvm::Value *position = emitter.get(op.getPosition());
  emitter.emitIf(builder.CreateICmpULT(position, builder.getInt32(cache.getCapacity())), [&] {
    llvm::Value *chunk = builder.CreateLShr(position, bitsOf(cache.getChunk()));
    awaitPhase(builder, barrierOf(emitter, cache, chunk), emitter.get(op.getPhase()));
  });
}

} // namespace tilewright::lowering
