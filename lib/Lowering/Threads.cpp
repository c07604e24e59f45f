#include "Threads.h"

#include "tilewright/Analysis/Resources/SharedUses.h"
#include "tilewright/Layout/TileSwizzle.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"

namespace tilewright::lowering {
namespace {

namespace Intrinsic = llvm::Intrinsic;

constexpr std::array<Intrinsic::ID, 3> kBlockId = {Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                                                   Intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                                                   Intrinsic::nvvm_read_ptx_sreg_ctaid_z};
constexpr std::array<Intrinsic::ID, 3> kBlockCount = {Intrinsic::nvvm_read_ptx_sreg_nctaid_x,
                                                      Intrinsic::nvvm_read_ptx_sreg_nctaid_y,
                                                      Intrinsic::nvvm_read_ptx_sreg_nctaid_z};

/// Barrier 0 is the whole thread block's.
constexpr unsigned kTeamBarrier = 1;
constexpr unsigned kFirstSignalBarrier = 2;
/// Each warpgroup waits for its turn at a barrier of its own, with the one before it.
constexpr unsigned kFirstTurnBarrier = 4;
constexpr unsigned kTurnThreads = 2 * kWarpsPerGroup * kWarpSize;
/// A thread block may send its next words while a slower one still waits for the last, but it
/// cannot get further ahead than that.
constexpr unsigned kMailboxes = 2;

llvm::Value *read(Builder &builder, Intrinsic::ID id) { return builder.CreateIntrinsic(id, {}); }

llvm::Value *turnBarrierOf(Builder &builder, llvm::Value *warp) {
  return builder.CreateAdd(builder.CreateLShr(warp, bitsOf(kWarpsPerGroup)),
                           builder.getInt32(kFirstTurnBarrier));
}

llvm::Value *declareSharedMemory(Builder &builder) {
  auto *memory = new llvm::GlobalVariable(
      *builder.GetInsertBlock()->getModule(), llvm::ArrayType::get(builder.getInt8Ty(), 0), false,
      llvm::GlobalValue::ExternalLinkage, nullptr, "tilewright$shared", nullptr,
      llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  memory->setAlignment(llvm::Align(kSwizzleAlignment));
  return memory;
}

} // namespace

Threads::Threads(Builder &builder, const tile::Schedule &schedule, ValuesRef grid)
    : builder(builder), laidOut(schedule) {
  llvm::Value *hardwareThread = read(builder, Intrinsic::nvvm_read_ptx_sreg_tid_x);
  llvm::Value *hardwareWarp = builder.CreateLShr(hardwareThread, kLaneBits);
  unsigned warpBits = bitsOf(laidOut.team.warps);
  laneId = builder.CreateAnd(hardwareThread, kWarpSize - 1);
  warpId = builder.CreateAnd(hardwareWarp, laidOut.team.warps - 1);
  hardwareWarpId = asUniform(hardwareWarp);
  uniformWarpId = builder.CreateAnd(hardwareWarpId, laidOut.team.warps - 1);

  llvm::Value *firstAxis = read(builder, kBlockId[0]);
  blockId = builder.CreateAnd(firstAxis, laidOut.team.blocks - 1);
  threadId = builder.CreateAnd(hardwareThread, kWarpSize * laidOut.team.warps - 1);
  if (laidOut.team.blocks > 1) {
    threadId = builder.CreateOr(threadId, builder.CreateShl(blockId, kLaneBits + warpBits));
    joinCluster();
  }
  shared = declareSharedMemory(builder);

  for (unsigned axis = 0; axis < 3; ++axis)
    gridSize[axis] = laidOut.needsGrid() ? grid[axis] : read(builder, kBlockCount[axis]);
  if (laidOut.swapsAxes)
    std::swap(gridSize[0], gridSize[1]);
  if (!laidOut.needsGrid())
    gridSize[0] = builder.CreateLShr(gridSize[0], bitsOf(laidOut.team.blocks));
}

llvm::Value *Threads::asUniform(llvm::Value *word) const {
  llvm::Value *first = emitPtx(builder, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;",
                               builder.getInt32Ty(), word, Effects::None)[0];
  if (auto *call = llvm::dyn_cast<llvm::CallInst>(first))
    call->setConvergent();
  return first;
}

llvm::Value *Threads::isProducer() const {
  return builder.CreateICmpUGE(hardwareWarpId, builder.getInt32(laidOut.team.warps));
}

llvm::Value *Threads::isProducerWarp(unsigned number) const {
  return builder.CreateICmpEQ(hardwareWarpId, builder.getInt32(laidOut.team.warps + number));
}

void Threads::joinCluster() {
  awaitsPeers = builder.CreateAlloca(builder.getInt1Ty());
  builder.CreateStore(builder.getTrue(), awaitsPeers);
  deliveries = builder.CreateAlloca(builder.getInt32Ty());
  builder.CreateStore(builder.getInt32(0), deliveries);

  auto *type = llvm::ArrayType::get(builder.getInt64Ty(), kMailboxes);
  mailboxes = new llvm::GlobalVariable(*builder.GetInsertBlock()->getModule(), type, false,
                                       llvm::GlobalValue::InternalLinkage,
                                       llvm::UndefValue::get(type), "mailboxes", nullptr,
                                       llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  llvm::Value *isFirst = builder.CreateIsNull(builder.CreateOr(laneId, warpId));
  for (unsigned number = 0; number < kMailboxes; ++number)
    emitPtx(builder, "@$1 mbarrier.init.shared::cta.b64 [$0], 1;",
            {addBytes(builder, mailboxes, int64_t{number} * kMemoryBarrierBytes), isFirst});
  emitPtx(builder,
          "fence.mbarrier_init.release.cluster;\n\tbarrier.cluster.arrive.relaxed.aligned;");
}

void Threads::awaitPeers() const {
  if (!awaitsPeers)
    return;
  llvm::Function *function = builder.GetInsertBlock()->getParent();
  auto *wait = llvm::BasicBlock::Create(builder.getContext(), "await_peers", function);
  auto *after = llvm::BasicBlock::Create(builder.getContext(), "peers_run", function);
  builder.CreateCondBr(builder.CreateLoad(builder.getInt1Ty(), awaitsPeers), wait, after);
  builder.SetInsertPoint(wait);
  emitPtx(builder, "barrier.cluster.wait.aligned;");
  builder.CreateBr(after);
  builder.SetInsertPoint(after);
  builder.CreateStore(builder.getFalse(), awaitsPeers);
}

void Threads::shareInCluster(ValuesRef addresses, ValuesRef words) const {
  awaitPeers();
  llvm::Value *count = builder.CreateLoad(builder.getInt32Ty(), deliveries);
  builder.CreateStore(builder.CreateAdd(count, builder.getInt32(1)), deliveries);
  llvm::Value *mailbox = addBytes(
      builder, mailboxes,
      builder.CreateShl(builder.CreateAnd(count, kMailboxes - 1), bitsOf(kMemoryBarrierBytes)));

  // Lane `b` serves thread block `b`.
  llvm::Value *serves = builder.CreateICmpULT(laneId, builder.getInt32(laidOut.team.blocks));
  auto inServedBlock = [&](llvm::Value *address) {
    return emitPtx(builder, "mapa.shared::cluster.u32 $0, $1, $2;", builder.getInt32Ty(),
                   {address, builder.CreateAnd(laneId, laidOut.team.blocks - 1)}, Effects::None)[0];
  };
  warpBarrier();
  unsigned bytes = 0;
  for (auto [address, word] : llvm::zip_equal(addresses, words)) {
    bytes += bytesOf(word->getType()) * laidOut.team.warps * laidOut.team.blocks;
    emitPtx(builder,
            "@$3 st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b" +
                llvm::Twine(8 * bytesOf(word->getType())) + " [$0], $1, [$2];",
            {inServedBlock(address), word, inServedBlock(mailbox), serves});
  }
  emitPtx(
      builder, "@$2 mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
      {mailbox, builder.getInt32(bytes), builder.CreateIsNull(builder.CreateOr(laneId, warpId))});
  emitPtx(builder,
          "{\n\t.reg .pred ready;\n\tagain:\n"
          "\tmbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ready, [$0], $1;\n"
          "\t@!ready bra again;\n\t}",
          {mailbox, builder.CreateAnd(builder.CreateLShr(count, bitsOf(kMailboxes)), 1)});
  warpBarrier();
}

void Threads::barrier() const {
  awaitPeers();
  if (laidOut.team.blocks > 1)
    emitPtx(builder, "barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;");
  else
    localBarrier();
}

void Threads::localBarrier() const {
  if (laidOut.team.warps == 1)
    warpBarrier();
  else if (!laidOut.hasProducer)
    blockBarrier();
  else
    emitPtx(builder, "bar.sync $0, $1;",
            {builder.getInt32(kTeamBarrier), builder.getInt32(laidOut.team.threads())});
}

void Threads::warpBarrier() const { emitPtx(builder, "bar.warp.sync -1;"); }

void Threads::blockBarrier() const { emitPtx(builder, "bar.sync 0;"); }

void Threads::signal(Signal which) const {
  emitPtx(builder, "bar.arrive $0, $1;",
          {builder.getInt32(kFirstSignalBarrier + llvm::to_underlying(which)),
           builder.getInt32(laidOut.team.threads() + kWarpSize)});
}

void Threads::await(Signal which) const {
  emitPtx(builder, "bar.sync $0, $1;",
          {builder.getInt32(kFirstSignalBarrier + llvm::to_underlying(which)),
           builder.getInt32(laidOut.team.threads() + kWarpSize)});
}

void Threads::startTurns() const {
  llvm::Value *isLast =
      builder.CreateICmpUGE(uniformWarpId, builder.getInt32(laidOut.team.warps - kWarpsPerGroup));
  emitPtx(builder, "@$2 bar.arrive $0, $1;",
          {builder.getInt32(kFirstTurnBarrier), builder.getInt32(kTurnThreads), isLast});
}

void Threads::takeTurn() const {
  emitPtx(builder, "bar.sync $0, $1;",
          {turnBarrierOf(builder, uniformWarpId), builder.getInt32(kTurnThreads)});
}

void Threads::passTurn() const {
  llvm::Value *next = builder.CreateAnd(
      builder.CreateAdd(uniformWarpId, builder.getInt32(kWarpsPerGroup)), laidOut.team.warps - 1);
  emitPtx(builder, "bar.arrive $0, $1;",
          {turnBarrierOf(builder, next), builder.getInt32(kTurnThreads)});
}

void Threads::endTurns() const {
  llvm::Value *isFirst = builder.CreateICmpULT(uniformWarpId, builder.getInt32(kWarpsPerGroup));
  emitPtx(builder, "@$2 bar.sync $0, $1;",
          {builder.getInt32(kFirstTurnBarrier), builder.getInt32(kTurnThreads), isFirst});
}

void Threads::runProgram(std::array<llvm::Value *, 3> id, llvm::function_ref<void()> body) {
  program = id;
  // For the simulator's reports, which otherwise take the thread block for the program.
  id[0] = builder.CreateShl(id[0], bitsOf(laidOut.programsPerBlock));
  if (laidOut.needsGrid() || laidOut.team.blocks > 1 || laidOut.swapsAxes)
    emitPtx(builder, "// tilewright.program $0, $1, $2", {}, id, Effects::Ordered);
  body();
}

// The launch plan keeps this under 2^31.
llvm::Value *Threads::totalPrograms() const {
  return builder.CreateMul(builder.CreateMul(gridSize[0], gridSize[1]), gridSize[2]);
}

llvm::Value *Threads::persistentBlock() const { return read(builder, kBlockId[0]); }

llvm::Value *Threads::persistentBlocks() const { return read(builder, kBlockCount[0]); }

llvm::Value *Threads::rankInCluster() const { return builder.CreateAnd(persistentBlock(), 1); }

void Threads::forEachProgram(llvm::function_ref<void()> body) {
  std::array<llvm::Value *, 3> id{};
  for (unsigned axis = 0; axis < 3; ++axis)
    id[axis] = read(builder, kBlockId[axis]);
  if (laidOut.swapsAxes)
    std::swap(id[0], id[1]);
  if (!laidOut.isPersistent) {
    id[0] = builder.CreateLShr(id[0], bitsOf(laidOut.team.blocks));
    return runProgram(id, body);
  }

  llvm::Function *function = builder.GetInsertBlock()->getParent();
  auto *run = llvm::BasicBlock::Create(builder.getContext(), "program", function);
  auto *done = llvm::BasicBlock::Create(builder.getContext(), "done", function);
  llvm::Value *total = totalPrograms();
  llvm::Value *first = laidOut.isStreamK ? builder.CreateAdd(id[0], share.split) : id[0];
  llvm::BasicBlock *before = builder.GetInsertBlock();
  builder.CreateCondBr(builder.CreateICmpULT(first, total), run, done);
  builder.SetInsertPoint(run);
  llvm::PHINode *whole = builder.CreatePHI(builder.getInt32Ty(), 2);
  llvm::PHINode *untilSegment = builder.CreatePHI(builder.getInt32Ty(), 2);
  whole->addIncoming(first, before);
  untilSegment->addIncoming(laidOut.isStreamK ? share.delay : builder.getInt32(-1), before);
  llvm::Value *number = whole;
  llvm::Value *stride = persistentBlocks();
  if (laidOut.isStreamK) {
    llvm::Value *isSegment = builder.CreateIsNull(untilSegment);
    number = builder.CreateSelect(isSegment, share.program, whole);
    stride = builder.CreateSelect(isSegment, builder.getInt32(0), stride);
    segmentEnds = {
        builder.CreateSelect(isSegment, share.from, builder.getInt32(0)),
        builder.CreateSelect(isSegment, share.to, builder.getInt32(tile::kSegmentParts))};
  }
  llvm::Value *row = builder.CreateUDiv(number, gridSize[0]);
  runProgram({builder.CreateURem(number, gridSize[0]), builder.CreateURem(row, gridSize[1]),
              builder.CreateUDiv(row, gridSize[1])},
             body);

  llvm::Value *next = builder.CreateAdd(whole, stride);
  llvm::Value *sooner = builder.CreateSub(untilSegment, builder.getInt32(1));
  whole->addIncoming(next, builder.GetInsertBlock());
  untilSegment->addIncoming(sooner, builder.GetInsertBlock());
  llvm::Value *goesOn = builder.CreateICmpULT(next, total);
  if (laidOut.isStreamK)
    goesOn = builder.CreateOr(goesOn, builder.CreateIsNull(sooner));
  builder.CreateCondBr(goesOn, run, done);
  done->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(done);
}

} // namespace tilewright::lowering
