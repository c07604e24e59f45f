// The declarations of variables and parameters, and their addresses in each state space.

#pragma once

#include "Parser/OperandParser.h"

namespace tilewright::sim {

/// What follows a state space in the declaration of a variable.
struct Declaration {
  std::string_view name;
  Type type;
  uint64_t alignment = 0;
  /// 0 for `name[]`.
  uint64_t bytes = 0;
};

class VariableParser {
public:
  VariableParser(Lexer &lexer, Scopes &scopes, OperandParser &operands, Code &code)
      : lexer(lexer), scopes(scopes), operands(operands), code(code) {}

  Type parseType();
  Declaration parseDeclaration();
  Variable allocate(Space space, const Declaration &declaration);
  /// Reads up to the semicolon, allocates the variable and declares its name.
  void parseVariable(Space space);
  /// It follows the static variables, so this comes last.
  void placeDynamicShared();

private:
  std::vector<std::byte> parseInitializer(Type type);
  uint64_t parseInitialValue(Type type);

  Lexer &lexer;
  Scopes &scopes;
  OperandParser &operands;
  Code &code;
};

} // namespace tilewright::sim
