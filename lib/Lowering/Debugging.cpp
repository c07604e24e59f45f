// Printing and assertions, through the system calls `vprintf` and `__assertfail` (PTX Writer's
// Guide to Interoperability), and calls of the simulator's host, through the comments that
// Simulator.h describes.

#include "Elementwise/Arithmetic.h"
#include "Formulas.h"
#include "Operations.h"
#include "tilewright/Analysis/Index/IndexChains.h"
#include "tilewright/Dialect/RealSizes.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;

Value *stringConstant(Emitter &emitter, llvm::StringRef text) {
  Builder &builder = emitter.builder;
  Value *global = builder.CreateGlobalString(text, "text", kGlobalSpace, &emitter.module());
  return builder.CreateAddrSpaceCast(global, builder.getPtrTy());
}

Value *systemCall(Emitter &emitter, llvm::StringRef name, llvm::Type *result, ValuesRef arguments) {
  auto types = llvm::map_to_vector(arguments, [](Value *argument) { return argument->getType(); });
  auto *type = llvm::FunctionType::get(result, types, false);
  return emitter.builder.CreateCall(emitter.module().getOrInsertFunction(name, type), arguments);
}

/// Calls of `printf` that share a format, and so a buffer for their fields.
class Printf {
public:
  Printf(Emitter &emitter, const llvm::Twine &format)
      : emitter(emitter), format(stringConstant(emitter, format.str())) {}

  void printIf(Value *condition, ValuesRef fields) {
    Builder &builder = emitter.builder;
    auto *record = llvm::StructType::get(
        builder.getContext(),
        llvm::map_to_vector(fields, [](Value *field) { return field->getType(); }));
    if (!buffer) {
      llvm::BasicBlock &entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
      buffer = Builder(&entry, entry.begin()).CreateAlloca(record);
    }
    emitter.emitIf(condition, [&] {
      for (auto [number, field] : llvm::enumerate(fields))
        builder.CreateStore(field, builder.CreateStructGEP(record, buffer, number));
      systemCall(emitter, "vprintf", builder.getInt32Ty(), {format, buffer});
    });
  }

private:
  Emitter &emitter;
  Value *format;
  Value *buffer = nullptr;
};

/// A format for a line that starts with the fields of `programIds`.
std::string lineOfProgram(const llvm::Twine &format) {
  return ("pid (%u, %u, %u)" + format + "\n").str();
}

Values programIds(Emitter &emitter) {
  return {emitter.threads.programId(0), emitter.threads.programId(1), emitter.threads.programId(2)};
}

Value *isFirstThread(Emitter &emitter) {
  return emitter.builder.CreateIsNull(emitter.threads.thread());
}

/// The user's text as part of a format, set off by a space and, before a value, by a colon.
std::string label(llvm::StringRef prefix, bool precedesValue) {
  llvm::StringRef trimmed = precedesValue ? prefix.rtrim(": ") : prefix;
  std::string text = trimmed.empty() || trimmed.starts_with(" ") ? "" : " ";
  for (char character : trimmed)
    text.append(character == '%' ? 2 : character != '\0', character);
  return precedesValue ? text + ": " : text;
}

std::string conversion(mlir::Type type, bool isSigned, bool hex) {
  unsigned bytes = tile::elementBytesOf(type);
  std::string size = bytes == sizeof(uint64_t) ? "ll" : "";
  if (hex || isa<tile::PointerType>(type))
    return "0x%0" + std::to_string(2 * bytes) + size + "x";
  if (isa<mlir::FloatType>(type))
    return "%f";
  return "%" + size + (isSigned ? "i" : "u");
}

/// An element as C would pass it for `conversion`.
Value *promote(Emitter &emitter, Value *element, mlir::Type type, bool isSigned, bool hex) {
  Builder &builder = emitter.builder;
  if (isa<mlir::FloatType>(type) && !hex)
    return castFloat(emitter, element, type, mlir::Float64Type::get(type.getContext()));
  unsigned bits = 8 * tile::elementBytesOf(type);
  if (!element->getType()->isIntegerTy())
    element = builder.CreateBitOrPointerCast(element, builder.getIntNTy(bits));
  return builder.CreateIntCast(element, builder.getIntNTy(std::max(bits, 32U)), isSigned && !hex);
}

void printValue(Emitter &emitter, tile::PrintOp op, unsigned number) {
  Builder &builder = emitter.builder;
  mlir::Value value = op.getValues()[number];
  mlir::Type type = tile::elementTypeOf(value);
  bool isSigned = op.getIsSigned()[number];
  Shape shape = tile::shapeOf(value);
  llvm::ArrayRef<int64_t> extents(shape.data(), shape.size());
  if (auto listed = op->getAttrOfType<mlir::ArrayAttr>(tile::kRealShapes))
    extents = cast<mlir::DenseI64ArrayAttr>(listed[number]).asArrayRef();

  auto place = [](int64_t extent) {
    return "%" + std::to_string(std::to_string(extent - 1).size()) + "u";
  };
  std::string operand =
      op.getValues().size() > 1 ? llvm::formatv("(operand {0}) ", number).str() : "";
  std::string field =
      op.getConversion() ? op.getConversion()->str() : conversion(type, isSigned, op.getHex());
  Printf line(emitter, lineOfProgram(" idx (" + llvm::join(llvm::map_range(extents, place), ", ") +
                                     ")" + label(op.getPrefix(), true) + operand + field));

  Layout layout = emitter.layout(value);
  LinearMap indices = layout.registers();
  for (auto [reg, element] : llvm::enumerate(emitter.registers(value))) {
    Value *index = builder.CreateOr(emitter.threadIndex(layout), indices(reg));
    Value *isPrinted = emitter.isOwner(layout);
    Values fields = programIds(emitter);
    for (unsigned axis = 0; axis < shape.size(); ++axis) {
      fields.push_back(builder.CreateAnd(builder.CreateLShr(index, bitsOf(axisStride(shape, axis))),
                                         shape[axis] - 1));
      isPrinted = builder.CreateAnd(
          isPrinted, builder.CreateICmpULT(fields.back(), builder.getInt32(extents[axis])));
    }
    fields.push_back(promote(emitter, element, type, isSigned, op.getHex()));
    line.printIf(isPrinted, fields);
  }
}

/// Whether a mask is true in all of this thread's registers. A formula is worked out in a loop,
/// since a checked build has one for most accesses and would take twice as long to compile.
Value *holdsInThread(Emitter &emitter, mlir::Value mask) {
  Builder &builder = emitter.builder;
  mlir::Value formula = formulaOf(mask);
  if (!formula)
    return builder.CreateAnd(emitter.registers(mask));
  Layout layout = emitter.layout(mask);
  Value *first = emitter.threadIndex(layout);
  auto test = [&](Value *reg, ValuesRef holds) {
    Position position{builder.CreateXor(first, applyMap(builder, layout.registers(), reg)),
                      LinearMap::identity(tile::indexBitsOf(mask))};
    return Values{builder.CreateAnd(holds.front(), emitter.formulas().at(formula, position))};
  };
  return emitter
      .emitLoop(builder.getInt32(0), builder.getInt32(layout.numRegisters()), builder.getInt32(1),
                {builder.getTrue()}, test)
      .front();
}

} // namespace

void emit(Emitter &emitter, tile::PrintOp op) {
  if (op.getValues().empty())
    Printf(emitter, lineOfProgram(label(op.getPrefix(), false)))
        .printIf(isFirstThread(emitter), programIds(emitter));
  for (unsigned number = 0; number < op.getValues().size(); ++number)
    printValue(emitter, op, number);
}

void emit(Emitter &emitter, tile::PrintfOp op) {
  Values fields = emitter.registersOfAll(op.getValues());
  for (Value *&field : fields)
    if (field->getType()->isIntegerTy(1))
      field = emitter.builder.CreateSelect(field, stringConstant(emitter, "True"),
                                           stringConstant(emitter, "False"));
  Printf(emitter, op.getFormat()).printIf(isFirstThread(emitter), fields);
}

void emit(Emitter &emitter, tile::CallHostOp op) {
  Builder &builder = emitter.builder;
  for (auto [number, value] : llvm::enumerate(op.getValues())) {
    Layout layout = emitter.layout(value);
    LinearMap indices = layout.registers();
    Value *first = emitter.threadIndex(layout);
    for (auto [reg, element] : llvm::enumerate(emitter.registers(value)))
      emitPtx(builder, "// tilewright.value $0, $1, $2", {},
              {builder.getInt32(number), builder.CreateXor(first, indices(reg)),
               reinterpret(builder, element, builder.getInt64Ty())},
              Effects::Ordered);
  }
  emitPtx(builder, "// tilewright.host $0, $1",
          {builder.getInt32(op.getNumber()),
           builder.getInt32(emitter.threads.team().threads() / kWarpSize)});
}

void emit(Emitter &emitter, tile::AssertOp op) {
  Builder &builder = emitter.builder;
  Value *holds = holdsInThread(emitter, op.getCondition());
  Value *isOwner = emitter.isOwner(emitter.layout(op.getCondition()));
  auto position = op.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
  // The simulator tells an overflow by this name, which the brackets keep any kernel from having.
  std::string function = op->hasAttr(kReportsOverflow)
                             ? "overflow"
                             : op->getParentOfType<mlir::func::FuncOp>().getName().str() + "()";
  // A combiner's or a map's scalars differ from thread to thread, so there each one answers.
  if (op->getParentOfType<tile::MapOp>() || op->getParentOfType<tile::ReduceOp>() ||
      op->getParentOfType<tile::ScanOp>())
    isOwner = builder.getTrue();
  emitter.emitIf(builder.CreateAnd(builder.CreateNot(holds), isOwner), [&] {
    systemCall(emitter, "__assertfail", builder.getVoidTy(),
               {stringConstant(emitter, op.getMessage()),
                stringConstant(emitter, position ? position.getFilename().strref() : "unknown"),
                builder.getInt32(position ? position.getLine() : 0),
                stringConstant(emitter, function), builder.getInt64(sizeof(char))});
  });
}

} // namespace tilewright::lowering
