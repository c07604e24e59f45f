// One PTX statement to instructions.
//
// The parser resolves names; the function that `DecoderTable` holds for the opcode takes the
// modifiers and operands that it knows and emits closures. Whatever is left over is an error, so a
// modifier that the simulator does not model is never ignored by accident.

#pragma once

#include "Numbers.h"
#include "Parser/Code.h"
#include "Parser/Dataflow.h"
#include "Parser/Isa.h"

#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace tilewright::sim {

struct Operand {
  enum Kind : uint8_t {
    Register,
    Integer,
    Single, ///< `value` holds the bits of an f32.
    Double,
    Symbol, ///< A variable, plus `value` bytes.
    Callee,
    Target, ///< `value` is a label.
    Sink,
    Vector,  ///< `{a, b}`
    Pair,    ///< `a|b`
    List,    ///< `(a, b)`, or the labels of a `.branchtargets`.
    Address, ///< `[base + value]` or `[base, {coordinates}]`
  };

  Kind kind = Integer;
  uint64_t value = 0;
  Slot slot = kNoSlot;
  unsigned rows = 1;
  bool isPredicate = false;
  bool isReadOnly = false;
  bool isNegated = false;
  Variable variable;
  const Function *callee = nullptr;
  std::vector<Operand> elements;
};

struct Statement {
  std::string_view opcode;
  std::vector<Operand> operands;
  Slot guard = kNoSlot;
  bool isGuardNegated = false;
  InstructionInfo info;
};

/// A memory operand.
struct Address {
  Space space = Space::Generic;
  Slot base = kNoSlot;
  bool isWide = false;
  uint64_t offset = 0;
};

/// The code of a module while it is parsed.
struct Builder {
  Isa isa;
  Code code;
  std::vector<Flow> flows;
  /// By value and by number of rows.
  std::map<std::pair<uint64_t, unsigned>, Slot> constants;
  std::vector<Slot> scratch;

  Slot addRows(unsigned count) { return std::exchange(code.rows, code.rows + count); }
  Slot constant(uint64_t value, unsigned rows = 1);
};

class Decoder {
public:
  /// Appends the instructions of a statement of `function`.
  static void decode(Builder &builder, Function &function, const Statement &statement);

  /// The opcode without its modifiers.
  std::string_view name() const { return baseName; }
  bool take(std::string_view modifier);
  /// The position in `modifiers` of the one that is present.
  std::optional<unsigned> takeOneOf(std::initializer_list<std::string_view> choices);
  unsigned expectOneOf(std::initializer_list<std::string_view> choices);
  void ignore(std::initializer_list<std::string_view> choices);
  /// Takes a modifier that starts with `prefix` and a digit, and returns what follows the prefix.
  std::optional<std::string_view> takeNumbered(std::string_view prefix);
  /// The first type among the modifiers, which `takeType` would take.
  std::optional<Type> peekType() const;
  Type takeType();
  /// From `.v2`, `.v4` or `.v8`; otherwise 1.
  unsigned takeVectorLength();
  Space takeSpace();
  /// Cache and eviction hints, and the policy operand that `.L2::cache_hint` adds at the end.
  void ignoreCacheHints();

  size_t operandCount() const { return operandLimit; }
  const Operand &operand(size_t index);
  Slot source(const Operand &from, Type type);
  Slot source(size_t index, Type type) { return source(operand(index), type); }
  Slot dest(const Operand &to, Type type);
  Slot dest(size_t index, Type type) { return dest(operand(index), type); }
  /// The elements of a vector operand. For a count of 1 the braces are optional.
  std::span<const Operand> elements(size_t index, size_t count);
  std::vector<Slot> sources(size_t index, size_t count, Type type);
  std::vector<Slot> dests(size_t index, size_t count, Type type);
  /// `d` or `d|p`. A predicate that is absent goes to scratch rows.
  std::pair<Slot, Slot> destAndPredicate(size_t index, Type type);
  uint64_t immediate(size_t index);
  Address address(size_t index, Space space);

  Slot constant(uint64_t value, unsigned rows = 1) { return builder.constant(value, rows); }
  /// Rows for a value of any type, which live until the end of the statement.
  Slot scratch();
  void emit(Operation operation);
  template <class F>
  void emit(F body) {
    emit(Operation::of(std::move(body)));
  }
  void emitCopy(Slot to, Slot from, unsigned rows = 1);
  /// Extends a 32-bit result over the upper half of a 64-bit destination.
  void fillUpperRow(const Operand &to, Type type);
  /// Makes this a `FloatStatement`, of operand 0 from the next operands, which have these types.
  /// Call it before anything is emitted.
  FloatStatement &noteFloats(Type result, std::span<const Type> operands);
  /// Takes back the last operation, for a caller that wraps it.
  Operation retract();

  [[noreturn]] void fail(const std::string &reason) const;
  [[noreturn]] void unsupported() const;
  void require(bool condition) const {
    if (!condition)
      unsupported();
  }

  Builder &builder;
  Function &function;
  Flow flow;
  /// Of the instructions that are emitted from now on.
  InstructionInfo info;

private:
  Decoder(Builder &builder, Function &function, const Statement &statement);

  const Statement &statement;
  std::string_view baseName;
  std::vector<std::string_view> modifiers;
  size_t operandLimit;
  size_t operandsUsed = 0;
  size_t scratchUsed = 0;
};

/// The bits of a literal as a value of `type`, if it can be one.
std::optional<uint64_t> literalBits(const Operand &literal, Type type);

using DecoderTable = std::unordered_map<std::string_view, void (*)(Decoder &)>;

void addArithmetic(DecoderTable &table);
void addAsyncCopies(DecoderTable &table);
void addAtomics(DecoderTable &table);
void addBarriers(DecoderTable &table);
void addBitOperations(DecoderTable &table);
void addComparisons(DecoderTable &table);
void addControlFlow(DecoderTable &table);
void addConversions(DecoderTable &table);
void addLoadsAndStores(DecoderTable &table);
void addMarks(DecoderTable &table);
void addMemoryBarriers(DecoderTable &table);
void addMoves(DecoderTable &table);
void addTensorMaps(DecoderTable &table);
void addWarpCollectives(DecoderTable &table);
void addWarpMma(DecoderTable &table);
void addWarpgroupMma(DecoderTable &table);

/// What follows `fence.proxy.tensormap::generic.acquire`.
void decodeMapAcquire(Decoder &decoder);
/// What follows `cp.async.bulk`.
void decodeBulkCopy(Decoder &decoder);

/// The opcode of a statement that the parser makes up. That of a mark is its name in such brackets.
constexpr std::string_view kReadClock = "<clock>";

} // namespace tilewright::sim
