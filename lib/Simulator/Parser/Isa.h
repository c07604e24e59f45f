// What a module's `.target` and `.version` allow (PTX ISA, each instruction's "Target ISA Notes").

#pragma once

#include <climits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tilewright::sim {

/// A module that states neither may use anything.
struct Isa {
  /// Each takes the directive's operand: "sm_90a" or "8.3".
  void setTarget(std::string_view name);
  void setVersion(std::string_view number);

  /// What an instruction needs that the module lacks, if anything.
  std::optional<std::string> lackFor(std::string_view name,
                                     std::span<const std::string_view> modifiers) const;

  /// Both are major * 10 + minor.
  unsigned capability = UINT_MAX;
  unsigned version = UINT_MAX;
  /// Whether the target has a suffix.
  bool isSpecific = true;
};

} // namespace tilewright::sim
