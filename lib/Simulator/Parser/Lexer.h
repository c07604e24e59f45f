// PTX text to tokens.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilewright::sim {

struct Token {
  enum Kind : uint8_t {
    End,
    /// A name, a directive, or an opcode with all its modifiers.
    Word,
    Number,
    /// With its quotes.
    String,
    Punctuation,
    /// One of the comments that Simulator.h lists, by its name. Its operands follow as tokens.
    Mark,
  };

  Kind kind = End;
  std::string_view text;
  unsigned line = 1;
};

[[noreturn]] void rejectPtx(unsigned line, const std::string &message);

class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { next(); }

  const Token &peek() const { return token; }
  Token next();
  /// Consumes the next token if it is this word or punctuation.
  bool take(std::string_view text);
  void expect(std::string_view text);
  std::string_view expectWord();
  uint64_t expectInteger();
  /// With its escapes undone.
  std::string expectString();
  /// Consumes what is left of a line, for the directives that end with one.
  void skipLine(unsigned number);

  [[noreturn]] void fail(const std::string &message) const { rejectPtx(token.line, message); }
  [[noreturn]] void failExpecting(const std::string &expected) const;

private:
  void skipBlanks();
  void advance(size_t length);
  Token scan();

  std::string_view rest;
  unsigned line = 1;
  Token token;
};

} // namespace tilewright::sim
