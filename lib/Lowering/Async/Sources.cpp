#include "Sources.h"

#include "Formulas.h"
#include "tilewright/Analysis/Flow.h"

namespace tilewright::lowering {
namespace {

/// Of the constant that an instruction adds to its address.
constexpr unsigned kOffsetBits = 24;

} // namespace

Sources::Sources(Emitter &emitter, const Vectors &vectors, tile::PutOp op)
    : emitter(emitter), vectors(vectors), affine(emitter.strideInfo()) {
  if (mlir::Value formula = formulaOf(op.getPointer()); formula && loopAround(op))
    form = affine.formOf(formula);
}

llvm::Value *Sources::evaluate(const Polynomial &bytes) {
  Builder &builder = emitter.builder;
  llvm::Value *total = builder.getInt64(0);
  for (const auto &[factors, coefficient] : bytes.terms()) {
    llvm::Value *product = builder.getInt64(coefficient);
    for (unsigned factor : factors)
      product = builder.CreateMul(
          builder.CreateSExt(emitter.get(affine.unknown(factor)), total->getType()), product);
    total = builder.CreateAdd(product, total);
  }
  return total;
}

llvm::SmallVector<Address> Sources::addresses() {
  if (!form)
    return llvm::map_to_vector(vectors.starts(),
                               [&](uint32_t at) { return vectors.addressOf(at); });

  llvm::SmallVector<Address> all;
  llvm::SmallVector<std::pair<Polynomial, llvm::Value *>> rows = {
      {Polynomial(), vectors.addressOf(0).base}};
  for (uint32_t start : vectors.starts()) {
    Polynomial row;
    int32_t offset = 0;
    for (uint32_t bit : splitBits(start)) {
      const Polynomial &step = form->steps[bitsOf(bit)];
      if (int64_t bytes = step.asConstant().value_or(INT64_MAX); llvm::isInt<kOffsetBits>(bytes))
        offset += static_cast<int32_t>(bytes);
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
