#include "SharedMemory.h"

#include "Mma/Mma.h"
#include "Operations.h"
#include "tilewright/Layout/SharedAccess.h"

#include "llvm/IR/IntrinsicsNVPTX.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// XOR is addition on the bits that no thread sets, so most instructions differ only in an
/// immediate offset from one address.
class Addresses {
public:
  Addresses(Emitter &emitter, const SharedBlock &block, const Layout &layout,
            const SharedAccess &access, Value *origin)
      : builder(emitter.builder), base(block.base), variableBits(access.threadOffsets.reach()),
        variable(applyMap(builder, access.threadOffsets, emitter.threads.thread())) {
    if (!origin)
      return;
    uint32_t covered = layout.registerMask | layout.threads().reach();
    std::vector<uint32_t> bytes(block.offsets.bits());
    for (unsigned bit = 0; bit < bytes.size(); ++bit)
      bytes[bit] = covered >> bit & 1 ? 0 : block.offsets[bit] * access.elementBytes;
    LinearMap originOffsets(std::move(bytes));
    variableBits |= originOffsets.reach();
    variable = builder.CreateXor(variable, applyMap(builder, originOffsets, origin));
  }

  Value *at(uint32_t offset) {
    Value *&start = starts[offset & variableBits];
    if (!start)
      start = addBytes(builder, base, builder.CreateXor(variable, offset & variableBits));
    return addBytes(builder, start, offset & ~variableBits);
  }

private:
  Builder &builder;
  Value *base;
  uint32_t variableBits;
  Value *variable;
  llvm::SmallDenseMap<uint32_t, Value *> starts;
};

intrinsic::ID matrixInstruction(const SharedAccess &access, Direction direction) {
  using namespace intrinsic;
  // By direction, transposition and number of matrices.
  constexpr ID kInstructions[2][2][3] = {
      {{nvvm_ldmatrix_sync_aligned_m8n8_x1_b16, nvvm_ldmatrix_sync_aligned_m8n8_x2_b16,
        nvvm_ldmatrix_sync_aligned_m8n8_x4_b16},
       {nvvm_ldmatrix_sync_aligned_m8n8_x1_trans_b16, nvvm_ldmatrix_sync_aligned_m8n8_x2_trans_b16,
        nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16}},
      {{nvvm_stmatrix_sync_aligned_m8n8_x1_b16, nvvm_stmatrix_sync_aligned_m8n8_x2_b16,
        nvvm_stmatrix_sync_aligned_m8n8_x4_b16},
       {nvvm_stmatrix_sync_aligned_m8n8_x1_trans_b16, nvvm_stmatrix_sync_aligned_m8n8_x2_trans_b16,
        nvvm_stmatrix_sync_aligned_m8n8_x4_trans_b16}}};
  return kInstructions[direction == Direction::Store]
                      [access.kind == SharedAccess::Kind::TransposedMatrix]
                      [bitsOf(access.bytes() / sizeof(uint32_t))];
}

Values loadWords(Builder &builder, const SharedAccess &access, Value *address) {
  unsigned count = access.bytes() / sizeof(uint32_t);
  llvm::Align alignment(access.bytes());
  if (access.kind == SharedAccess::Kind::Vector) {
    if (count <= 1)
      return {builder.CreateAlignedLoad(builder.getIntNTy(8 * access.bytes()), address, alignment)};
    auto *type = llvm::FixedVectorType::get(builder.getInt32Ty(), count);
    return unpackVector(builder, builder.CreateAlignedLoad(type, address, alignment));
  }
  Value *matrices = builder.CreateIntrinsic(matrixInstruction(access, Direction::Load),
                                            {address->getType()}, {address});
  Values words;
  for (unsigned matrix = 0; matrix < count; ++matrix)
    words.push_back(count == 1 ? matrices : builder.CreateExtractValue(matrices, matrix));
  return words;
}

void storeWords(Builder &builder, const SharedAccess &access, Value *address, Values words) {
  if (access.kind == SharedAccess::Kind::Vector) {
    builder.CreateAlignedStore(words.size() == 1 ? words[0] : packVector(builder, words), address,
                               llvm::Align(access.bytes()));
    return;
  }
  words.insert(words.begin(), address);
  builder.CreateIntrinsic(matrixInstruction(access, Direction::Store), {address->getType()}, words);
}

bool reachesWarpgroupMma(mlir::Value shared) {
  return llvm::any_of(shared.getUsers(), [](mlir::Operation *user) {
    if (auto view = dyn_cast<tile::ViewOp>(user))
      return reachesWarpgroupMma(view);
    if (auto mma = dyn_cast<tile::MmaOp>(user))
      return mma.getUnit() == tile::Unit::Warpgroup;
    // Control flow may lead it anywhere.
    return !isa<tile::FromSharedOp>(user);
  });
}

} // namespace

SharedBlock SharedBlock::of(Emitter &emitter, mlir::Value shared) {
  return {emitter.get(shared), cast<tile::SharedType>(shared.getType()).getOffsets(),
          lowerType(emitter.builder, tile::elementTypeOf(shared))};
}

Value *isFirstCopyInBlock(Emitter &emitter, const Layout &layout) {
  uint32_t copies = layout.lanes.concat(layout.warps).ignoredBits();
  if (!copies)
    return emitter.builder.getTrue();
  return emitter.builder.CreateIsNull(emitter.builder.CreateAnd(emitter.threads.thread(), copies));
}

Values loadShared(Emitter &emitter, const SharedBlock &block, const Layout &layout, Value *origin,
                  const LinearMap &leading) {
  auto access = SharedAccess::plan(layout, block.offsets, bytesOf(block.element), Direction::Load,
                                   emitter.options.gpu, leading);
  Addresses addresses(emitter, block, layout, access, origin);
  Values registers(layout.numRegisters());
  for (auto [firstRegister, offset] : access.instructions) {
    Values words = loadWords(emitter.builder, access, addresses.at(offset));
    for (auto [position, element] :
         llvm::enumerate(unpackWords(emitter.builder, words, block.element)))
      registers[firstRegister ^ access.group(position)] = element;
  }
  return registers;
}

void storeShared(Emitter &emitter, const SharedBlock &block, const Layout &layout,
                 ValuesRef registers, Value *origin) {
  auto access = SharedAccess::plan(layout, block.offsets, bytesOf(block.element), Direction::Store,
                                   emitter.options.gpu);
  Addresses addresses(emitter, block, layout, access, origin);
  emitter.emitIf(isFirstCopyInBlock(emitter, layout), [&] {
    for (auto [firstRegister, offset] : access.instructions) {
      Values elements;
      for (uint32_t position = 0; position < access.group.size(); ++position)
        elements.push_back(registers[firstRegister ^ access.group(position)]);
      storeWords(emitter.builder, access, addresses.at(offset),
                 packWords(emitter.builder, elements));
    }
  });
}

void emit(Emitter &emitter, tile::ToSharedOp op) {
  emitter.define(op, {emitter.sharedMemory(op)});
  storeShared(emitter, SharedBlock::of(emitter, op), emitter.layout(op.getSource()),
              emitter.registers(op.getSource()));
  if (emitter.options.gpu.has(Feature::WarpgroupMma) && reachesWarpgroupMma(op))
    emitPtx(emitter.builder, "fence.proxy.async.shared::cta;");
}

void emit(Emitter &emitter, tile::FromSharedOp op) {
  emitter.define(op, loadShared(emitter, SharedBlock::of(emitter, op.getSource()),
                                emitter.layout(op), nullptr, wantedOrderOf(op)));
}

} // namespace tilewright::lowering
