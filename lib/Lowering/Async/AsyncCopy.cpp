// Fills rings with `cp.async`, from a producer or from the threads that also compute.

#include "Formulas.h"
#include "Memory/SharedMemory.h"
#include "Memory/Vectors.h"
#include "Operations.h"
#include "Rings.h"
#include "Sources.h"
#include "tilewright/Analysis/Flow.h"
#include "tilewright/Analysis/Slice.h"
#include "tilewright/Dialect/Roles.h"

#include "llvm/Support/FormatVariadic.h"

namespace tilewright::lowering {
namespace {

/// The copy fills in zeros past a vector's unmasked elements, which come first. If each vector has
/// all or none, a predicate says so, which takes far fewer instructions than a count does.
void copyVectors(Emitter &emitter, const Vectors &vectors, Sources &sources,
                 const SharedBlock &slot, bool areAllOrNothing) {
  Builder &builder = emitter.builder;
  unsigned bytes = vectors.run().length() * vectors.elementBytes();
  LinearMap threadOffsets = vectors.layout().threads().then(slot.offsets);
  llvm::Value *threadOffset = applyMap(builder, threadOffsets, emitter.threads.thread());
  for (auto [start, source] : llvm::zip_equal(vectors.starts(), sources.addresses())) {
    // Where the two parts of an offset share no bit, their XOR is a sum that the address can do.
    uint32_t offset = slot.offsets(start);
    uint32_t mixed = offset & threadOffsets.reach();
    Address target{
        builder.CreateGEP(slot.element, slot.base, builder.CreateXor(threadOffset, mixed)),
        static_cast<int32_t>((offset ^ mixed) * vectors.elementBytes())};
    llvm::Value *extent = areAllOrNothing ? builder.CreateNot(vectors.firstOf(start))
                                          : vectors.countOf(start, vectors.elementBytes());
    if (extent == builder.getFalse())
      extent = builder.getInt32(bytes);
    emitPtx(builder,
            llvm::formatv("cp.async.{0}.shared.global {1}, {2}, {3}, $2;",
                          bytes == kVectorBytes ? "cg" : "ca", target.text(0), source.text(1),
                          bytes),
            {target.base, source.base, extent});
  }
}

/// For the rare launches on which the vectors would not do what the kernel says.
void copyElements(Emitter &emitter, tile::PutOp op, const SharedBlock &slot) {
  Builder &builder = emitter.builder;
  const Layout &layout = tile::layoutOf(op.getPointer());
  struct Element {
    llvm::Value *index;
    llvm::Value *source;
    llvm::Value *enabled;
  };
  auto copy = [&](llvm::ArrayRef<Element> elements) {
    auto loaded = llvm::map_to_vector(elements, [&](const Element &each) {
      return loadIf(builder, "ld.global", each.source, each.enabled,
                    llvm::Constant::getNullValue(slot.element));
    });
    for (auto [each, value] : llvm::zip_equal(elements, loaded))
      builder.CreateStore(value, builder.CreateGEP(slot.element, slot.base,
                                                   applyMap(builder, slot.offsets, each.index)));
  };
  llvm::Value *first = emitter.threadIndex(layout);
  mlir::Value pointer = formulaOf(op.getPointer());
  mlir::Value mask = formulaOf(op.getMask());
  if (!pointer || !mask) {
    for (unsigned reg : llvm::seq(layout.numRegisters()))
      copy(Element{builder.CreateOr(first, layout.registers()(reg)),
                   emitter.get(op.getPointer(), reg), emitter.get(op.getMask(), reg)});
    return;
  }
  // A producer's threads are few, so each keeps several loads under way. With more than its spare
  // registers hold, the usual path would spill too.
  constexpr unsigned kRegistersPerLoad = 8;
  unsigned spare =
      emitter.threads.schedule().producerRegisters - tile::Schedule().producerRegisters;
  unsigned together =
      tile::roleOf(op) == tile::Role::Producer
          ? std::bit_floor(std::clamp(spare / kRegistersPerLoad, 1U,
                                      std::min(layout.numRegisters(), kVectorBytes / 2)))
          : 1;
  auto copySome = [&](llvm::Value *reg, ValuesRef) {
    keepLoopRolled(builder);
    llvm::Value *start = builder.CreateOr(first, applyMap(builder, layout.registers(), reg));
    copy(llvm::map_to_vector(llvm::seq(together), [&](unsigned next) {
      Position position{start, LinearMap::identity(tile::indexBitsOf(pointer)),
                        layout.registers()(next)};
      return Element{builder.CreateOr(start, position.constant),
                     emitter.formulas().at(pointer, position),
                     emitter.formulas().at(mask, position)};
    }));
    return Values();
  };
  emitter.emitLoop(builder.getInt32(0), builder.getInt32(layout.numRegisters()),
                   builder.getInt32(together), {}, copySome);
}

/// Whether `cp.async` can take the vectors, and they stay in one piece in the slot.
bool suitsAsyncCopy(const Vectors &vectors, const SharedBlock &slot) {
  const Run &run = vectors.run();
  return run.length() * vectors.elementBytes() >= kWordBytes &&
         llvm::all_of(llvm::enumerate(run.bits),
                      [&](auto bit) { return slot.offsets(bit.value()) == 1U << bit.index(); });
}

} // namespace

void emit(Emitter &emitter, tile::PutOp op) {
  tile::SharedType type = op.getRing().getType().getSlot();
  Vectors vectors(emitter, op.getPointer(), op.getMask());
  Sources sources(emitter, vectors, op);
  // A load returns only after the copies that were started before it, so all lookups come first.
  if (mlir::Value pointer = formulaOf(op.getPointer());
      pointer &&
      llvm::any_of(Slice(op->getParentOfType<mlir::func::FuncOp>()).add(pointer).operations(),
                   llvm::IsaPred<tile::LookupOp>))
    for (uint32_t start : vectors.starts())
      vectors.addressOf(start);
  Rings::Slot next = emitter.rings().put(op);
  SharedBlock slot{next.memory, type.getOffsets(),
                   lowerType(emitter.builder, tile::elementTypeOf(type))};
  // Each thread of a producer arrives once, when its copies have landed or its stores are made.
  auto arrive = [&](llvm::StringRef instruction) {
    if (next.full)
      emitPtx(emitter.builder, instruction, next.full);
    return Values();
  };
  auto arriveNow = [&] { return arrive("mbarrier.arrive.shared::cta.b64 _, [$0];"); };
  auto copy = [&](bool areAllOrNothing) {
    copyVectors(emitter, vectors, sources, slot, areAllOrNothing);
    return Values();
  };
  auto asVectors = [&] {
    emitter.emitIf(
        emitter.options.gpu.has(Feature::SkippedCopies) ? vectors.areAllOrNothing()
                                                        : emitter.builder.getFalse(),
        [&] { return copy(true); }, [&] { return copy(false); }, Emitter::Odds::Likely);
    return arrive("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];");
  };
  auto asElements = [&] {
    copyElements(emitter, op, slot);
    return arriveNow();
  };
  auto asOwner = [&] {
    if (!suitsAsyncCopy(vectors, slot))
      return asElements();
    llvm::Value *suits = vectors.areUnbroken();
    if (!vectors.areKnownAligned())
      suits = emitter.builder.CreateAnd(sources.areAligned(), suits);
    return emitter.emitIf(suits, asVectors, asElements, Emitter::Odds::Likely);
  };
  emitter.emitIf(emitter.isOwner(vectors.layout()), asOwner, arriveNow);
}

void emit(Emitter &emitter, tile::CommitOp) { emitPtx(emitter.builder, "cp.async.commit_group;"); }

void emit(Emitter &emitter, tile::WaitCopiesOp op) {
  emitPtx(emitter.builder, "cp.async.wait_group " + llvm::Twine(op.getPending()) + ";");
  if (llvm::any_of(ownOperationsOf<tile::MmaOp>(op->getParentOp()),
                   [](tile::MmaOp mma) { return mma.getUnit() == tile::Unit::Warpgroup; }))
    emitPtx(emitter.builder, "fence.proxy.async.shared::cta;");
  emitter.threads.barrier();
}

} // namespace tilewright::lowering
