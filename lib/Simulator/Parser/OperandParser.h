// The operands of instructions and initializers, with their names resolved.

#pragma once

#include "Parser/Lexer.h"
#include "Parser/Scopes.h"

#include <functional>

namespace tilewright::sim {

/// Any number of `+ n` and `- n`.
uint64_t parseOffset(Lexer &lexer);

class OperandParser {
public:
  /// A clock changes as a warp runs, so naming one takes an instruction that reads it. This emits
  /// that and gives its register, or gives nothing if the name is no clock's.
  using ClockReader = std::function<std::optional<Operand>(std::string_view name, unsigned line)>;

  OperandParser(Lexer &lexer, Scopes &scopes, ClockReader readClock)
      : lexer(lexer), scopes(scopes), readClock(std::move(readClock)) {}

  /// One or more, with commas between them, inside `depth` brackets.
  std::vector<Operand> parseOperands(unsigned depth = 0);
  /// A number, a name or `_`.
  Operand parseScalar();
  /// A label, which may be defined later.
  Operand parseTarget();

private:
  Operand parseOperand(unsigned depth);

  Lexer &lexer;
  Scopes &scopes;
  ClockReader readClock;
};

} // namespace tilewright::sim
