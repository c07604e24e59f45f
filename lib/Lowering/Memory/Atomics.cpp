// Each element is accessed by its owner, who then tells the other holders the old value.

#include "Collective/Shuffles.h"
#include "Operations.h"
#include "SharedMemory.h"
#include "tilewright/Analysis/Memory/Access.h"
#include "tilewright/Analysis/Memory/Aliasing.h"
#include "tilewright/Analysis/Resources/Scratch.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tilewright::lowering {
namespace {

using llvm::Value;
using tile::Order;
using tile::Update;

/// The end of the opcode, such as "add.v4.f32".
std::string spell(Update update, mlir::Type type, unsigned count) {
  unsigned bits = 8 * tile::elementBytesOf(type);
  auto sized = [&](llvm::StringRef prefix) { return (prefix + llvm::Twine(bits)).str(); };
  switch (update) {
  case Update::And:
  case Update::Or:
  case Update::Xor:
    return tile::stringifyUpdate(update).str() + sized(".b");
  case Update::Max:
  case Update::Min:
    return tile::stringifyUpdate(update).str() + sized(".s");
  case Update::UMax:
    return sized("max.u");
  case Update::UMin:
    return sized("min.u");
  case Update::Exchange:
    return sized("exch.b");
  case Update::Add:
    break;
  }
  if (!isa<mlir::FloatType>(type))
    return sized("add.u");
  unsigned words = std::max(count * bits / 32, 1U);
  std::string vector = count > 1 && words > 1 ? ".v" + std::to_string(words) : "";
  if (bits > 16)
    return "add" + vector + sized(".f");
  return "add.noftz" + vector + (type.isBF16() ? ".bf16" : ".f16") + (count > 1 ? "x2" : "");
}

/// The instructions of one atomic operation.
class Atomic {
public:
  /// Gives the old elements from the first address and the registers of a run.
  using Instruction =
      llvm::function_ref<Values(Value *address, llvm::ArrayRef<unsigned> registers)>;

  /// `data` has the type and the layout of the elements that `op` reads or writes.
  template <typename Op>
  Atomic(Emitter &emitter, Op op, mlir::Value data)
      : emitter(emitter), builder(emitter.builder), op(op), layout(emitter.layout(data)),
        element(lowerType(builder, tile::elementTypeOf(data))), order(op.getOrder()),
        scope(tile::stringifyScope(op.getScope())) {}

  /// Runs `instruction` for each run whose mask, if there is one, is set.
  void emit(mlir::Value mask, const Run &run, Instruction instruction) {
    // An ordered instruction has fences of its own. Several share one on each side.
    Order wanted = order;
    bool sharesFences = layout.numRegisters() > run.length();
    auto fenceFor = [&](Order side) {
      if (sharesFences && (wanted == side || wanted == Order::Acq_Rel))
        emitPtx(builder, "fence.acq_rel." + scope + ";");
    };
    if (sharesFences)
      order = Order::Relaxed;
    needsOldValues = !op->use_empty() || wanted == Order::Acquire || wanted == Order::Acq_Rel;

    fenceFor(Order::Release);
    Values old = emitRuns(mask, run, instruction);
    fenceFor(Order::Acquire);
    for (mlir::Value result : op->getResults())
      emitter.define(result, result.use_empty() ? old : tellCopies(old));
  }

  Value *load(Value *address) {
    llvm::Type *word = builder.getIntNTy(8 * bytesOf(element));
    std::string text = opcode("ld", untyped()) + " $0, [$1];";
    return asElements(emitPtx(builder, text, word, address, Effects::Memory))[0];
  }

  void store(Value *address, Value *value) {
    emitPtx(builder, opcode("st", untyped()) + " [$0], $1;", {address, asRegisters(value)[0]});
  }

  /// Loads until `isLast` says so of an element, and gives that one.
  Value *poll(Value *address, llvm::function_ref<Value *(Value *)> isLast) {
    llvm::Function *kernel = builder.GetInsertBlock()->getParent();
    auto *loop = llvm::BasicBlock::Create(builder.getContext(), "poll", kernel);
    auto *after = llvm::BasicBlock::Create(builder.getContext(), "polled", kernel);
    builder.CreateBr(loop);
    builder.SetInsertPoint(loop);
    Value *found = load(address);
    builder.CreateCondBr(isLast(found), after, loop);
    builder.SetInsertPoint(after);
    return found;
  }

  /// `atom`, or `red` where that is enough, on elements of any type.
  Values update(llvm::StringRef operation, Value *address, ValuesRef elements) {
    Values words = asRegisters(elements);
    auto list = [&](unsigned first) {
      return words.size() > 1 ? operandList(first, words.size()) : "$" + std::to_string(first);
    };
    Values operands = {address};
    operands.append(words);
    if (!needsOldValues && !operation.starts_with("exch")) {
      emitPtx(builder, opcode("red", operation) + " [$0], " + list(1) + ";", operands);
      return Values(elements.size(), llvm::Constant::getNullValue(element));
    }
    std::string text = llvm::formatv("{0} {1}, [${2}], {3};", opcode("atom", operation), list(0),
                                     words.size(), list(words.size() + 1));
    llvm::SmallVector<llvm::Type *> types(words.size(), words[0]->getType());
    return asElements(emitPtx(builder, text, types, operands, Effects::Memory));
  }

  /// The GPU adds 16-bit floats only in pairs, and for one the assembler writes a loop of swaps,
  /// which takes quadratic time if many threads meet. Adding negative zero to the other half of the
  /// word changes nothing there, unless that is a NaN, which would lose its bits. Another stream
  /// may store one there between the test and the addition, and it is then put back.
  Value *addAsPair(mlir::Type type, Value *address, Value *addend) {
    constexpr uint32_t kNegativeZero = 0x8000;
    constexpr uint16_t kCanonicalNaN = 0x7fff;
    llvm::Type *word = builder.getInt32Ty();
    Value *low = builder.CreateAnd(builder.CreatePtrToInt(address, word), 2);
    Value *pair = addBytes(builder, address, builder.CreateNeg(low));
    Value *own = builder.CreateShl(low, 3);
    Value *other = builder.CreateXor(own, 16);
    auto half = [&](Value *both, Value *shift) {
      return reinterpret(builder, builder.CreateLShr(both, shift), element);
    };
    Value *found = emitPtxInPlace(builder,
                                  "{\n\t.reg .pred whole;\n\tsetp.eq.b32 whole, 0, 0;\n"
                                  "\t// tilewright.reaches whole, $1\n\t@whole ld.relaxed." +
                                      scope + ".global.b32 $0, [$1];\n\t}",
                                  builder.getInt32(~0U), pair, Effects::Memory)[0];
    Value *neighbour = half(found, other);
    auto alone = [&] { return update(spell(Update::Add, type, 1), address, addend); };
    auto paired = [&] {
      Value *addends = builder.CreateOr(builder.CreateShl(reinterpret(builder, addend, word), own),
                                        builder.CreateShl(builder.getInt32(kNegativeZero), other));
      llvm::SaveAndRestore wantsBoth(needsOldValues, true);
      Value *old = packWords(builder, update(spell(Update::Add, type, 2), pair,
                                             unpackWords(builder, addends, element)))[0];
      Value *spoilt = half(old, other);
      emitter.emitIf(builder.CreateFCmpUNO(spoilt, spoilt), [&] {
        compareAndSwap(addBytes(builder, pair, builder.CreateXor(low, 2)),
                       reinterpret(builder, builder.getInt16(kCanonicalNaN), element), spoilt);
      });
      return Values{half(old, own)};
    };
    return emitter.emitIf(builder.CreateFCmpORD(neighbour, neighbour), paired, alone,
                          Emitter::Odds::Likely)[0];
  }

  Value *compareAndSwap(Value *address, Value *expected, Value *desired) {
    Values operands = {address, asRegisters(expected)[0], asRegisters(desired)[0]};
    std::string text = opcode("atom", "cas." + untyped()) + " $0, [$1], $2, $3;";
    return asElements(emitPtx(builder, text, operands[1]->getType(), operands, Effects::Memory))[0];
  }

  /// Replaces the element by `next(element)`, trying until no other thread comes between.
  Value *retry(Value *address, llvm::function_ref<Value *(Value *)> next) {
    llvm::BasicBlock *before = builder.GetInsertBlock();
    auto *loop = llvm::BasicBlock::Create(builder.getContext(), "retry", before->getParent());
    auto *after = llvm::BasicBlock::Create(builder.getContext(), "updated", before->getParent());
    builder.CreateBr(loop);
    builder.SetInsertPoint(loop);
    llvm::PHINode *expected = builder.CreatePHI(element, 2);
    Value *found = compareAndSwap(address, expected, next(expected));
    expected->addIncoming(llvm::Constant::getNullValue(element), before);
    expected->addIncoming(found, loop);
    builder.CreateCondBr(builder.CreateICmpEQ(asRegisters(found)[0], asRegisters(expected)[0]),
                         after, loop);
    builder.SetInsertPoint(after);
    return found;
  }

private:
  std::string opcode(llvm::StringRef name, const llvm::Twine &operation) const {
    return (name + "." + tile::stringifyOrder(order) + "." + scope + ".global." + operation).str();
  }

  std::string untyped() const { return "b" + std::to_string(8 * bytesOf(element)); }

  /// The bits, never as constants: an integer immediate cannot stand for a float.
  Values asRegisters(ValuesRef elements) {
    Values words = bytesOf(element) == sizeof(uint64_t)
                       ? Values{builder.CreateBitOrPointerCast(elements[0], builder.getInt64Ty())}
                       : packWords(builder, elements);
    for (Value *&word : words)
      word = builder.CreateFreeze(word);
    return words;
  }

  Values asElements(ValuesRef words) {
    if (bytesOf(element) == sizeof(uint64_t))
      return {builder.CreateBitOrPointerCast(words[0], element)};
    return unpackWords(builder, words, element);
  }

  Values emitRuns(mlir::Value mask, const Run &run, Instruction instruction) {
    Value *isOwner = emitter.isOwner(layout);
    Values old(layout.numRegisters());
    LinearMap firsts(splitBits(layout.registerMask & ~run.mask()));
    for (uint32_t number = 0; number < firsts.size(); ++number) {
      llvm::SmallVector<unsigned> registers;
      for (unsigned position = 0; position < run.length(); ++position)
        registers.push_back(layout.registerOf(firsts(number) | run.indexAt(position)));
      Value *isActive =
          mask ? builder.CreateAnd(isOwner, emitter.get(mask, registers[0])) : isOwner;
      Value *address = emitter.get(op->getOperand(0), registers[0]);
      Values results = emitter.emitIf(
          isActive, [&] { return instruction(address, registers); },
          [&] { return Values(run.length(), llvm::Constant::getNullValue(element)); });
      for (auto [reg, result] : llvm::zip_equal(registers, results))
        old[reg] = result;
    }
    return old;
  }

  Values tellCopies(ValuesRef old) {
    if (scratchOf(op, emitter.threads.team()).bytes) {
      SharedBlock block{emitter.sharedMemory(op),
                        LinearMap::identity(tile::indexBitsOf(op->getResult(0))), element};
      storeShared(emitter, block, layout, old);
      emitter.threads.barrier();
      return loadShared(emitter, block, layout);
    }
    uint32_t copies = layout.lanes.ignoredBits();
    return copies ? shuffleFrom(builder, old, builder.CreateAnd(emitter.threads.lane(), ~copies))
                  : Values(old);
  }

  Emitter &emitter;
  Builder &builder;
  mlir::Operation *op;
  Layout layout;
  llvm::Type *element;
  Order order;
  llvm::StringRef scope;
  bool needsOldValues = true;
};

/// The elements that one instruction updates. Only float additions come in vectors.
Run longestRun(Emitter &emitter, tile::AtomicUpdateOp op) {
  mlir::Type type = tile::elementTypeOf(op.getResult());
  const Gpu &gpu = emitter.options.gpu;
  if (op.getUpdate() != Update::Add || !(type.isF32() || type.isF16() || type.isBF16()))
    return {};
  Access access(op.getPointer(), op.getMask(), emitter.strideInfo());
  if (!access.provisos().empty())
    return {};
  Run run = access.vector(emitter.layout(op).registerMask & access.evenlyMaskedBits());
  while (!access.isAligned(run))
    run.bits.pop_back();
  if (!gpu.has(Feature::VectorAtomics))
    run.bits.truncate(std::min<size_t>(run.bits.size(), type.isF16() ? 1 : 0));
  return run;
}

/// Programs poll by adding zero. As updates, those would queue up before the one that they wait
/// for.
bool onlyReads(tile::AtomicUpdateOp op) {
  return tile::elementTypeOf(op.getResult()).isInteger() && tile::isAllZero(op.getValue()) &&
         llvm::is_contained({Update::Add, Update::Or, Update::Xor}, op.getUpdate()) &&
         llvm::is_contained({tile::Order::Relaxed, tile::Order::Acquire}, op.getOrder());
}

/// Fails unless the elements have at least this many bytes.
bool checkWidth(Emitter &emitter, mlir::Operation *op, unsigned leastBytes) {
  mlir::Value result = op->getResult(0);
  unsigned bytes = tile::elementBytesOf(result);
  if (bytes >= leastBytes)
    return true;
  emitter.fail(op, llvm::formatv("this atomic needs elements of {0} bits or more, found {1}",
                                 8 * leastBytes, 8 * bytes));
  emitter.define(result, emitter.registers(op->getOperand(2)));
  return false;
}

/// Whether the GPU has no instruction for this update, so that it takes a loop of swaps.
bool needsRetries(Update update, mlir::Type type, const Gpu &gpu) {
  if (update == Update::Add)
    return type.isBF16() && !gpu.has(Feature::BfloatAtomics);
  return isa<mlir::FloatType>(type) && (update == Update::Max || update == Update::Min);
}

Value *updatedFloat(Builder &builder, Update update, Value *old, Value *operand) {
  if (update == Update::Add)
    return builder.CreateFAdd(old, operand);
  return update == Update::Max ? builder.CreateMaxNum(old, operand)
                               : builder.CreateMinNum(old, operand);
}

Value *nanoseconds(Builder &builder) {
  return emitPtx(builder, "mov.u64 $0, %globaltimer;", builder.getInt64Ty(), {},
                 Effects::Ordered)[0];
}

} // namespace

void emit(Emitter &emitter, tile::AtomicUpdateOp op) {
  mlir::Type type = tile::elementTypeOf(op.getResult());
  bool computesFloats = op.getUpdate() != Update::Exchange && isa<mlir::FloatType>(type);
  if (!checkWidth(emitter, op, computesFloats ? 2 : 4))
    return;
  Values values = emitter.registers(op.getValue());
  // A store could put a NaN beside an element after the test for one. And the simulator's checks
  // would blame the kernel for touching the neighbour.
  bool mayPair = op.getUpdate() == Update::Add && tile::elementBytesOf(type) == 2 &&
                 !emitter.options.checked && emitter.aliases().isOnlyAddedTo(op.getPointer());
  Atomic atomic(emitter, op, op.getResult());
  atomic.emit(op.getMask(), longestRun(emitter, op),
              [&](Value *address, llvm::ArrayRef<unsigned> registers) -> Values {
                if (onlyReads(op))
                  return {atomic.load(address)};
                Values elements =
                    llvm::map_to_vector<8>(registers, [&](unsigned reg) { return values[reg]; });
                if (needsRetries(op.getUpdate(), type, emitter.options.gpu))
                  return {atomic.retry(address, [&](Value *old) {
                    return updatedFloat(emitter.builder, op.getUpdate(), old, elements[0]);
                  })};
                if (mayPair && elements.size() == 1)
                  return {atomic.addAsPair(type, address, elements[0])};
                return atomic.update(spell(op.getUpdate(), type, elements.size()), address,
                                     elements);
              });
}

void emitAtomicAdd(Builder &builder, mlir::Type type, Value *address, Value *addend) {
  emitPtx(builder, "red.relaxed.gpu.global." + spell(Update::Add, type, 1) + " [$0], $1;",
          {address, packWords(builder, addend).front()});
}

void emit(Emitter &emitter, tile::AtomicCasOp op) {
  if (!checkWidth(emitter, op, 2))
    return;
  Values expected = emitter.registers(op.getExpected());
  Values values = emitter.registers(op.getValue());
  Atomic atomic(emitter, op, op.getResult());
  atomic.emit({}, {}, [&](Value *address, llvm::ArrayRef<unsigned> registers) -> Values {
    return {atomic.compareAndSwap(address, expected[registers[0]], values[registers[0]])};
  });
}

void emit(Emitter &emitter, tile::AtomicLoadOp op) {
  Atomic atomic(emitter, op, op.getResult());
  atomic.emit(op.getMask(), {}, [&](Value *address, llvm::ArrayRef<unsigned>) -> Values {
    return {atomic.load(address)};
  });
}

void emit(Emitter &emitter, tile::AtomicPollOp op) {
  Builder &builder = emitter.builder;
  Values expected = emitter.registers(op.getExpected());
  Values timeouts = op.getTimeout() ? emitter.registers(op.getTimeout()) : Values();
  Value *start = op.getTimeout() ? nanoseconds(builder) : nullptr;
  Atomic atomic(emitter, op, op.getResult());
  atomic.emit(op.getMask(), {}, [&](Value *address, llvm::ArrayRef<unsigned> registers) -> Values {
    return {atomic.poll(address, [&](Value *found) {
      Value *matches = builder.CreateICmpEQ(found, expected[registers[0]]);
      if (!start)
        return matches;
      Value *waited = builder.CreateSub(nanoseconds(builder), start);
      return builder.CreateOr(matches, builder.CreateICmpUGE(waited, timeouts[registers[0]]));
    })};
  });
}

void emit(Emitter &emitter, tile::AtomicStoreOp op) {
  Values values = emitter.registers(op.getValue());
  Atomic atomic(emitter, op, op.getValue());
  atomic.emit(op.getMask(), {}, [&](Value *address, llvm::ArrayRef<unsigned> registers) -> Values {
    atomic.store(address, values[registers[0]]);
    return {values[registers[0]]};
  });
}

} // namespace tilewright::lowering
