// The names that are visible at one point of a module.

#pragma once

#include "Parser/Decoder.h"

namespace tilewright::sim {

class Scopes {
public:
  explicit Scopes(Builder &builder) : builder(builder), scopes(1) {}

  void open() { scopes.emplace_back(); }
  /// Binds the labels that the scope defined, and hands the others to the scope around it.
  void close();
  size_t depth() const { return scopes.size(); }

  void declare(std::string_view name, Operand meaning);
  void declareRegister(std::string_view name, Type type);
  /// `name<count>`. Each gets rows when it is first used.
  void declareRegisters(std::string_view name, Type type, uint64_t count);
  /// Puts a label before the next instruction.
  void defineLabel(std::string_view name, unsigned line);
  /// A label of this scope or of one around it, which may be defined later.
  Label useLabel(std::string_view name, unsigned line);
  std::optional<Operand> find(std::string_view name);

private:
  struct Range {
    Type type;
    uint64_t count;
  };
  struct LabelUse {
    std::string_view name;
    Label label;
    unsigned line;
  };
  struct Scope {
    std::unordered_map<std::string_view, Operand> names;
    std::unordered_map<std::string_view, Range> ranges;
    std::unordered_map<std::string_view, uint32_t> labels;
    std::vector<LabelUse> labelUses;
  };

  Operand newRegister(Type type);
  std::optional<Operand> findSpecial(std::string_view name);

  Builder &builder;
  std::vector<Scope> scopes;
};

} // namespace tilewright::sim
