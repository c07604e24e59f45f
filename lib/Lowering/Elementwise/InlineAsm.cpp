// The user's PTX. Each operand is given the type of the register that its constraint names, so no
// pairing of types and constraints can upset the back end.

#include "Operations.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/Support/Error.h"

namespace tilewright::lowering {
namespace {

using llvm::Type;
using llvm::Value;

struct Signature {
  llvm::SmallVector<Type *> results;
  llvm::SmallVector<Type *> arguments;
};

/// Null if the constraint names no register.
Type *registerType(Builder &builder, llvm::StringRef code, const Signature &known) {
  if (unsigned tied = 0; !code.getAsInteger(10, tied))
    return tied < known.results.size() ? known.results[tied] : nullptr;
  return llvm::StringSwitch<Type *>(code)
      .Case("b", builder.getInt1Ty())
      .Cases({"c", "h"}, builder.getInt16Ty())
      .Case("r", builder.getInt32Ty())
      .Case("l", builder.getInt64Ty())
      .Case("f", builder.getFloatTy())
      .Case("d", builder.getDoubleTy())
      .Default(nullptr);
}

std::optional<Signature> parseConstraints(Builder &builder, llvm::StringRef constraints) {
  Signature signature;
  for (const llvm::InlineAsm::ConstraintInfo &info :
       llvm::InlineAsm::ParseConstraints(constraints)) {
    if (info.Type == llvm::InlineAsm::isClobber)
      continue;
    Type *type = info.Codes.size() == 1 ? registerType(builder, info.Codes[0], signature) : nullptr;
    if (!type || info.isIndirect)
      return std::nullopt;
    (info.Type == llvm::InlineAsm::isOutput ? signature.results : signature.arguments)
        .push_back(type);
  }
  return signature;
}

unsigned elementsPerRegister(Type *element, unsigned pack) {
  return std::clamp(32 / widthOf(element), 1U, pack);
}

Value *toRegister(Builder &builder, ValuesRef elements, Type *type) {
  if (elements.size() == 1)
    return reinterpret(builder, elements[0], type);
  if (!elements[0]->getType()->isIntegerTy(1))
    return reinterpret(builder, packWords(builder, elements)[0], type);
  Value *bits = builder.getInt32(0);
  for (auto [position, element] : llvm::enumerate(elements))
    bits = builder.CreateOr(
        bits, builder.CreateShl(builder.CreateZExt(element, bits->getType()), position));
  return reinterpret(builder, bits, type);
}

Values fromRegister(Builder &builder, Value *value, Type *element, unsigned count) {
  if (count == 1)
    return {reinterpret(builder, value, element)};
  if (!element->isIntegerTy(1))
    return unpackWords(
        builder, reinterpret(builder, value, builder.getIntNTy(count * widthOf(element))), element);
  Values elements;
  Value *bits = reinterpret(builder, value, builder.getInt32Ty());
  for (unsigned position = 0; position < count; ++position)
    elements.push_back(builder.CreateIsNotNull(builder.CreateAnd(bits, 1U << position)));
  return elements;
}

class Assembly {
public:
  Assembly(Emitter &emitter, tile::InlineAsmOp op)
      : emitter(emitter), builder(emitter.builder), op(op), pack(op.getPack()) {}

  void emit() {
    LinearMap order = registerOrder();
    unsigned count = order.size();
    llvm::SmallVector<Values> results(op.getNumResults());
    if (resolve()) {
      auto operands = llvm::map_to_vector(op.getArguments(), [&](mlir::Value operand) {
        return llvm::map_to_vector<8>(
            llvm::seq(count), [&](unsigned place) { return emitter.get(operand, order(place)); });
      });
      for (unsigned first = 0; first < count; first += pack)
        collect(call(operands, first), results);
    } else {
      emitter.fail(op, "the constraints \"" + op.getConstraints() +
                           "\" must name one register for each result and then each argument");
    }
    for (auto [value, registers] : llvm::zip(op.getResults(), results)) {
      registers.resize(count, llvm::PoisonValue::get(elementType(value)));
      Values placed(count);
      for (unsigned place : llvm::seq(count))
        placed[order(place)] = registers[place];
      emitter.define(value, placed);
    }
  }

private:
  /// From an element's place in the sequence of packs to its register.
  LinearMap registerOrder() const {
    tile::InlineAsmOp assembly = op;
    Layout layout = emitter.layout(assembly->getResult(0));
    llvm::SetVector<uint32_t> bits;
    bits.insert_range(assembly.getNeighbours());
    bits.insert_range(splitBits(layout.registerMask));
    std::vector<uint32_t> numbers;
    for (uint32_t bit : bits)
      numbers.push_back(layout.registerOf(bit));
    return LinearMap(std::move(numbers));
  }

  Type *elementType(mlir::Value value) const {
    return lowerType(builder, tile::elementTypeOf(value));
  }

  unsigned registersFor(mlir::ValueRange values) const {
    unsigned count = 0;
    for (mlir::Value value : values)
      count += pack / elementsPerRegister(elementType(value), pack);
    return count;
  }

  /// Makes `callee`, if the constraints fit the operation.
  bool resolve() {
    std::optional<Signature> signature = parseConstraints(builder, op.getConstraints());
    if (!signature || signature->results.size() != registersFor(op.getResults()) ||
        signature->arguments.size() != registersFor(op.getArguments()))
      return false;
    Type *result = signature->results.size() == 1
                       ? signature->results[0]
                       : llvm::StructType::get(builder.getContext(), signature->results);
    auto *type = llvm::FunctionType::get(result, signature->arguments, false);
    if (llvm::errorToBool(llvm::InlineAsm::verify(type, op.getConstraints())))
      return false;
    callee = llvm::InlineAsm::get(type, op.getText(), op.getConstraints(), !op.getPure());
    return true;
  }

  /// A thread that has fewer elements than a pack gives them again.
  Value *call(llvm::ArrayRef<Values> operands, unsigned first) {
    Values arguments;
    for (const Values &operand : operands) {
      Values elements;
      for (unsigned reg = first; reg < first + pack; ++reg) {
        elements.push_back(operand[reg % operand.size()]);
        if (elements.size() < elementsPerRegister(operand[0]->getType(), pack))
          continue;
        Type *type = callee->getFunctionType()->getParamType(arguments.size());
        arguments.push_back(toRegister(builder, std::exchange(elements, {}), type));
      }
    }
    llvm::CallInst *result = builder.CreateCall(callee, arguments);
    result->setConvergent();
    result->setDoesNotThrow();
    if (op.getPure()) {
      result->setDoesNotAccessMemory();
      result->addFnAttr(llvm::Attribute::WillReturn);
    }
    return result;
  }

  void collect(Value *returned, llvm::MutableArrayRef<Values> results) {
    unsigned next = 0;
    for (auto [value, registers] : llvm::zip(op.getResults(), results)) {
      unsigned count = elementsPerRegister(elementType(value), pack);
      for (unsigned taken = 0; taken < pack; taken += count) {
        Value *part = returned->getType()->isStructTy()
                          ? builder.CreateExtractValue(returned, next++)
                          : returned;
        registers.append(fromRegister(builder, part, elementType(value), count));
      }
    }
  }

  Emitter &emitter;
  Builder &builder;
  tile::InlineAsmOp op;
  unsigned pack;
  llvm::InlineAsm *callee = nullptr;
};

} // namespace

void emit(Emitter &emitter, tile::InlineAsmOp op) { Assembly(emitter, op).emit(); }

} // namespace tilewright::lowering
