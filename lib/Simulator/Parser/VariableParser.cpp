#include "Parser/VariableParser.h"

#include <algorithm>

namespace tilewright::sim {

namespace {

constexpr uint64_t kMaxImageBytes = 64 << 20;
constexpr uint64_t kMaxFrameBytes = 512 << 10;
constexpr uint64_t kMaxStaticSharedBytes = 256 << 10;
constexpr uint64_t kMaxAlignment = 4096;
constexpr uint64_t kDynamicSharedAlignment = 1024;

uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

} // namespace

Type VariableParser::parseType() {
  std::string_view text = lexer.peek().text;
  std::optional<Type> type = text.starts_with('.') ? Type::named(text.substr(1)) : std::nullopt;
  if (!type)
    lexer.failExpecting("a type");
  lexer.next();
  return *type;
}

Declaration VariableParser::parseDeclaration() {
  Declaration result;
  if (lexer.take(".align"))
    result.alignment = lexer.expectInteger();
  result.type = parseType();
  if (lexer.take(".ptr")) {
    while (lexer.peek().text.starts_with('.'))
      if (lexer.next().text == ".align")
        lexer.expectInteger();
  }
  result.name = lexer.expectWord();
  result.bytes = result.type.bytes();
  result.alignment = std::max(result.alignment, result.bytes);
  if (result.bytes == 0 || !std::has_single_bit(result.alignment) ||
      result.alignment > kMaxAlignment)
    lexer.fail("a variable has a bad type or alignment");
  while (lexer.take("[")) {
    uint64_t count = lexer.peek().text == "]" ? 0 : lexer.expectInteger();
    if (count > kMaxImageBytes || count * result.bytes > kMaxImageBytes)
      lexer.fail("a variable is too large");
    result.bytes *= count;
    lexer.expect("]");
  }
  return result;
}

Variable VariableParser::allocate(Space space, const Declaration &declaration) {
  auto place = [&](uint64_t used, uint64_t limit) {
    uint64_t address = alignUp(used, declaration.alignment);
    if (address + declaration.bytes > limit)
      lexer.fail("the variables of one state space exceed " + std::to_string(limit) + " bytes");
    return static_cast<uint32_t>(address);
  };
  Variable variable = {space, 0, static_cast<uint32_t>(declaration.bytes)};
  if (space == Space::Local) {
    variable.address = place(code.frameBytes, kMaxFrameBytes);
    code.frameBytes = variable.address + variable.bytes;
  } else if (space != Space::Shared) {
    variable.address = place(code.image.size(), kMaxImageBytes);
    code.image.resize(variable.address + variable.bytes);
  } else if (variable.bytes != 0) {
    variable.address = place(kSharedBase + code.staticSharedBytes, kMaxStaticSharedBytes);
    code.staticSharedBytes = variable.address + variable.bytes - kSharedBase;
  }
  return variable;
}

void VariableParser::parseVariable(Space space) {
  Declaration declaration = parseDeclaration();
  std::vector<std::byte> contents;
  if ((space == Space::Global || space == Space::Constant) && lexer.take("="))
    contents = parseInitializer(declaration.type);
  if (declaration.bytes == 0)
    declaration.bytes = contents.size();
  if (contents.size() > declaration.bytes)
    lexer.fail("an initializer is longer than its variable");
  lexer.expect(";");
  Variable variable = allocate(space, declaration);
  if (!contents.empty())
    std::copy(contents.begin(), contents.end(), code.image.begin() + variable.address);
  scopes.declare(declaration.name, {.kind = Operand::Symbol, .variable = variable});
}

std::vector<std::byte> VariableParser::parseInitializer(Type type) {
  std::vector<std::byte> contents;
  size_t depth = 0;
  do {
    while (lexer.take("{"))
      ++depth;
    std::array<uint64_t, 2> bits = {parseInitialValue(type), 0};
    auto bytes = std::as_bytes(std::span(bits)).first(type.bytes());
    contents.insert(contents.end(), bytes.begin(), bytes.end());
    while (depth > 0 && lexer.take("}"))
      --depth;
  } while (depth > 0 && lexer.take(","));
  if (depth > 0)
    lexer.failExpecting("'}'");
  return contents;
}

uint64_t VariableParser::parseInitialValue(Type type) {
  bool isGeneric = lexer.take("generic");
  if (isGeneric)
    lexer.expect("(");
  Operand value = operands.parseScalar();
  if (isGeneric) {
    lexer.expect(")");
    value.value += parseOffset(lexer);
  }
  if (value.kind == Operand::Symbol) {
    Space space = value.variable.space;
    uint64_t window = space == Space::Global ? windowOf(Space::Constant)
                                             : windowOf(isGeneric ? space : Space::Generic);
    return window + value.variable.address + value.value;
  }
  std::optional<uint64_t> bits = literalBits(value, type);
  if (!bits)
    lexer.fail("an initializer must hold numbers or addresses");
  return *bits;
}

void VariableParser::placeDynamicShared() {
  code.dynamicShared = kSharedBase + alignUp(code.staticSharedBytes, kDynamicSharedAlignment);
}

} // namespace tilewright::sim
