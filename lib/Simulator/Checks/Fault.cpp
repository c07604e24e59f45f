#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

std::string describeSite(const Site &site) {
  std::string text;
  for (const SourceLine &where : site.lines)
    text += (text.empty() ? "" : ", called from ") + where.file + ":" + std::to_string(where.line);
  std::string ptx = "PTX line " + std::to_string(site.ptxLine);
  return (text.empty() ? ptx : text + " (" + ptx + ")") + ", in program " +
         nameProgram(site.program);
}

} // namespace

std::string_view nameOf(FaultKind kind) {
  constexpr std::array kNames = {"out-of-bounds",
                                 "read-only",
                                 "misaligned",
                                 "race",
                                 "missing-barrier",
                                 "shared-race",
                                 "uninitialized-shared",
                                 "missing-wait",
                                 "missing-fence",
                                 "deadlock",
                                 "assertion",
                                 "overflow",
                                 "trap",
                                 "illegal-instruction"};
  static_assert(kNames.size() == static_cast<size_t>(FaultKind::IllegalInstruction) + 1);
  return kNames[static_cast<size_t>(kind)];
}

std::string nameProgram(std::array<uint32_t, 3> program) {
  return "(" + std::to_string(program[0]) + ", " + std::to_string(program[1]) + ", " +
         std::to_string(program[2]) + ")";
}

std::vector<SourceLine> Code::linesOf(uint32_t pc) const {
  std::vector<SourceLine> lines;
  for (uint32_t at = infos[pc].location; at != 0; at = locations[at].inlinedAt) {
    auto file = files.find(locations[at].file);
    lines.push_back(
        {file != files.end() ? file->second : "", locations[at].line, locations[at].column});
  }
  return lines;
}

Fault makeFault(FaultKind kind, std::string message, Site site) {
  Fault fault;
  fault.kind = kind;
  fault.message = std::move(message);
  fault.site = std::move(site);
  return fault;
}

Fault describe(Fault fault) {
  fault.text = fault.message + "\n  at " + describeSite(fault.site);
  if (fault.other)
    fault.text += "\n  the other is at " + describeSite(*fault.other);
  return fault;
}

} // namespace tilewright::sim
