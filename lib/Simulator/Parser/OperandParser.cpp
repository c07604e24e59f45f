#include "Parser/OperandParser.h"

#include <charconv>

namespace tilewright::sim {

namespace {

constexpr size_t kMaxVectorLength = 256;

Operand parseNumber(Lexer &lexer) {
  bool isNegative = lexer.take("-");
  std::string_view text = lexer.peek().text;
  bool isSingle = text.starts_with("0f") || text.starts_with("0F");
  bool isBits = isSingle || text.starts_with("0d") || text.starts_with("0D");
  bool isHex = text.starts_with("0x") || text.starts_with("0X");
  if (!isBits && (isHex || text.find_first_of(".eE") == std::string_view::npos)) {
    uint64_t value = lexer.expectInteger();
    return {.value = isNegative ? -value : value};
  }
  uint64_t bits = 0;
  double decimal = 0;
  auto [end, error] = isBits ? std::from_chars(text.begin() + 2, text.end(), bits, 16)
                             : std::from_chars(text.begin(), text.end(), decimal);
  if (error != std::errc() || end != text.end())
    lexer.failExpecting("a number");
  lexer.next();
  if (!isBits)
    bits = std::bit_cast<uint64_t>(decimal);
  if (isNegative)
    bits ^= uint64_t{1} << (isSingle ? 31 : 63);
  return {.kind = isSingle ? Operand::Single : Operand::Double, .value = bits};
}

} // namespace

uint64_t parseOffset(Lexer &lexer) {
  uint64_t offset = 0;
  while (lexer.take("+") || lexer.peek().text == "-")
    offset += lexer.take("-") ? -lexer.expectInteger() : lexer.expectInteger();
  return offset;
}

Operand OperandParser::parseTarget() {
  unsigned line = lexer.peek().line;
  return {.kind = Operand::Target, .value = scopes.useLabel(lexer.expectWord(), line)};
}

std::vector<Operand> OperandParser::parseOperands(unsigned depth) {
  std::vector<Operand> operands;
  do
    operands.push_back(parseOperand(depth));
  while (operands.size() < kMaxVectorLength && lexer.take(","));
  return operands;
}

Operand OperandParser::parseOperand(unsigned depth) {
  if (depth > 2)
    lexer.fail("an operand is nested too deeply");
  Operand result;
  if (lexer.take("{")) {
    result = {.kind = Operand::Vector, .elements = parseOperands(depth + 1)};
    lexer.expect("}");
  } else if (lexer.take("(")) {
    result.kind = Operand::List;
    if (lexer.peek().text != ")")
      result.elements = parseOperands(depth + 1);
    lexer.expect(")");
  } else if (lexer.take("[")) {
    result = {.kind = Operand::Address, .elements = {parseScalar()}};
    result.value = parseOffset(lexer);
    if (lexer.take(","))
      result.elements.push_back(parseOperand(depth + 1));
    lexer.expect("]");
  } else {
    result = parseScalar();
    if (lexer.take("|"))
      result = {.kind = Operand::Pair, .elements = {result, parseScalar()}};
  }
  return result;
}

Operand OperandParser::parseScalar() {
  if (lexer.take("_"))
    return {.kind = Operand::Sink};
  if (lexer.peek().kind == Token::Number || lexer.peek().text == "-")
    return parseNumber(lexer);
  bool isNegated = lexer.take("!");
  unsigned line = lexer.peek().line;
  std::string_view name = lexer.expectWord();
  std::optional<Operand> found = scopes.find(name);
  if (!found)
    found = readClock(name, line);
  if (!found)
    rejectPtx(line, "'" + std::string(name) + "' is not declared");
  found->isNegated = isNegated;
  if (found->kind == Operand::Symbol)
    found->value = parseOffset(lexer);
  return *found;
}

} // namespace tilewright::sim
