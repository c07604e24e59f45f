#include "Parser/Decoder.h"

#include "Instructions/Lanewise.h"
#include "Parser/Lexer.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

const DecoderTable &decoders() {
  static const DecoderTable table = [] {
    DecoderTable all;
    for (auto *add :
         {addArithmetic, addAsyncCopies, addAtomics, addBarriers, addBitOperations, addComparisons,
          addControlFlow, addConversions, addLoadsAndStores, addMarks, addMemoryBarriers, addMoves,
          addTensorMaps, addWarpCollectives, addWarpMma, addWarpgroupMma})
      add(all);
    return all;
  }();
  return table;
}

constexpr unsigned kWidestRows = 4;

} // namespace

Slot Builder::constant(uint64_t value, unsigned rows) {
  auto [entry, isNew] = constants.try_emplace({value, rows}, code.rows);
  if (isNew)
    for (unsigned row = 0; row < rows; ++row, value >>= 32)
      code.constants.emplace_back(addRows(1), static_cast<uint32_t>(value));
  return entry->second;
}

std::optional<uint64_t> literalBits(const Operand &literal, Type type) {
  if (literal.kind == Operand::Integer) {
    if (type.kind == Type::Predicate)
      return literal.value != 0 ? ~0U : 0U;
    return literal.value;
  }
  if (literal.kind != Operand::Single && literal.kind != Operand::Double)
    return std::nullopt;
  bool isSingle = literal.kind == Operand::Single;
  if (type.bits == (isSingle ? 32 : 64))
    return literal.value;
  double value = decodeFloat(isSingle ? Format::F32 : Format::F64, literal.value);
  if (type.bits == 64)
    return std::bit_cast<uint64_t>(value);
  if (type.bits == 32)
    return encodeFloat(Format::F32, value);
  return std::nullopt;
}

Decoder::Decoder(Builder &builder, Function &function, const Statement &statement)
    : builder(builder), function(function), info(statement.info), statement(statement),
      operandLimit(statement.operands.size()) {
  std::string_view rest = statement.opcode;
  baseName = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(baseName.size()); !rest.empty();) {
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers.back().size() + 1);
  }
}

void Decoder::decode(Builder &builder, Function &function, const Statement &statement) {
  constexpr size_t kMaxModifiers = 24;
  Decoder decoder(builder, function, statement);
  auto found = decoders().find(decoder.name());
  decoder.require(found != decoders().end() && decoder.modifiers.size() <= kMaxModifiers);
  if (std::optional<std::string> lack = builder.isa.lackFor(decoder.name(), decoder.modifiers))
    decoder.fail("needs " + *lack);
  decoder.flow.begin = builder.code.instructions.size();
  found->second(decoder);
  decoder.flow.end = builder.code.instructions.size();
  if (decoder.info.floats != kNoFloats)
    builder.code.floatStatements.back().end = decoder.flow.end;
  decoder.require(decoder.modifiers.empty());
  if (decoder.operandsUsed < decoder.operandLimit)
    decoder.fail("has too many operands");
  builder.flows.push_back(std::move(decoder.flow));
}

void Decoder::fail(const std::string &reason) const {
  rejectPtx(info.ptxLine, "'" + std::string(statement.opcode) + "' " + reason);
}

void Decoder::unsupported() const { fail("is not an instruction that the simulator knows"); }

bool Decoder::take(std::string_view modifier) {
  auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<unsigned> Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (auto at = modifiers.begin(); at != modifiers.end(); ++at) {
    const auto *found = std::find(choices.begin(), choices.end(), *at);
    if (found != choices.end()) {
      modifiers.erase(at);
      return found - choices.begin();
    }
  }
  return std::nullopt;
}

unsigned Decoder::expectOneOf(std::initializer_list<std::string_view> choices) {
  if (std::optional<unsigned> choice = takeOneOf(choices))
    return *choice;
  unsupported();
}

void Decoder::ignore(std::initializer_list<std::string_view> choices) {
  while (takeOneOf(choices)) {
  }
}

std::optional<std::string_view> Decoder::takeNumbered(std::string_view prefix) {
  for (std::string_view modifier : modifiers) {
    if (modifier.starts_with(prefix) && modifier.find_first_of("0123456789") == prefix.size()) {
      take(modifier);
      return modifier.substr(prefix.size());
    }
  }
  return std::nullopt;
}

std::optional<Type> Decoder::peekType() const {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = Type::named(modifier))
      return type;
  return std::nullopt;
}

Type Decoder::takeType() {
  for (std::string_view modifier : modifiers) {
    if (std::optional<Type> type = Type::named(modifier)) {
      take(modifier);
      return *type;
    }
  }
  unsupported();
}

unsigned Decoder::takeVectorLength() {
  std::optional<unsigned> choice = takeOneOf({"v2", "v4", "v8"});
  return choice ? 2U << *choice : 1;
}

Space Decoder::takeSpace() {
  std::optional<unsigned> choice =
      takeOneOf({"global", "shared", "shared::cta", "shared::cluster", "local", "const", "param",
                 "param::entry", "param::func"});
  Space parameter = function.isEntry ? Space::Constant : Space::Local;
  std::array spaces = {Space::Global,   Space::Shared, Space::Shared,   Space::Shared, Space::Local,
                       Space::Constant, parameter,     Space::Constant, Space::Local};
  return choice ? spaces[*choice] : Space::Generic;
}

void Decoder::ignoreCacheHints() {
  ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::evict_normal", "L1::evict_unchanged",
          "L1::evict_first", "L1::evict_last", "L1::no_allocate", "L2::evict_normal",
          "L2::evict_first", "L2::evict_last", "L2::64B", "L2::128B", "L2::256B"});
  if (take("L2::cache_hint") && operandLimit > 0)
    --operandLimit;
}

const Operand &Decoder::operand(size_t index) {
  if (index >= operandLimit)
    fail("has too few operands");
  operandsUsed = std::max(operandsUsed, index + 1);
  return statement.operands[index];
}

Slot Decoder::source(const Operand &from, Type type) {
  if (from.kind == Operand::Register) {
    if (from.rows < type.rows())
      fail("reads a register that is too narrow");
    flow.reads.push_back({from.slot, from.rows > 1});
    if (!from.isNegated)
      return from.slot;
    Slot negated = scratch();
    emitLanewise(*this, negated, {from.slot}, [](uint32_t a) { return ~a; });
    return negated;
  }
  if (from.kind == Operand::Symbol) {
    // Dynamic shared memory follows the static, whose size is known only at the end.
    if (from.variable.space == Space::Shared && from.variable.address == 0) {
      Slot slot = scratch();
      emit([slot, offset = from.value](Warp &warp, Mask) {
        warp.rows[slot].fill(warp.code.dynamicShared + offset);
        warp.rows[slot + 1].fill(0);
      });
      return slot;
    }
    uint64_t window = from.variable.space == Space::Global ? windowOf(Space::Constant) : 0;
    return constant(window + from.variable.address + from.value, type.rows());
  }
  std::optional<uint64_t> bits = literalBits(from, type);
  if (!bits)
    fail("expects a register or a number");
  return constant(*bits, type.rows());
}

Slot Decoder::dest(const Operand &to, Type type) {
  if (to.kind == Operand::Sink)
    return scratch();
  if (to.kind != Operand::Register || to.isNegated || to.isReadOnly)
    fail("expects a register for its result");
  if (to.rows < type.rows())
    fail("writes a register that is too narrow");
  flow.writes.push_back({to.slot, to.rows > 1});
  return to.slot;
}

std::span<const Operand> Decoder::elements(size_t index, size_t count) {
  const Operand &whole = operand(index);
  std::span<const Operand> parts =
      whole.kind == Operand::Vector ? std::span(whole.elements) : std::span(&whole, 1);
  if (parts.size() != count)
    fail("expects " + std::to_string(count) + " elements in operand " + std::to_string(index + 1) +
         ", found " + std::to_string(parts.size()));
  return parts;
}

std::vector<Slot> Decoder::sources(size_t index, size_t count, Type type) {
  std::vector<Slot> slots;
  for (const Operand &element : elements(index, count))
    slots.push_back(source(element, type));
  return slots;
}

std::vector<Slot> Decoder::dests(size_t index, size_t count, Type type) {
  std::vector<Slot> slots;
  for (const Operand &element : elements(index, count))
    slots.push_back(dest(element, type));
  return slots;
}

std::pair<Slot, Slot> Decoder::destAndPredicate(size_t index, Type type) {
  const Operand &to = operand(index);
  if (to.kind != Operand::Pair)
    return {dest(to, type), scratch()};
  return {dest(to.elements[0], type), dest(to.elements[1], kPredicate)};
}

uint64_t Decoder::immediate(size_t index) {
  if (operand(index).kind != Operand::Integer)
    fail("expects an integer as operand " + std::to_string(index + 1));
  return operand(index).value;
}

Address Decoder::address(size_t index, Space space) {
  const Operand &brackets = operand(index);
  if (brackets.kind != Operand::Address)
    fail("expects an address as operand " + std::to_string(index + 1));
  const Operand &base = brackets.elements[0];
  if (base.kind == Operand::Symbol)
    space = base.variable.space;
  bool isWide = windowOf(space) == 0 && (base.kind != Operand::Register || base.rows > 1);
  if (isWide && base.kind == Operand::Register)
    flow.address = base.slot;
  return {space, source(base, isWide ? kB64 : kB32), isWide, brackets.value};
}

Slot Decoder::scratch() {
  if (scratchUsed == builder.scratch.size())
    builder.scratch.push_back(builder.addRows(kWidestRows));
  return builder.scratch[scratchUsed++];
}

void Decoder::emit(Operation operation) {
  builder.code.instructions.push_back(
      {std::move(operation), statement.guard, statement.isGuardNegated ? kAllLanes : 0});
  builder.code.infos.push_back(info);
}

FloatStatement &Decoder::noteFloats(Type result, std::span<const Type> operands) {
  FloatStatement noted = {.result = {dest(0, result), result}, .begin = flow.begin};
  for (size_t i = 0; i < operands.size(); ++i)
    if (const Operand &from = operand(i + 1); from.kind == Operand::Register && !from.isNegated)
      noted.operands.push_back({source(from, operands[i]), operands[i]});
  info.floats = builder.code.floatStatements.size();
  return builder.code.floatStatements.emplace_back(std::move(noted));
}

Operation Decoder::retract() {
  Operation last = std::move(builder.code.instructions.back().operation);
  builder.code.instructions.pop_back();
  builder.code.infos.pop_back();
  return last;
}

void Decoder::emitCopy(Slot to, Slot from, unsigned rows) {
  for (unsigned row = 0; row < rows; ++row)
    emitLanewise(*this, to + row, {from + row}, [](uint32_t a) { return a; });
}

void Decoder::fillUpperRow(const Operand &to, Type type) {
  if (to.kind != Operand::Register || to.rows <= type.rows())
    return;
  if (type.isSigned())
    emitLanewise(*this, to.slot + 1, {to.slot}, [](int32_t low) { return low >> 31; });
  else
    emitCopy(to.slot + 1, constant(0));
}

} // namespace tilewright::sim
