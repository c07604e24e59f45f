#include "Parser/Scopes.h"

#include "Machine/Machine.h"
#include "Parser/Lexer.h"

#include <charconv>

namespace tilewright::sim {

namespace {

using Special = uint32_t (*)(const Warp &, unsigned);

template <uint32_t Value>
uint32_t always(const Warp &, unsigned) {
  return Value;
}
template <unsigned Axis>
uint32_t blockId(const Warp &w, unsigned) {
  return w.block.id[Axis];
}
template <unsigned Axis>
uint32_t blocks(const Warp &w, unsigned) {
  return w.machine.launch.blocks[Axis];
}
uint32_t rank(const Warp &w, unsigned) { return w.block.rank; }
uint32_t clusterSize(const Warp &w, unsigned) { return w.machine.launch.clusterSize; }

const std::unordered_map<std::string_view, Special> &specials() {
  static const std::unordered_map<std::string_view, Special> table = {
      {"%tid.x", [](const Warp &w, unsigned lane) { return w.index * kWarpSize + lane; }},
      {"%tid.y", always<0>},
      {"%tid.z", always<0>},
      {"%ntid.x", [](const Warp &w, unsigned) { return w.machine.launch.threads; }},
      {"%ntid.y", always<1>},
      {"%ntid.z", always<1>},
      {"%ctaid.x", blockId<0>},
      {"%ctaid.y", blockId<1>},
      {"%ctaid.z", blockId<2>},
      {"%nctaid.x", blocks<0>},
      {"%nctaid.y", blocks<1>},
      {"%nctaid.z", blocks<2>},
      {"%clusterid.x", [](const Warp &w, unsigned) { return w.block.id[0] / clusterSize(w, 0); }},
      {"%clusterid.y", blockId<1>},
      {"%clusterid.z", blockId<2>},
      {"%nclusterid.x",
       [](const Warp &w, unsigned) { return blocks<0>(w, 0) / clusterSize(w, 0); }},
      {"%nclusterid.y", blocks<1>},
      {"%nclusterid.z", blocks<2>},
      {"%cluster_ctarank", rank},
      {"%cluster_ctaid.x", rank},
      {"%cluster_ctaid.y", always<0>},
      {"%cluster_ctaid.z", always<0>},
      {"%cluster_nctarank", clusterSize},
      {"%cluster_nctaid.x", clusterSize},
      {"%cluster_nctaid.y", always<1>},
      {"%cluster_nctaid.z", always<1>},
      {"%laneid", [](const Warp &, unsigned lane) { return lane; }},
      {"%warpid", [](const Warp &w, unsigned) { return w.index; }},
      {"%nwarpid", always<2 * kMaxWarpsPerBlock>},
      {"%smid",
       [](const Warp &w, unsigned) {
         return (w.cluster.serial * clusterSize(w, 0) + w.block.rank) % kMultiprocessors;
       }},
      {"%nsmid", always<kMultiprocessors>},
      {"%lanemask_eq", [](const Warp &, unsigned lane) { return 1U << lane; }},
      {"%lanemask_lt", [](const Warp &, unsigned lane) { return (1U << lane) - 1; }},
      {"%lanemask_le", [](const Warp &, unsigned lane) { return (2U << lane) - 1; }},
      {"%lanemask_gt", [](const Warp &, unsigned lane) { return ~1U << lane; }},
      {"%lanemask_ge", [](const Warp &, unsigned lane) { return ~0U << lane; }},
      {"%dynamic_smem_size", [](const Warp &w, unsigned) { return w.machine.launch.sharedBytes; }},
      {"WARP_SZ", always<kWarpSize>},
  };
  return table;
}

} // namespace

void Scopes::close() {
  Scope closed = std::move(scopes.back());
  scopes.pop_back();
  for (const LabelUse &use : closed.labelUses) {
    if (auto found = closed.labels.find(use.name); found != closed.labels.end())
      builder.code.labels[use.label] = found->second;
    else if (scopes.size() > 1)
      scopes.back().labelUses.push_back(use);
    else
      rejectPtx(use.line, "the label '" + std::string(use.name) + "' is not defined");
  }
}

Operand Scopes::newRegister(Type type) {
  return {.kind = Operand::Register,
          .slot = builder.addRows(type.rows()),
          .rows = type.rows(),
          .isPredicate = type.kind == Type::Predicate};
}

void Scopes::declare(std::string_view name, Operand meaning) {
  scopes.back().names[name] = std::move(meaning);
}

void Scopes::declareRegister(std::string_view name, Type type) { declare(name, newRegister(type)); }

void Scopes::declareRegisters(std::string_view name, Type type, uint64_t count) {
  scopes.back().ranges[name] = {type, count};
}

void Scopes::defineLabel(std::string_view name, unsigned line) {
  if (!scopes.back().labels.try_emplace(name, builder.code.instructions.size()).second)
    rejectPtx(line, "the label '" + std::string(name) + "' is defined twice");
}

Label Scopes::useLabel(std::string_view name, unsigned line) {
  Label label = builder.code.labels.size();
  builder.code.labels.push_back(0);
  scopes.back().labelUses.push_back({name, label, line});
  return label;
}

std::optional<Operand> Scopes::find(std::string_view name) {
  std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  uint64_t number = 0;
  bool isNumbered = std::from_chars(stem.end(), name.end(), number).ec == std::errc();
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (auto found = scope->names.find(name); found != scope->names.end())
      return found->second;
    auto range = isNumbered ? scope->ranges.find(stem) : scope->ranges.end();
    if (range != scope->ranges.end() && number < range->second.count)
      return scope->names[name] = newRegister(range->second.type);
  }
  return findSpecial(name);
}

std::optional<Operand> Scopes::findSpecial(std::string_view name) {
  auto found = specials().find(name);
  if (found == specials().end())
    return std::nullopt;
  Operand special = newRegister(kB32);
  special.isReadOnly = true;
  builder.code.specials.push_back({special.slot, found->second});
  return scopes.front().names[name] = special;
}

} // namespace tilewright::sim
