#include "Vectors.h"

#include "Formulas.h"

namespace tilewright::lowering {

std::string Address::text(unsigned operand) const {
  return "[$" + std::to_string(operand) + (offset ? "+" + std::to_string(offset) : "") + "]";
}

llvm::Value *Address::lowBits(Builder &builder) const {
  return builder.CreateAdd(builder.CreatePtrToInt(base, builder.getInt32Ty()),
                           builder.getInt32(offset));
}

Vectors::Vectors(Emitter &emitter, mlir::Value pointer, mlir::Value mask)
    : emitter(emitter), pointer(pointer), mask(mask), access(pointer, mask, emitter.strideInfo()),
      held(emitter.layout(pointer)), vector(access.vector(held.registerMask)) {
  if (mlir::Value formula = formulaOf(mask); formula && unevenBits())
    addTerms(formula, LinearMap::identity(tile::indexBitsOf(mask)));
}

void Vectors::addTerms(mlir::Value formula, const LinearMap &index, unsigned depth) {
  // Each level may double the terms.
  constexpr unsigned kMaxDepth = 4;
  mlir::Operation *op = formula.getDefiningOp();
  if (std::optional<LinearMap> sourceIndex = tile::sourceIndexMap(op)) {
    addTerms(op->getOperand(0), index.then(*sourceIndex), depth);
  } else if (mlir::isa<mlir::arith::AndIOp>(op) && depth < kMaxDepth) {
    for (mlir::Value operand : op->getOperands())
      addTerms(operand, index, depth + 1);
  } else {
    StrideInfo info = emitter.strideInfo().trusting(Trust::Proofs).of(formula);
    terms.push_back({formula, index, !(index(vector.mask()) & ~info.constantBits())});
  }
}

llvm::Value *Vectors::termsAt(uint32_t element, bool even) const {
  llvm::Value *all = emitter.builder.getTrue();
  if (terms.empty())
    return even ? all : maskOf(element);
  for (const Term &term : terms) {
    if (term.isEven != even)
      continue;
    llvm::Value *holds =
        emitter.formulas().at(term.formula, {emitter.threads.thread(),
                                             held.threads().then(term.index), term.index(element)});
    all = both(emitter.builder, holds, all);
  }
  return all;
}

std::string Vectors::describe() const {
  unsigned bytes = vector.length() * elementBytes();
  std::string text = std::to_string(bytes) + (bytes > 1 ? " bytes" : " byte") + " at a time";
  if (bytes == kVectorBytes || vector.bits.size() == tile::indexBitsOf(pointer))
    return vector.length() > 1 && mayBeRagged() ? text + ", except at ragged ends" : text;
  if (vector.length() == access.run().length())
    return text + ": no more are known to follow each other in memory";
  if (vector.length() == access.vector().length())
    return text + ": the addresses are not known to be aligned to more";
  return text + ": in this layout, a thread has no more that follow each other";
}

llvm::SmallVector<uint32_t> Vectors::starts() const {
  LinearMap others(splitBits(held.registerMask & ~vector.mask()));
  return llvm::map_to_vector(llvm::seq(others.size()), others);
}

llvm::Value *Vectors::provisosHold() const {
  Builder &builder = emitter.builder;
  llvm::Value *hold = builder.getTrue();
  for (mlir::Value scalar : access.provisos()) {
    llvm::Value *value = emitter.get(scalar);
    unsigned width = value->getType()->getIntegerBitWidth();
    hold = builder.CreateAnd(
        builder.CreateICmpULE(value, builder.getIntN(width, largestUnderProviso(width))), hold);
  }
  return hold;
}

Address Vectors::addressOf(uint32_t element) const {
  int64_t offset = 0;
  for (uint32_t bit : splitBits(element)) {
    std::optional<int64_t> step = access.addresses().steps[bitsOf(bit)];
    if (step && llvm::isInt<32>(*step) && llvm::isInt<32>(offset + *step)) {
      offset += *step;
      element &= ~bit;
    }
  }
  mlir::Value formula = formulaOf(pointer);
  llvm::Value *base =
      formula && !access.addresses().provisos.empty()
          ? emitter.formulas().at(formula, {emitter.threads.thread(), held.threads(), element,
                                            /*trustsProvisos=*/true})
          : emitter.get(pointer, held.registerOf(element));
  return {base, static_cast<int32_t>(offset)};
}

Address Vectors::exactAddressOf(uint32_t element) const {
  return runsAreCertain() ? addressOf(element)
                          : Address{emitter.get(pointer, held.registerOf(element))};
}

llvm::Value *Vectors::maskOf(uint32_t element) const {
  if (access.mask().provisos.empty())
    element &= ~access.mask().constantBits();
  return emitter.get(mask, held.registerOf(element));
}

llvm::Value *Vectors::combineMasks(uint32_t start, uint32_t bits, bool needsAll) const {
  // Along a bit where the mask only falls or only rises, one end speaks for both.
  std::vector<uint32_t> open;
  for (uint32_t bit : splitBits(bits)) {
    std::optional<int64_t> step = access.mask().steps[bitsOf(bit)];
    if (!step)
      open.push_back(bit);
    else if (*step == (needsAll ? -1 : 1))
      start |= bit;
  }
  LinearMap others(open);
  bool isInVector = !(bits & ~vector.mask());
  auto at = [&](uint32_t element) {
    return isInVector ? termsAt(element, /*even=*/false) : maskOf(element);
  };
  llvm::Value *result = at(start);
  for (uint32_t other : llvm::seq(1U, others.size())) {
    llvm::Value *next = at(start | others(other));
    result =
        needsAll ? emitter.builder.CreateAnd(result, next) : emitter.builder.CreateOr(result, next);
  }
  if (!isInVector || terms.empty())
    return result;
  return both(emitter.builder, result, termsAt(start & ~vector.mask(), /*even=*/true));
}

llvm::Value *Vectors::countOf(uint32_t start, unsigned weight) const {
  Builder &builder = emitter.builder;
  auto onlyIf = [&](llvm::Value *enabled, llvm::Value *number) {
    return builder.CreateSelect(enabled, number, builder.getInt32(0));
  };
  if (!unevenBits())
    return onlyIf(maskOf(start), builder.getInt32(vector.length() * weight));
  llvm::Value *count = builder.getInt32(0);
  for (unsigned position : llvm::seq(vector.length()))
    count = builder.CreateAdd(
        onlyIf(termsAt(start | vector.indexAt(position), /*even=*/false), builder.getInt32(weight)),
        count);
  return onlyIf(termsAt(start, /*even=*/true), count);
}

llvm::Value *Vectors::firstOf(uint32_t start) const {
  return emitter.builder.CreateAnd(termsAt(start, /*even=*/false), termsAt(start, /*even=*/true));
}

llvm::Value *Vectors::areAllOrNothing() const {
  Builder &builder = emitter.builder;
  llvm::Value *all = builder.getTrue();
  if (unevenBits())
    for (uint32_t start : starts())
      all = builder.CreateAnd(builder.CreateICmpEQ(termsAt(start, /*even=*/false),
                                                   termsAt(start | vector.mask(), /*even=*/false)),
                              all);
  return all;
}

llvm::Value *Vectors::allOf(uint32_t start) const {
  return combineMasks(start, unevenBits(), true);
}

llvm::Value *Vectors::anyOf(uint32_t start) const {
  return combineMasks(start, unevenBits(), false);
}

llvm::Value *Vectors::allUnmasked() const {
  return both(emitter.builder, combineMasks(0, held.registerMask, true), isAsAnalysed(0));
}

llvm::Value *Vectors::isAsAnalysed(uint32_t start) const {
  Builder &builder = emitter.builder;
  if (!pastSeam() || start & pastSeam())
    return provisosHold();
  llvm::Value *isPast =
      builder.CreateIsNotNull(builder.CreateAnd(emitter.threadIndex(held), pastSeam()));
  return builder.CreateAnd(isPast, provisosHold());
}

llvm::Value *Vectors::movesWhole(uint32_t start) const {
  Builder &builder = emitter.builder;
  llvm::Value *whole = both(builder, allOf(start), isAsAnalysed(start));
  unsigned bytes = vector.length() * elementBytes();
  if (access.isAligned(vector))
    return whole;
  llvm::Value *low = addressOf(start).lowBits(builder);
  return both(builder, whole, builder.CreateIsNull(builder.CreateAnd(low, bytes - 1)));
}

llvm::Value *Vectors::isRagged(uint32_t start) const {
  Builder &builder = emitter.builder;
  llvm::Value *mayBeUsed = builder.CreateOr(anyOf(start), builder.CreateNot(isAsAnalysed(start)));
  return both(builder, mayBeUsed, builder.CreateNot(movesWhole(start)));
}

bool Vectors::mayBeRagged() const {
  return unevenBits() || !access.provisos().empty() || pastSeam() || !access.isAligned(vector);
}

bool Vectors::runsAreCertain() const {
  return access.addresses().provisos.empty() && !pastSeam() && !access.isRunPromised();
}

llvm::Value *Vectors::hasNoHoles(uint32_t start) const {
  Builder &builder = emitter.builder;
  llvm::Value *falls = builder.getTrue();
  llvm::Value *before = termsAt(start, /*even=*/false);
  for (unsigned position : llvm::seq(1U, vector.length())) {
    llvm::Value *next = termsAt(start | vector.indexAt(position), /*even=*/false);
    falls = builder.CreateAnd(builder.CreateICmpUGE(std::exchange(before, next), next), falls);
  }
  return falls;
}

llvm::Value *Vectors::areUnbroken() const {
  Builder &builder = emitter.builder;
  bool mayHaveHoles = llvm::any_of(splitBits(unevenBits()), [&](uint32_t bit) {
    return access.mask().steps[bitsOf(bit)] != -1;
  });
  llvm::Value *all = provisosHold();
  if (mayHaveHoles)
    for (uint32_t start : starts())
      all = builder.CreateAnd(all, hasNoHoles(start));
  return all;
}

uint32_t Vectors::repeatingBits() const {
  return access.provisos().empty()
             ? access.addresses().constantBits() & access.mask().constantBits()
             : 0;
}

Run Vectors::misalignedRequests() const {
  llvm::ArrayRef<uint32_t> rest = llvm::ArrayRef(access.run().bits).drop_front(vector.bits.size());
  if (!runsAreCertain() || rest.size() <= kLaneBits ||
      !llvm::equal(rest.take_front(kLaneBits), held.lanes) ||
      access.addresses().divisorWithout(access.run().mask()) >= kVectorBytes)
    return {};
  auto isOwn = [&](uint32_t bit) { return bit & held.registerMask; };
  return {llvm::to_vector(rest.drop_front(kLaneBits).take_while(isOwn))};
}

} // namespace tilewright::lowering
