#include "Parser/Dataflow.h"

namespace tilewright::sim {

namespace {

/// Spreads bits from the registers that statements read to those that they write, until nothing
/// changes. `transfer` says which bits pass from one to the other.
template <class Transfer>
void propagate(std::vector<uint64_t> &bits, std::span<const Flow> flows, Transfer transfer) {
  std::vector<std::vector<std::pair<const Flow *, Flow::Register>>> readers(bits.size());
  for (const Flow &flow : flows)
    if (flow.kind != Flow::Load && flow.kind != Flow::WarpgroupMma)
      for (Flow::Register read : flow.reads)
        readers[read.slot].emplace_back(&flow, read);

  std::vector<Slot> changed;
  for (Slot slot = 0; slot < bits.size(); ++slot)
    if (bits[slot] != 0)
      changed.push_back(slot);
  while (!changed.empty()) {
    Slot slot = changed.back();
    changed.pop_back();
    for (auto [flow, read] : readers[slot]) {
      for (Flow::Register write : flow->writes) {
        uint64_t added = transfer(*flow, read, write, bits[slot]) & ~bits[write.slot];
        bits[write.slot] |= added;
        if (added != 0)
          changed.push_back(write.slot);
      }
    }
  }
}

} // namespace

void traceOrigins(Code &code, std::span<const Flow> flows) {
  std::vector<Origins> origins(code.rows);
  for (const Flow &flow : flows)
    for (Flow::Register write : flow.writes)
      if (write.isWide)
        origins[write.slot] |= flow.origins;

  propagate(origins, flows,
            [](const Flow &flow, Flow::Register read, Flow::Register write, Origins from) {
              if (!write.isWide)
                return Origins{0};
              if (flow.kind == Flow::Scale && read.slot != flow.addend)
                return from & ~kLoaded;
              bool isDistance = flow.kind == Flow::Difference && (from & kLoaded) != 0;
              return isDistance ? from | kOpaque : from;
            });

  for (const Flow &flow : flows)
    if (flow.address != kNoSlot)
      for (uint32_t pc = flow.begin; pc < flow.end; ++pc)
        code.infos[pc].origins = origins[flow.address];

  if (std::ranges::all_of(flows, [](const Flow &flow) { return flow.coordinates.empty(); }))
    return;
  propagate(origins, flows,
            [](const Flow &, Flow::Register, Flow::Register, Origins from) { return from; });
  for (const Flow &flow : flows)
    for (Slot coordinate : flow.coordinates)
      for (uint32_t pc = flow.begin; pc < flow.end; ++pc)
        code.infos[pc].origins |= origins[coordinate];
}

void findReadResults(Code &code, std::span<const Flow> flows) {
  std::vector<bool> isRead(code.rows);
  for (const Flow &flow : flows)
    for (Flow::Register read : flow.reads)
      isRead[read.slot] = true;
  for (const Flow &flow : flows)
    for (Flow::Register write : flow.writes)
      for (uint32_t pc = flow.begin; pc < flow.end && isRead[write.slot]; ++pc)
        code.infos[pc].isResultRead = true;
}

void watchAccumulators(Code &code, std::span<const Flow> flows) {
  std::vector<uint64_t> isWatched(code.rows);
  bool hasAny = false;
  for (const Flow &flow : flows) {
    if (flow.kind == Flow::WarpgroupMma) {
      hasAny = true;
      for (Flow::Register write : flow.writes)
        isWatched[write.slot] = 1;
    }
  }
  if (!hasAny)
    return;

  propagate(isWatched, flows, [](const Flow &flow, Flow::Register, Flow::Register, uint64_t from) {
    return flow.kind == Flow::Copy ? from : 0;
  });

  auto watchedOf = [&](const std::vector<Flow::Register> &registers) {
    std::vector<Slot> slots;
    for (Flow::Register candidate : registers)
      if (isWatched[candidate.slot] != 0)
        slots.push_back(candidate.slot);
    return slots;
  };
  for (const Flow &flow : flows) {
    Watch watch = {watchedOf(flow.reads), watchedOf(flow.writes), flow.kind == Flow::Copy};
    if (flow.begin == flow.end || (watch.reads.empty() && watch.writes.empty()))
      continue;
    code.instructions[flow.begin].watch = code.watches.size();
    code.watches.push_back(std::move(watch));
  }
}

} // namespace tilewright::sim
