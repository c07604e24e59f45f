#include "Piecemeal.h"

#include "Formulas.h"
#include "Operations.h"

namespace tilewright::lowering {
namespace {

using Move = llvm::function_ref<void(llvm::Value *global, llvm::Value *shared, llvm::Value *mask)>;

void forEachElement(Emitter &emitter, const Piecemeal &copy,
                    llvm::function_ref<llvm::Value *(llvm::Value *)> formulaIndex, Move move) {
  Builder &builder = emitter.builder;
  auto body = [&](llvm::Value *index, ValuesRef) {
    keepLoopRolled(builder);
    Position position{formulaIndex(index), LinearMap::identity(tile::indexBitsOf(copy.pointer))};
    move(emitter.formulas().at(copy.pointer, position),
         builder.CreateGEP(copy.shared.element, copy.shared.base,
                           applyMap(builder, copy.shared.offsets, index)),
         emitter.formulas().at(copy.mask, position));
    return Values();
  };
  emitter.emitLoop(copy.thread, builder.getInt32(copy.shared.offsets.size()),
                   builder.getInt32(copy.threads), {}, body);
}

} // namespace

void Piecemeal::load(Emitter &emitter) const {
  Builder &builder = emitter.builder;
  auto move = [&](llvm::Value *source, llvm::Value *target, llvm::Value *enabled) {
    Values value = emitter.emitIf(
        enabled, [&] { return Values{builder.CreateLoad(shared.element, source)}; },
        [&] { return Values{llvm::Constant::getNullValue(shared.element)}; });
    builder.CreateStore(value.front(), target);
  };
  forEachElement(emitter, *this, [](llvm::Value *index) { return index; }, move);
}

void Piecemeal::store(Emitter &emitter, llvm::Value *origin, const LinearMap &place,
                      bool adds) const {
  Builder &builder = emitter.builder;
  mlir::Type type = cast<tile::PointerType>(tile::elementTypeOf(pointer)).getPointee();
  auto formulaIndex = [&](llvm::Value *index) {
    return builder.CreateOr(origin, applyMap(builder, place, index));
  };
  auto move = [&](llvm::Value *target, llvm::Value *source, llvm::Value *enabled) {
    emitter.emitIf(enabled, [&] {
      llvm::Value *element = builder.CreateLoad(shared.element, source);
      if (adds)
        emitAtomicAdd(builder, type, target, element);
      else
        builder.CreateStore(element, target);
    });
  };
  forEachElement(emitter, *this, formulaIndex, move);
}

} // namespace tilewright::lowering
