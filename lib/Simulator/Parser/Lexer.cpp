#include "Parser/Lexer.h"

#include "tilewright/Simulator/Fault.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace tilewright::sim {

namespace {

constexpr std::string_view kMarkPrefix = "// tilewright.";

/// The name of the mark that the text starts with, or nothing.
std::string_view findMark(std::string_view text) {
  if (!text.starts_with(kMarkPrefix))
    return {};
  text.remove_prefix(kMarkPrefix.size());
  for (std::string_view name : {"program ", "value ", "host ", "rebase ", "reaches "})
    if (text.starts_with(name))
      return text.substr(0, name.size() - 1);
  return {};
}

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || isDigit(c) || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

size_t wordLength(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    if (isWordCharacter(text[length]))
      ++length;
    else if (text.substr(length, 2) == "::")
      length += 2;
    else
      break;
  }
  return length;
}

size_t numberLength(std::string_view text) {
  size_t length = wordLength(text);
  bool isDecimal = text.size() < 2 || isDigit(text[1]) || text[1] == '.' || text[1] == 'e';
  bool endsInExponent = isDecimal && (text[length - 1] == 'e' || text[length - 1] == 'E');
  if (endsInExponent && length < text.size() && (text[length] == '-' || text[length] == '+'))
    length += 1 + wordLength(text.substr(length + 1));
  return length;
}

/// Messages must be valid text whatever the input is.
std::string printable(std::string_view text) {
  std::string result(text.substr(0, 200));
  std::replace_if(result.begin(), result.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

} // namespace

void rejectPtx(unsigned line, const std::string &message) {
  throw InvalidPtx("PTX line " + std::to_string(line) + ": " + printable(message));
}

void Lexer::advance(size_t length) {
  std::string_view skipped = rest.substr(0, length);
  line += std::count(skipped.begin(), skipped.end(), '\n');
  rest.remove_prefix(skipped.size());
}

void Lexer::skipBlanks() {
  while (true) {
    advance(rest.find_first_not_of(" \t\r\n"));
    if (rest.starts_with("//") && findMark(rest).empty()) {
      advance(rest.find('\n'));
    } else if (rest.starts_with("/*")) {
      size_t end = rest.find("*/", 2);
      if (end == std::string_view::npos)
        rejectPtx(line, "a comment is not closed");
      advance(end + 2);
    } else {
      return;
    }
  }
}

Token Lexer::scan() {
  skipBlanks();
  if (rest.empty())
    return {Token::End, "", line};
  if (std::string_view name = findMark(rest); !name.empty()) {
    advance(kMarkPrefix.size() + name.size());
    return {Token::Mark, name, line};
  }

  Token::Kind kind = Token::Punctuation;
  size_t length = 1;
  if (isDigit(rest[0])) {
    kind = Token::Number;
    length = numberLength(rest);
  } else if (isWordCharacter(rest[0])) {
    kind = Token::Word;
    // Directives may touch, as in `.reg.b32`.
    length = wordLength(rest);
    if (rest[0] == '.')
      length = std::min(length, rest.substr(0, length).find('.', 1));
  } else if (rest[0] == '"') {
    kind = Token::String;
    while (length < rest.size() && rest[length] != '"')
      length += rest[length] == '\\' ? 2 : 1;
    if (length++ >= rest.size())
      rejectPtx(line, "a string is not closed");
  }
  Token result = {kind, rest.substr(0, length), line};
  advance(length);
  return result;
}

Token Lexer::next() { return std::exchange(token, scan()); }

bool Lexer::take(std::string_view text) {
  if (token.text != text)
    return false;
  next();
  return true;
}

void Lexer::failExpecting(const std::string &expected) const {
  fail("expected " + expected + ", found " +
       (token.kind == Token::End ? "the end" : "'" + std::string(token.text) + "'"));
}

void Lexer::expect(std::string_view text) {
  if (!take(text))
    failExpecting("'" + std::string(text) + "'");
}

std::string_view Lexer::expectWord() {
  if (token.kind != Token::Word)
    failExpecting("a name");
  return next().text;
}

uint64_t Lexer::expectInteger() {
  std::string_view digits = token.text;
  if (digits.ends_with('U'))
    digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X"))
    base = 16;
  else if (digits.starts_with("0b") || digits.starts_with("0B"))
    base = 2;
  if (base == 16 || base == 2)
    digits.remove_prefix(2);

  uint64_t value = 0;
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (token.kind != Token::Number || error != std::errc() || end != digits.end())
    failExpecting("an integer");
  next();
  return value;
}

std::string Lexer::expectString() {
  if (token.kind != Token::String)
    failExpecting("a string");
  std::string_view text = next().text;
  text = text.substr(1, text.size() - 2);
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\') {
      result += text[at];
    } else if (isDigit(text[++at])) {
      std::string_view digits = text.substr(at, 3);
      unsigned code = 0;
      const char *end = std::from_chars(digits.begin(), digits.end(), code, 8).ptr;
      at += std::max<size_t>(end - digits.begin(), 1) - 1;
      result += static_cast<char>(code);
    } else {
      constexpr std::string_view kLetters = "bfnrt";
      size_t letter = kLetters.find(text[at]);
      result += letter == std::string_view::npos ? text[at] : "\b\f\n\r\t"[letter];
    }
  }
  return result;
}

void Lexer::skipLine(unsigned number) {
  while (token.kind != Token::End && token.line == number)
    next();
}

} // namespace tilewright::sim
