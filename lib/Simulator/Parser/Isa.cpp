#include "Parser/Isa.h"

#include <algorithm>
#include <ranges>

namespace tilewright::sim {
namespace {

struct Rule {
  /// The rule is for an instruction with one of these names, or any if there are none,
  std::string_view names;
  /// and with one modifier from each of these groups.
  std::string_view modifiers;
  unsigned capability;
  unsigned version;
  /// If not zero, the target needs its suffix, and a capability up to this one.
  unsigned lastSpecific = 0;
};

constexpr Rule kRules[] = {
    {"ldmatrix|mma", "", 75, 65},
    {"movmatrix", "", 75, 78},
    {"tanh", "", 75, 70},
    {"ex2", "f16|f16x2", 75, 70},

    {"cp|mbarrier|redux", "", 80, 70},
    {"createpolicy", "", 80, 74},
    {"", "L2::cache_hint", 80, 74},
    {"", "bf16|bf16x2|tf32|relu|NaN", 80, 70},
    {"cvt", "f16x2 f32", 80, 70},
    {"min|max", "f16|f16x2", 80, 70},
    {"mma", "m16n8k16|m16n8k32|f64", 80, 70},
    {"min|max", "xorsign", 86, 72},
    {"cvt", "e4m3x2|e5m2x2", 89, 78},
    {"mma", "e4m3|e5m2", 89, 84},

    {"add|sub|mul|set|setp|ex2|tanh|atom|red", "bf16|bf16x2", 90, 78},
    {"cvt", "bf16 f16|f64|s8|u8|s16|u16|s32|u32|s64|u64|rni|rzi|rmi|rpi", 90, 78},
    {"cvt", "tf32 rn|rz", 90, 78},
    {"stmatrix|mapa|griddepcontrol", "", 90, 78},
    {"", "cluster|shared::cluster|try_wait", 90, 78},
    {"elect", "", 90, 80},
    {"", "bulk|expect_tx|complete_tx", 90, 80},
    {"fence", "async", 90, 80},
    {"st|red", "async", 90, 81},
    {"atom|red", "v2|v4|v8", 90, 81},
    {"wgmma", "", 90, 80, 90},
    {"tensormap", "cp_fenceproxy", 90, 83},
    {"tensormap", "replace", 90, 83, UINT_MAX},
    {"setmaxnreg", "", 90, 80, UINT_MAX},
    {"", "f32x2", 100, 86},
    {"add|sub|fma", "f32 f16|bf16", 100, 86},
};

/// Whether `passes` holds for any of the parts between separators.
bool anyPart(std::string_view text, char separator, auto passes) {
  return std::ranges::any_of(std::views::split(text, separator), [&](auto part) {
    return passes(std::string_view(part.begin(), part.end()));
  });
}

bool covers(const Rule &rule, std::string_view name, std::span<const std::string_view> modifiers) {
  auto isPresent = [&](std::string_view word) { return std::ranges::count(modifiers, word) > 0; };
  auto isMissing = [&](std::string_view group) { return !anyPart(group, '|', isPresent); };
  auto isName = [&](std::string_view word) { return word == name; };
  return (rule.names.empty() || anyPart(rule.names, '|', isName)) &&
         !anyPart(rule.modifiers, ' ', isMissing);
}

/// The digits of a text, as one number.
unsigned digitsOf(std::string_view text) {
  unsigned number = 0;
  for (char c : text)
    number = c >= '0' && c <= '9' ? 10 * number + (c - '0') : number;
  return number;
}

} // namespace

void Isa::setTarget(std::string_view name) {
  capability = digitsOf(name);
  isSpecific = name.ends_with('a') || name.ends_with('f');
}

void Isa::setVersion(std::string_view number) { version = digitsOf(number); }

std::optional<std::string> Isa::lackFor(std::string_view name,
                                        std::span<const std::string_view> modifiers) const {
  for (const Rule &rule : kRules) {
    bool lacksSuffix = rule.lastSpecific && capability != UINT_MAX &&
                       (!isSpecific || capability > rule.lastSpecific);
    bool lacksTarget = capability < rule.capability || lacksSuffix;
    if (!(lacksTarget || version < rule.version) || !covers(rule, name, modifiers))
      continue;
    if (lacksTarget)
      return "the target sm_" + std::to_string(rule.capability) + (rule.lastSpecific ? "a" : "");
    return "PTX " + std::to_string(rule.version / 10) + "." + std::to_string(rule.version % 10);
  }
  return std::nullopt;
}

} // namespace tilewright::sim
