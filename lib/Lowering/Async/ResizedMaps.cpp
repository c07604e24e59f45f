#include "ResizedMaps.h"

#include "Rings.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;

/// No GPU has more. If one did, its last thread blocks would only wait for a place.
constexpr unsigned kMostMultiprocessors = 256;

Value *newZeros(Emitter &emitter, llvm::StringRef name, unsigned bytes) {
  auto *type = llvm::ArrayType::get(emitter.builder.getInt8Ty(), bytes);
  auto *variable =
      new llvm::GlobalVariable(emitter.module(), type, false, llvm::GlobalValue::InternalLinkage,
                               llvm::Constant::getNullValue(type), name, nullptr,
                               llvm::GlobalValue::NotThreadLocal, kGlobalSpace);
  variable->setAlignment(llvm::Align(kTensorMapBytes));
  return variable;
}

Value *nth(Builder &builder, Value *first, Value *number, unsigned stride) {
  return addBytes(builder, first, builder.CreateMul(number, builder.getInt32(stride)));
}

} // namespace

// A fence here would delay the first load by a microsecond. None is needed: the last owner left the
// place only once its writes had landed, and this one touches it only once its claim returns.
void ResizedMaps::claim() {
  Builder &builder = emitter.builder;
  // The whole warp loops. After a loop of one lane, the assembler would use no uniform register.
  Values found = emitPtxInPlace(
      builder,
      "{\n\t.reg .pred taken;\n\t.reg .b32 old;\n\t.reg .b64 owner;\n\tagain:\n"
      "\tmad.wide.u32 owner, $0, 4, $1;\n\tmov.b32 old, 0;\n"
      "\t@$3 atom.relaxed.gpu.global.exch.b32 old, [owner], 1;\n"
      "\tshfl.sync.idx.b32 old, old, 0, 31, -1;\n\tsetp.ne.u32 taken, old, 0;\n"
      "\t@taken add.u32 $0, $0, 1;\n\t@taken rem.u32 $0, $0, $2;\n\t@taken bra again;\n\t}",
      currentPlace(),
      {owners, builder.getInt32(places()), builder.CreateIsNull(emitter.threads.lane())},
      Effects::Memory);
  builder.CreateStore(found.front(), place);
  for (mlir::Value ring : rings)
    builder.CreateStore(emitPtx(builder, "ld.relaxed.gpu.b32 $0, [$1];", builder.getInt32Ty(),
                                wordOf(mapOf(ring)), Effects::Memory)[0],
                        published[ring]);
}

unsigned ResizedMaps::places() const {
  return kMostMultiprocessors * emitter.threads.schedule().occupancy;
}

Value *ResizedMaps::currentPlace() const {
  return emitter.builder.CreateLoad(emitter.builder.getInt32Ty(), place);
}

void ResizedMaps::claimFor(tile::SpecializeOp op, llvm::function_ref<void()> body) {
  llvm::SmallVector<tile::ResizeMapOp> resizes;
  op.walk([&](tile::ResizeMapOp resize) { resizes.push_back(resize); });
  rings = llvm::map_to_vector(resizes, [](auto resize) -> mlir::Value { return resize.getRing(); });
  if (rings.empty())
    return body();
  Builder &builder = emitter.builder;
  unsigned occupancy = emitter.threads.schedule().occupancy;
  maps = newZeros(emitter, "tilewright$maps", places() * rings.size() * kTensorMapBytes);
  owners = newZeros(emitter, "tilewright$owners", places() * kWordBytes);
  // The multiprocessor's number is only a good first guess: a thread block may be moved.
  Value *multiprocessor =
      emitPtx(builder, "mov.u32 $0, %smid;", builder.getInt32Ty(), {}, Effects::Memory)[0];
  Value *guess = emitter.threads.asUniform(builder.CreateURem(
      builder.CreateMul(multiprocessor, builder.getInt32(occupancy)), builder.getInt32(places())));
  place = newVariable(builder, 0);
  hasWritten = newVariable(builder, 0);
  for (mlir::Value ring : rings)
    published[ring] = newVariable(builder, 0);
  builder.CreateStore(guess, place);
  // These all wait for memory together, while the consumers wait for the sizes.
  Values words;
  for (tile::ResizeMapOp resize : resizes)
    words.push_back(emitPtx(builder, "ld.b32 $0, [$1];", builder.getInt32Ty(),
                            wordOf(emitter.tensorMap(resize.getMap())), Effects::Memory)[0]);
  for (mlir::Value ring : rings)
    emitPtx(builder, "prefetch.L2 [$0];", wordOf(mapOf(ring)));
  emitter.rings().inFirstWarp([&] {
    claim();
    for (auto [resize, word] : llvm::zip_equal(resizes, words))
      builder.CreateStore(word, wordOf(emitter.sharedMemory(resize)));
  });
  body();
  emitter.rings().inFirstWarp([&] {
    for (mlir::Value ring : rings)
      emitter.rings().awaitPuts(ring);
    emitter.emitIf(builder.CreateIsNotNull(builder.CreateLoad(builder.getInt32Ty(), hasWritten)),
                   [&] { emitPtx(builder, "fence.acq_rel.gpu;"); });
    emitter.threads.warpBarrier();
    emitPtx(builder, "@$1 st.relaxed.gpu.global.u32 [$0], 0;",
            {nth(builder, owners, currentPlace(), kWordBytes),
             builder.CreateIsNull(emitter.threads.lane())});
  });
}

Value *ResizedMaps::wordOf(Value *map) const {
  return nth(emitter.builder, map, emitter.threads.lane(), kWordBytes);
}

Value *ResizedMaps::mapOf(mlir::Value ring) const {
  const auto *found = llvm::find(rings, ring);
  if (found == rings.end())
    return nullptr;
  Builder &builder = emitter.builder;
  Value *first = nth(builder, maps, currentPlace(), rings.size() * kTensorMapBytes);
  return builder.CreateAddrSpaceCast(
      addBytes(builder, first, (found - rings.begin()) * kTensorMapBytes), builder.getPtrTy());
}

void ResizedMaps::resize(tile::ResizeMapOp op) {
  Builder &builder = emitter.builder;
  Threads &threads = emitter.threads;
  Value *draft = emitter.sharedMemory(op);
  threads.warpBarrier();
  emitPtx(builder,
          "@$3 tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [$0], 0, $1;\n"
          "\t@$3 tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [$0], 0, $2;",
          {draft, emitter.get(op.getColumns()), emitter.get(op.getRowStride()),
           builder.CreateIsNull(threads.lane())});
  threads.warpBarrier();
  // A group's matrices mostly have one width, and the next launch's the same again.
  llvm::Type *word = builder.getInt32Ty();
  Value *wanted =
      emitPtx(builder, "ld.shared.b32 $0, [$1];", word, wordOf(draft), Effects::Memory)[0];
  Value *differs = builder.CreateICmpNE(wanted, builder.CreateLoad(word, published[op.getRing()]));
  builder.CreateStore(wanted, published[op.getRing()]);
  differs = emitPtx(builder, "vote.sync.any.pred $0, $1, -1;", builder.getInt1Ty(), differs,
                    Effects::Memory)[0];
  emitter.emitIf(differs, [&] {
    builder.CreateStore(builder.getInt32(1), hasWritten);
    emitter.rings().awaitPuts(op.getRing());
    threads.warpBarrier();
    emitPtx(
        builder,
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
        "[$0], [$1], 128;",
        {mapOf(op.getRing()), draft});
  });

  // A fence waits for the write, so maps that are resized in a row share that wait.
  unfenced.push_back(op.getRing());
  mlir::Operation *next = op->getNextNode();
  while (next->getNextNode() && next->getNumRegions() == 0 && mlir::isPure(next))
    next = next->getNextNode();
  if (isa<tile::ResizeMapOp>(next))
    return;
  for (mlir::Value ring : std::exchange(unfenced, {}))
    emitPtx(builder, "fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", mapOf(ring));
  // Without this wait for no copy at all, the assembler lets the next copy overtake the fence.
  emitPtx(builder, "cp.async.bulk.commit_group;\n\tcp.async.bulk.wait_group.read 0;");
}

} // namespace tilewright::lowering
