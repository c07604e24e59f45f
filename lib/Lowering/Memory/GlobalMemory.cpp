// Loads and stores. A thread moves whole vectors, each under one predicate. Only a *ragged* vector,
// such as one in which the mask ends, goes element by element.

#include "Formulas.h"
#include "Operations.h"
#include "Vectors.h"

namespace tilewright::lowering {
namespace {

std::string hintText(tile::Cache cache, tile::Eviction eviction, const Gpu &gpu) {
  if (cache != tile::Cache::Default)
    return "." + stringifyCache(cache).str();
  return eviction == tile::Eviction::Normal || !gpu.has(Feature::EvictionPolicies)
             ? ""
             : ".L1::evict_" + stringifyEviction(eviction).str();
}

/// The instruction's type for `words`, and the operand text for them from number `first` on.
std::pair<std::string, std::string> describe(ValuesRef words, unsigned first) {
  std::string type = ".b" + std::to_string(8 * bytesOf(words.front()->getType()));
  if (words.size() == 1)
    return {type, "$" + std::to_string(first)};
  return {".v" + std::to_string(words.size()) + type, operandList(first, words.size())};
}

Values loadWords(Builder &builder, const std::string &opcode, Address address, llvm::Value *enabled,
                 ValuesRef others) {
  if (isFalse(enabled))
    return Values(others);
  auto [type, targets] = describe(others, 0);
  unsigned next = others.size();
  if (llvm::Type *narrow = others.front()->getType(); bytesOf(narrow) < kWordBytes) {
    // A whole register, or the assembler keeps its other half and makes the load wait for that.
    std::string text = opcode + ".u" + type.substr(2) + " $0, " + address.text(1) + ";";
    llvm::Value *word = builder.CreateZExt(others.front(), builder.getInt32Ty());
    Values loaded = isTrue(enabled)
                        ? emitPtx(builder, text, word->getType(), address.base, Effects::Memory)
                        : emitPtxInPlace(builder, "@$2 " + text, word, {address.base, enabled},
                                         Effects::Memory);
    return {builder.CreateTrunc(loaded.front(), narrow)};
  }
  std::string text = opcode + type + " " + targets + ", " + address.text(next) + ";";
  if (!isTrue(enabled))
    return emitPtxInPlace(builder, "@$" + llvm::Twine(next + 1) + " " + text, others,
                          {address.base, enabled}, Effects::Memory);
  llvm::SmallVector<llvm::Type *> types(others.size(), others.front()->getType());
  return emitPtx(builder, text, types, address.base, Effects::Memory);
}

void storeWords(Builder &builder, const std::string &opcode, Address address, llvm::Value *enabled,
                Values words) {
  if (isFalse(enabled))
    return;
  auto [type, sources] = describe(words, 0);
  unsigned next = words.size();
  std::string text = opcode + type + " " + address.text(next) + ", " + sources + ";";
  words.push_back(address.base);
  if (!isTrue(enabled)) {
    words.push_back(enabled);
    text = "@$" + std::to_string(next + 1) + " " + text;
  }
  emitPtx(builder, text, words);
}

/// One thread's share of a load or store.
class Transfer {
public:
  /// Moves a vector or an element if it is enabled. A store takes its value in `words` and returns
  /// nothing. A load takes what it gives if it is not enabled.
  using Move = llvm::function_ref<Values(Address address, llvm::Value *enabled, ValuesRef words)>;

  Transfer(Emitter &emitter, mlir::Value pointer, mlir::Value mask, mlir::Value data, Move move)
      : emitter(emitter), builder(emitter.builder), pointer(pointer), mask(mask), data(data),
        element(lowerType(builder, tile::elementTypeOf(data))), move(move),
        vectors(emitter, pointer, mask), layout(vectors.layout()), run(vectors.run()) {}

  /// Returns the registers that were loaded.
  Values emit(mlir::Operation *op) {
    if (tile::isBlock(pointer))
      remark(op, "vectors") << (isa<tile::StoreOp>(op) ? "stored " : "loaded ")
                            << vectors.describe();
    llvm::SmallVector<uint32_t> starts = vectors.starts();
    llvm::SmallVector<Values> moved;
    auto load = dyn_cast<tile::LoadOp>(op);
    uint32_t repeating =
        load && !load.getIsVolatile()
            ? vectors.repeatingBits() & emitter.strideInfo().of(data).constantBits()
            : 0;
    auto moveVectors = [&] {
      // Registers that would load the same thing share it, and with it all that is made from it.
      llvm::DenseMap<uint32_t, Values> distinct;
      for (uint32_t start : starts) {
        auto [entry, isNew] = distinct.try_emplace(start & ~repeating);
        if (isNew)
          entry->second = moveVector(start);
        moved.push_back(entry->second);
      }
      return Values();
    };
    if (Run chain = vectors.misalignedRequests();
        isa<tile::StoreOp>(op) && run.length() == 1 && !chain.bits.empty()) {
      remark(op, "realigned-store") << "the lanes regroup so that each warp's stores are aligned";
      return emitter.emitIf(
          vectors.allUnmasked(), [&] { return storeRealigned(starts, chain); }, moveVectors,
          Emitter::Odds::Likely);
    }
    moveVectors();
    // All whole vectors are under way before the first of these waits for its elements.
    for (size_t first = 0; run.length() > 1 && vectors.mayBeRagged() && first < starts.size();
         first += kVectorsPerLoop) {
      size_t count = std::min(kVectorsPerLoop, starts.size() - first);
      moveRagged(llvm::ArrayRef(starts).slice(first, count),
                 llvm::MutableArrayRef(moved).slice(first, count));
    }

    Values registers(layout.numRegisters());
    for (auto [start, words] : llvm::zip(starts, moved))
      for (auto [position, value] : llvm::enumerate(unpackWords(builder, words, element)))
        registers[layout.registerOf(start | run.indexAt(position))] = value;
    return registers;
  }

private:
  /// The loop over ragged vectors keeps a word with a bit for each of them.
  static constexpr size_t kVectorsPerLoop = 32;

  Values moveVector(uint32_t start) {
    return run.length() == 1
               ? move(vectors.exactAddressOf(start), vectors.maskOf(start), wordsAt(start))
               : move(vectors.addressOf(start), vectors.movesWhole(start), wordsAt(start));
  }

  /// The L2 cache is slow to take a part of a sector. So the lanes that lie past an aligned
  /// boundary lag one element behind in each chain, and all the chain's requests but the first are
  /// aligned.
  Values storeRealigned(llvm::ArrayRef<uint32_t> starts, const Run &chain) {
    auto requestBytes = static_cast<int32_t>(vectors.elementBytes() * kWarpSize);
    llvm::Value *inRequest =
        builder.CreateShl(emitter.threads.lane(), bitsOf(vectors.elementBytes()));
    for (uint32_t first : starts) {
      if (first & chain.mask())
        continue;
      Address origin = vectors.addressOf(first);
      llvm::Value *lags = builder.CreateICmpULT(
          builder.CreateAnd(origin.lowBits(builder), requestBytes - 1), inRequest);
      llvm::Value *lag = builder.CreateZExt(lags, builder.getInt32Ty());
      llvm::Value *base = nullptr;
      auto length = static_cast<int32_t>(chain.length());
      for (int32_t own = 0; own < length; ++own) {
        int32_t late = (own + length - 1) % length;
        if (own < 2)
          base = emitPtx(builder, "mad.wide.s32 $0, $1, $2, $3;", origin.base->getType(),
                         {lag, builder.getInt32((late - own) * requestBytes), origin.base},
                         Effects::None)[0];
        Values words = wordsAt(first | chain.indexAt(own));
        for (auto [word, lateWord] : llvm::zip_equal(words, wordsAt(first | chain.indexAt(late))))
          word = builder.CreateSelect(lags, lateWord, word);
        move({base, origin.offset + own * requestBytes}, builder.getTrue(), words);
      }
    }
    return {};
  }

  Values wordsAt(uint32_t start) {
    Values elements;
    for (unsigned position = 0; position < run.length(); ++position)
      elements.push_back(emitter.get(data, layout.registerOf(start | run.indexAt(position))));
    return packWords(builder, elements);
  }

  /// A loop over those of the vectors that are ragged in this thread. Usually there is one at most,
  /// so the threads at both ends of a row finish together, and the code is that of one vector.
  void moveRagged(llvm::ArrayRef<uint32_t> starts, llvm::MutableArrayRef<Values> moved) {
    Values areRagged =
        llvm::map_to_vector<8>(starts, [&](uint32_t start) { return vectors.isRagged(start); });
    if (llvm::all_of(areRagged, isFalse))
      return;
    llvm::Value *ragged = builder.getInt32(0);
    for (auto [number, isRagged] : llvm::enumerate(areRagged))
      ragged = builder.CreateOr(
          builder.CreateSelect(isRagged, builder.getInt32(1U << number), builder.getInt32(0)),
          ragged);
    Values carried;
    for (const Values &words : moved)
      carried.append(words);
    carried = emitter.emitForEachBit(ragged, carried, [&](llvm::Value *number, ValuesRef before) {
      Values loaded = moveElements(starts, number, areRagged);
      Values after(before);
      for (auto [place, word] : llvm::enumerate(after))
        if (size_t vector = place / loaded.size(); !isFalse(areRagged[vector]))
          word =
              builder.CreateSelect(isNumber(number, vector), loaded[place % loaded.size()], word);
      return after;
    });
    for (auto [number, words] : llvm::enumerate(moved))
      if (!isFalse(areRagged[number]))
        words = Values(ValuesRef(carried).slice(number * words.size(), words.size()));
  }

  llvm::Value *isNumber(llvm::Value *number, unsigned wanted) {
    return builder.CreateICmpEQ(number, builder.getInt32(wanted));
  }

  /// What `valuesAt` gives for the ragged start whose number is known only at run time.
  Values pick(llvm::ArrayRef<uint32_t> starts, llvm::Value *number, ValuesRef areRagged,
              llvm::function_ref<Values(uint32_t)> valuesAt) {
    unsigned first = llvm::find_if_not(areRagged, isFalse) - areRagged.begin();
    Values picked = valuesAt(starts[first]);
    for (unsigned other = first + 1; other < starts.size(); ++other)
      for (auto [old, value] : llvm::zip(picked, valuesAt(starts[other])))
        if (value != old && !isFalse(areRagged[other]))
          old = builder.CreateSelect(isNumber(number, other), value, old);
    return picked;
  }

  /// Moves vector number `number` element by element.
  Values moveElements(llvm::ArrayRef<uint32_t> starts, llvm::Value *number, ValuesRef areRagged) {
    LinearMap threads = layout.threads();
    LinearMap numbers(splitBits(starts.front() ^ starts.back()));
    llvm::Value *variable =
        builder.CreateOr(emitter.threads.thread(), builder.CreateShl(number, threads.bits()));
    auto elementOf = [&](mlir::Value block, unsigned position) {
      uint32_t within = run.indexAt(position);
      if (mlir::Value formula = formulaOf(block))
        return emitter.formulas().at(formula,
                                     {variable, threads.concat(numbers), starts.front() | within});
      return pick(starts, number, areRagged, [&](uint32_t start) {
        return Values{emitter.get(block, layout.registerOf(start | within))};
      })[0];
    };

    Values given = unpackWords(
        builder, pick(starts, number, areRagged, [&](uint32_t start) { return wordsAt(start); }),
        element);
    Values loaded;
    for (auto [position, value] : llvm::enumerate(given)) {
      Address address = vectors.runsAreCertain()
                            ? Address{elementOf(pointer, 0),
                                      static_cast<int32_t>(position * vectors.elementBytes())}
                            : Address{elementOf(pointer, position)};
      loaded.append(unpackWords(
          builder, move(address, elementOf(mask, position), packWords(builder, value)), element));
    }
    return loaded.empty() ? loaded : packWords(builder, loaded);
  }

  Emitter &emitter;
  Builder &builder;
  mlir::Value pointer;
  mlir::Value mask;
  /// A store's value, or a load's `other`.
  mlir::Value data;
  llvm::Type *element;
  Move move;
  Vectors vectors;
  const Layout &layout;
  const Run &run;
};

/// Whether it is a dot's scale, which only the next iteration applies.
bool isLateScale(mlir::Value value) {
  return llvm::any_of(value.getUsers(), [&](mlir::Operation *user) {
    if (auto mma = dyn_cast<tile::MmaOp>(user))
      return mma.getAsync() && llvm::is_contained(mma.getFactors(), value);
    return isa<tile::ReshapeOp, tile::ConvertOp, tile::BroadcastOp, tile::SplatOp>(user) &&
           isLateScale(user->getResult(0));
  });
}

} // namespace

llvm::Value *loadIf(Builder &builder, const std::string &opcode, llvm::Value *address,
                    llvm::Value *enabled, llvm::Value *other) {
  return unpackWords(builder,
                     loadWords(builder, opcode, {address}, enabled, packWords(builder, other)),
                     other->getType())[0];
}

void emit(Emitter &emitter, tile::LoadOp op) {
  Builder &builder = emitter.builder;
  std::string hint = hintText(op.getCache(), op.getEviction(), emitter.options.gpu);
  std::string opcode = "ld.global" + hint;
  if (op.getIsVolatile())
    opcode = "ld.volatile.global";
  // The assembler would sink a non-coherent load to its use, even past barriers.
  else if (op.getCache() == tile::Cache::Default && emitter.isReadOnly(op.getPointer()) &&
           !op->hasAttr(tile::kHoisted))
    opcode = "ld.global.nc" + hint;

  // The assembler moves what all lanes load alike to a uniform register, and waits for it there and
  // then. It cannot tell that this condition holds in every lane.
  llvm::Value *inAnyLane = builder.getTrue();
  if ((!tile::isBlock(op) || tile::elementsOf(op) == 1) && isLateScale(op))
    inAnyLane = builder.CreateIsNotNull(
        builder.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_lanemask_eq, {}));
  auto load = [&](Address address, llvm::Value *enabled, ValuesRef others) {
    enabled = both(builder, inAnyLane, enabled);
    return loadWords(builder, opcode, address, enabled, others);
  };
  emitter.define(op,
                 Transfer(emitter, op.getPointer(), op.getMask(), op.getOther(), load).emit(op));
}

void emit(Emitter &emitter, tile::LoadCachedOp op) {
  Builder &builder = emitter.builder;
  auto load = [&](Address address, llvm::Value *enabled, ValuesRef others) {
    address.base =
        builder.CreatePtrAdd(builder.CreateAddrSpaceCast(address.base, builder.getPtrTy()),
                             emitter.get(op.getDistance()));
    return loadWords(builder, "ld", address, enabled, others);
  };
  emitter.define(op,
                 Transfer(emitter, op.getPointer(), op.getMask(), op.getOther(), load).emit(op));
}

void emit(Emitter &emitter, tile::StoreOp op) {
  Builder &builder = emitter.builder;
  std::string opcode = "st.global" + hintText(op.getCache(), op.getEviction(), emitter.options.gpu);
  llvm::Value *isOwner = emitter.isOwner(emitter.layout(op.getPointer()));
  auto store = [&](Address address, llvm::Value *enabled, ValuesRef words) {
    storeWords(builder, opcode, address, both(builder, isOwner, enabled), Values(words));
    return Values();
  };
  Transfer(emitter, op.getPointer(), op.getMask(), op.getValue(), store).emit(op);
}

void emit(Emitter &emitter, tile::PrefetchOp op) {
  Access access(op.getPointer(), op.getMask(), emitter.strideInfo());
  Run line = access.run();
  line.bits.truncate(std::min<size_t>(
      line.bits.size(),
      bitsOf(emitter.tuning().prefetches.bytesPerRequest / access.elementBytes())));
  Layout layout = Layout::coalesced(access.order(), line.length(), emitter.threads.team());
  LinearMap lines(splitBits(layout.registerMask & ~line.mask()));
  for (uint32_t number = 0; number < lines.size(); ++number) {
    Position position{emitter.threads.thread(), layout.threads(), lines(number)};
    llvm::Value *enabled = emitter.builder.CreateAnd(emitter.formulas().at(op.getMask(), position),
                                                     emitter.isOwner(layout));
    emitPtx(emitter.builder, "@$1 prefetch.global.L2 [$0];", {},
            {emitter.formulas().at(op.getPointer(), position), enabled}, Effects::Ordered);
  }
  // Nothing waits for a prefetch, so the assembler would put it off until the loads have arrived.
  // Unlike `pinOrder`, a warp's barrier lets it still move loads and arithmetic.
  auto later = llvm::make_range(std::next(op->getIterator()), op->getBlock()->end());
  if (llvm::none_of(later, llvm::IsaPred<tile::PrefetchOp>))
    emitter.threads.warpBarrier();
}

} // namespace tilewright::lowering
