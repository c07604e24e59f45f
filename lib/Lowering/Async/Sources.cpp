#include "Sources.h"

#include "Formulas.h"
#include "tilewright/Analysis/Flow.h"

namespace tilewright::lowering {
namespace {

/// The step, if it is a constant that an instruction can add to its address.
std::optional<int32_t> offsetOf(const Polynomial &step) {
  constexpr unsigned kOffsetBits = 24;
  int64_t bytes = step.asConstant().value_or(INT64_MAX);
  return llvm::isInt<kOffsetBits>(bytes) ? std::optional<int32_t>(bytes) : std::nullopt;
}

} // namespace

Sources::Sources(Emitter &emitter, const Vectors &vectors, tile::PutOp op)
    : emitter(emitter), vectors(vectors), affine(emitter.strideInfo()),
      shape(tile::shapeOf(op.getPointer())) {
  if (mlir::Value formula = formulaOf(op.getPointer()); formula && loopAround(op))
    form = affine.formOf(formula);
  auto hasStride = [&](unsigned axis) { return form->strideAlong(shape, axis).has_value(); };
  auto isOtherRow = [&](uint32_t start) {
    return std::has_single_bit(start) && !offsetOf(form->steps[bitsOf(start)]);
  };
  if (form && !(llvm::all_of(llvm::seq(shape.size()), hasStride) &&
                llvm::any_of(vectors.starts(), isOtherRow)))
    form.reset();
}

llvm::Value *Sources::evaluate(const Polynomial &bytes) {
  Builder &builder = emitter.builder;
  llvm::Value *total = builder.getInt64(0);
  for (const auto &[factors, coefficient] : bytes.terms()) {
    llvm::Value *product = builder.getInt64(coefficient);
    for (unsigned factor : factors) {
      llvm::Value *scalar = emitter.get(affine.unknown(factor));
      scalar = scalar->getType()->isPointerTy() ? builder.CreatePtrToInt(scalar, total->getType())
                                                : builder.CreateSExt(scalar, total->getType());
      product = builder.CreateMul(scalar, product);
    }
    total = builder.CreateAdd(product, total);
  }
  return total;
}

/// In 64 bits throughout: the first row may be masked off, and the kernel's own index of it wrap.
llvm::Value *Sources::firstAddress() {
  Builder &builder = emitter.builder;
  llvm::Value *own = builder.getInt64(0);
  for (unsigned axis : llvm::seq(shape.size())) {
    LinearMap along = dropBits(indexBits(shape), ~axisMask(shape, axis));
    llvm::Value *position =
        applyMap(builder, vectors.layout().threads().then(along), emitter.threads.thread());
    own = builder.CreateAdd(builder.CreateMul(builder.CreateZExt(position, own->getType()),
                                              evaluate(form->strideAlong(shape, axis).value())),
                            own);
  }
  return builder.CreateIntToPtr(builder.CreateAdd(evaluate(form->first), own),
                                builder.getPtrTy(kGlobalSpace));
}

llvm::SmallVector<Address> Sources::addresses() {
  if (!form)
    return llvm::map_to_vector(vectors.starts(),
                               [&](uint32_t at) { return vectors.addressOf(at); });

  llvm::SmallVector<Address> all;
  llvm::SmallVector<std::pair<Polynomial, llvm::Value *>> rows = {{Polynomial(), firstAddress()}};
  for (uint32_t start : vectors.starts()) {
    Polynomial row;
    int32_t offset = 0;
    for (uint32_t bit : splitBits(start)) {
      const Polynomial &step = form->steps[bitsOf(bit)];
      if (std::optional<int32_t> bytes = offsetOf(step))
        offset += *bytes;
      else
        row = row + step;
    }
    auto *found = llvm::find_if(rows, [&](const auto &each) { return each.first == row; });
    if (found == rows.end()) {
      // As assembly, the sum is not taken apart again by LLVM's strength reduction.
      auto [lastRow, last] = rows.back();
      found =
          &rows.emplace_back(row, emitPtx(emitter.builder, "add.s64 $0, $1, $2;", last->getType(),
                                          {last, evaluate(row - lastRow)}, Effects::None)[0]);
    }
    all.push_back({found->second, offset});
  }
  return all;
}

llvm::Value *Sources::areAligned() {
  Builder &builder = emitter.builder;
  llvm::Value *low = builder.getInt32(0);
  for (uint32_t start : vectors.starts()) {
    if (!form || start == 0)
      low = builder.CreateOr(vectors.addressOf(start).lowBits(builder), low);
    else if (std::has_single_bit(start))
      low = builder.CreateOr(
          builder.CreateTrunc(evaluate(form->steps[bitsOf(start)]), low->getType()), low);
  }
  return builder.CreateIsNull(
      builder.CreateAnd(low, vectors.run().length() * vectors.elementBytes() - 1));
}

} // namespace tilewright::lowering
