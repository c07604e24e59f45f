#include "Machine/Machine.h"

#include <charconv>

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

/// Removes the number after the last colon, or gives zero.
unsigned takeLastNumber(std::string_view &text) {
  unsigned number = 0;
  if (size_t colon = text.rfind(':'); colon != text.npos) {
    std::from_chars(text.data() + colon + 1, text.data() + text.size(), number);
    text = text.substr(0, colon);
  }
  return number;
}

/// A file's name may go on with the calls that led there: "b.py, called from a.py:20:9".
void addLines(std::vector<SourceLine> &lines, std::string_view file, const Location &location) {
  constexpr std::string_view kSeparator = ", called from ";
  size_t end = file.find(kSeparator);
  lines.push_back({std::string(file.substr(0, end)), location.line, location.column});
  while (end != file.npos) {
    file.remove_prefix(end + kSeparator.size());
    end = file.find(kSeparator);
    std::string_view call = file.substr(0, end);
    unsigned column = takeLastNumber(call);
    unsigned line = takeLastNumber(call);
    lines.push_back({std::string(call), line, column});
  }
}

} // namespace

std::string_view nameOf(FaultKind kind) {
  constexpr std::array kNames = {"out-of-bounds",
                                 "read-only",
                                 "out-of-view",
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
                                 "nan",
                                 "unwritten",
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
    addLines(lines, file != files.end() ? file->second : "", locations[at]);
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
