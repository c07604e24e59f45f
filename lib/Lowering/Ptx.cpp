#include "Ptx.h"

#include "tilewright/Dialect/Tile.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/PatternMatch.h"

namespace tilewright::lowering {
namespace {

/// PTX has no 8-bit registers.
llvm::Type *registerType(Builder &builder, llvm::Type *type) {
  return type->isIntegerTy(8) ? builder.getInt16Ty() : type;
}

char registerClass(llvm::Type *type) {
  if (type->isIntegerTy(1))
    return 'b';
  if (type->isFloatTy())
    return 'f';
  if (type->isDoubleTy())
    return 'd';
  unsigned bytes = bytesOf(type);
  return bytes == 8 ? 'l' : bytes == 4 ? 'r' : 'h';
}

Values emitCall(Builder &builder, const llvm::Twine &text, llvm::ArrayRef<llvm::Type *> results,
                ValuesRef tied, ValuesRef operands, Effects effects) {
  llvm::SmallVector<std::string> constraints;
  llvm::SmallVector<llvm::Type *> outputs;
  for (llvm::Type *result : results) {
    outputs.push_back(registerType(builder, result));
    // Text of several instructions may write a result before it has read every operand.
    constraints.push_back({'=', '&', registerClass(result)});
  }
  Values arguments;
  auto addArgument = [&](llvm::Value *value, std::string constraint) {
    arguments.push_back(builder.CreateZExt(value, registerType(builder, value->getType())));
    constraints.push_back(std::move(constraint));
  };
  for (llvm::Value *operand : operands) {
    bool isImmediate = llvm::isa<llvm::ConstantInt>(operand) && !operand->getType()->isIntegerTy(1);
    addArgument(operand, {isImmediate ? 'n' : registerClass(operand->getType())});
  }
  for (auto [number, value] : llvm::enumerate(tied))
    addArgument(value, std::to_string(number));
  if (effects == Effects::Memory)
    constraints.emplace_back("~{memory}");

  llvm::Type *returned = outputs.size() == 1 ? outputs.front()
                         : outputs.empty()   ? builder.getVoidTy()
                                             : llvm::StructType::get(builder.getContext(), outputs);
  auto types = llvm::map_to_vector(arguments, [](llvm::Value *v) { return v->getType(); });
  llvm::CallInst *call = builder.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(returned, types, false), text.str(),
                           llvm::join(constraints, ","), effects != Effects::None),
      arguments);
  call->setDoesNotThrow();
  // Otherwise no division that follows it in a loop could be hoisted.
  call->addFnAttr(llvm::Attribute::WillReturn);
  if (effects == Effects::None) {
    call->setDoesNotAccessMemory();
  } else {
    call->setConvergent();
    if (effects == Effects::Ordered)
      call->setOnlyAccessesInaccessibleMemory();
  }

  Values values;
  for (auto [number, type] : llvm::enumerate(results))
    values.push_back(builder.CreateTrunc(
        results.size() == 1 ? call : builder.CreateExtractValue(call, number), type));
  return values;
}

/// The type in which an element is kept in memory.
llvm::Type *storageType(Builder &builder, llvm::Type *element) {
  if (element->isPointerTy())
    return builder.getInt64Ty();
  return element->isIntegerTy(1) ? builder.getInt8Ty() : element;
}

} // namespace

llvm::Type *lowerType(Builder &builder, mlir::Type type) {
  if (mlir::isa<tile::PointerType>(type))
    return builder.getPtrTy(kGlobalSpace);
  if (type.isF16())
    return builder.getHalfTy();
  if (type.isBF16())
    return builder.getBFloatTy();
  if (type.isF32())
    return builder.getFloatTy();
  return type.isF64() ? builder.getDoubleTy() : builder.getIntNTy(type.getIntOrFloatBitWidth());
}

unsigned bytesOf(llvm::Type *type) {
  if (type->isPointerTy())
    return type->getPointerAddressSpace() < kSharedSpace ? 8 : 4;
  return llvm::divideCeil(type->getPrimitiveSizeInBits().getFixedValue(), 8);
}

unsigned widthOf(llvm::Type *type) { return type->isIntegerTy(1) ? 1 : 8 * bytesOf(type); }

llvm::Value *reinterpret(Builder &builder, llvm::Value *value, llvm::Type *type) {
  llvm::Value *bits =
      builder.CreateBitOrPointerCast(value, builder.getIntNTy(widthOf(value->getType())));
  return builder.CreateBitOrPointerCast(
      builder.CreateZExtOrTrunc(bits, builder.getIntNTy(widthOf(type))), type);
}

Values emitPtx(Builder &builder, const llvm::Twine &text, llvm::ArrayRef<llvm::Type *> results,
               ValuesRef operands, Effects effects) {
  return emitCall(builder, text, results, {}, operands, effects);
}

void emitPtx(Builder &builder, const llvm::Twine &text, ValuesRef operands) {
  emitCall(builder, text, {}, {}, operands, Effects::Memory);
}

Values emitPtxInPlace(Builder &builder, const llvm::Twine &text, ValuesRef updated,
                      ValuesRef operands, Effects effects) {
  auto types = llvm::map_to_vector(updated, [](llvm::Value *v) { return v->getType(); });
  return emitCall(builder, text, types, updated, operands, effects);
}

std::string operandList(unsigned first, unsigned count) {
  std::string list = "{";
  for (unsigned number = first; number < first + count; ++number)
    list += (number == first ? "$" : ", $") + std::to_string(number);
  return list + "}";
}

llvm::Value *packVector(Builder &builder, ValuesRef elements) {
  auto *type = llvm::FixedVectorType::get(elements.front()->getType(), elements.size());
  auto *first = llvm::dyn_cast<llvm::ExtractElementInst>(elements.front());
  auto isInPlace = [&](auto item) {
    auto *extract = llvm::dyn_cast<llvm::ExtractElementInst>(item.value());
    return extract && extract->getVectorOperand() == first->getVectorOperand() &&
           extract->getIndexOperand() == builder.getInt64(item.index());
  };
  if (first && first->getVectorOperandType() == type &&
      llvm::all_of(llvm::enumerate(elements), isInPlace))
    return first->getVectorOperand();

  llvm::Value *vector = llvm::PoisonValue::get(type);
  for (auto [position, element] : llvm::enumerate(elements))
    vector = builder.CreateInsertElement(vector, element, position);
  return vector;
}

Values unpackVector(Builder &builder, llvm::Value *vector) {
  Values elements;
  for (uint64_t position :
       llvm::seq(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements())) {
    llvm::Value *inserted = llvm::findScalarElement(vector, position);
    elements.push_back(inserted ? inserted : builder.CreateExtractElement(vector, position));
  }
  return elements;
}

/// Two bytes that are one half of a word already, or null. LLVM would take them out one by one.
static llvm::Value *halfWordOf(Builder &builder, ValuesRef pair) {
  using namespace llvm::PatternMatch;
  llvm::Value *bytes = nullptr;
  llvm::Value *word = nullptr;
  uint64_t first = 0;
  if (!match(pair[0], m_ExtractElt(m_Value(bytes), m_ConstantInt(first))) || first % 2 != 0 ||
      !match(pair[1], m_ExtractElt(m_Specific(bytes), m_SpecificInt(first + 1))) ||
      !match(bytes, m_BitCast(m_Value(word))) || !word->getType()->isIntegerTy(32))
    return nullptr;
  return unpackWords(builder, word, builder.getInt16Ty())[first / 2];
}

Values packWords(Builder &builder, ValuesRef elements) {
  llvm::Type *stored = storageType(builder, elements.front()->getType());
  unsigned bytes = bytesOf(stored);
  size_t perWord = std::clamp<size_t>(4 / bytes, 1, elements.size());
  Values words;
  for (; !elements.empty(); elements = elements.drop_front(perWord)) {
    Values group;
    for (llvm::Value *element : elements.take_front(perWord))
      group.push_back(element->getType()->isPointerTy()
                          ? builder.CreatePtrToInt(element, stored)
                          : builder.CreateZExtOrBitCast(element, stored));
    if (bytes == 8) {
      auto *pair = llvm::FixedVectorType::get(builder.getInt32Ty(), 2);
      words.append(unpackVector(builder, builder.CreateBitCast(group.front(), pair)));
      continue;
    }
    if (llvm::Value *half = bytes == 1 && perWord == 2 ? halfWordOf(builder, group) : nullptr) {
      words.push_back(half);
      continue;
    }
    llvm::Value *packed = perWord == 1 ? group.front() : packVector(builder, group);
    llvm::Type *word = builder.getIntNTy(8 * bytes * perWord);
    auto *cast = llvm::dyn_cast<llvm::BitCastInst>(packed);
    words.push_back(cast && cast->getSrcTy() == word ? cast->getOperand(0)
                                                     : builder.CreateBitCast(packed, word));
  }
  return words;
}

Values unpackWords(Builder &builder, ValuesRef words, llvm::Type *element) {
  llvm::Type *stored = storageType(builder, element);
  unsigned bytes = bytesOf(stored);
  Values elements;
  for (size_t next = 0; next < words.size(); next += bytes == 8 ? 2 : 1) {
    llvm::Value *word = bytes == 8 ? packVector(builder, words.slice(next, 2)) : words[next];
    unsigned count = bytesOf(word->getType()) / bytes;
    if (count == 1)
      elements.push_back(builder.CreateBitCast(word, stored));
    else
      elements.append(unpackVector(
          builder, builder.CreateBitCast(word, llvm::FixedVectorType::get(stored, count))));
  }
  for (llvm::Value *&value : elements) {
    if (element->isPointerTy())
      value = builder.CreateIntToPtr(value, element);
    else if (element->isIntegerTy(1))
      value = builder.CreateIsNotNull(value);
  }
  return elements;
}

bool isTrue(llvm::Value *condition) {
  return condition == llvm::ConstantInt::getTrue(condition->getContext());
}

bool isFalse(llvm::Value *condition) {
  return condition == llvm::ConstantInt::getFalse(condition->getContext());
}

llvm::Value *both(Builder &builder, llvm::Value *a, llvm::Value *b) {
  if (isFalse(a) || isTrue(b))
    return a;
  return isFalse(b) || isTrue(a) ? b : builder.CreateAnd(a, b);
}

void awaitPhase(Builder &builder, llvm::Value *barrier, llvm::Value *parity) {
  emitPtx(builder,
          "{\n\t.reg .pred ready;\n\tagain:\n"
          "\tmbarrier.try_wait.parity.shared::cta.b64 ready, [$0], $1;\n"
          "\t@!ready bra again;\n\t}",
          {barrier, parity});
}

llvm::Value *newVariable(Builder &builder, unsigned initial) {
  llvm::BasicBlock &entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::Value *variable = Builder(&entry, entry.begin()).CreateAlloca(builder.getInt32Ty());
  builder.CreateStore(builder.getInt32(initial), variable);
  return variable;
}

// A profiler event.
void pinOrder(Builder &builder, ValuesRef inputs) { emitPtx(builder, "pmevent 0;", inputs); }

void keepLoopRolled(Builder &builder) { emitPtx(builder, ".pragma \"nounroll\";"); }

llvm::Value *applyMap(Builder &builder, const LinearMap &map, llvm::Value *input) {
  // All the bits that move by the same distance take one mask and one shift.
  std::map<int, uint32_t> byDistance;
  for (unsigned bit = 0; bit < map.bits(); ++bit)
    for (uint32_t target : splitBits(map[bit]))
      byDistance[static_cast<int>(bitsOf(target) - bit)] |= 1U << bit;

  llvm::Value *result = builder.getInt32(0);
  uint32_t reached = 0;
  for (auto [distance, bits] : byDistance) {
    llvm::Value *part = builder.CreateAnd(input, bits);
    if (distance)
      part = distance > 0 ? builder.CreateShl(part, distance) : builder.CreateLShr(part, -distance);
    uint32_t targets = distance > 0 ? bits << distance : bits >> -distance;
    if (!reached)
      result = part;
    else
      result = reached & targets ? builder.CreateXor(result, part) : builder.CreateOr(result, part);
    reached |= targets;
  }
  return result;
}

llvm::Value *addBytes(Builder &builder, llvm::Value *pointer, llvm::Value *bytes) {
  auto *constant = llvm::dyn_cast<llvm::ConstantInt>(bytes);
  return constant && constant->isZero() ? pointer : builder.CreatePtrAdd(pointer, bytes);
}

llvm::Value *addBytes(Builder &builder, llvm::Value *pointer, int64_t bytes) {
  llvm::Type *offset = builder.getIntNTy(8 * bytesOf(pointer->getType()));
  return addBytes(builder, pointer, llvm::ConstantInt::getSigned(offset, bytes));
}

} // namespace tilewright::lowering
