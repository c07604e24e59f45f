// Branches, calls, and the two functions that the driver provides.

#include "Instructions/Printf.h"
#include "Machine/Machine.h"

#include <cstdio>
#include <cstring>

namespace tilewright::sim {

namespace {

Label labelOf(Decoder &d, const Operand &operand) {
  if (operand.kind != Operand::Target)
    d.fail("expects a label");
  return operand.value;
}

void decodeBranch(Decoder &d) {
  d.ignore({"uni"});
  d.emit([label = labelOf(d, d.operand(0))](Warp &warp, Mask mask) {
    warp.branch(mask, warp.code.labels[label]);
  });
}

/// Sends each lane to `targetOf(its value in the row)`.
template <class F>
void branchByValue(Warp &warp, Mask mask, Slot slot, F targetOf) {
  const Row &row = warp.rows[slot];
  while (mask != 0) {
    uint32_t value = row[firstLane(mask)];
    Mask same = 0;
    for (unsigned lane : Lanes{mask})
      same |= row[lane] == value ? kLaneMasks[lane] : 0;
    warp.branch(same, targetOf(value));
    mask &= ~same;
  }
}

void decodeIndexedBranch(Decoder &d) {
  d.ignore({"idx", "uni"});
  std::vector<Label> labels;
  for (const Operand &target : d.operand(1).elements)
    labels.push_back(labelOf(d, target));
  d.emit([labels, index = d.source(0, kB32)](Warp &warp, Mask mask) {
    branchByValue(warp, mask, index, [&](uint32_t value) {
      if (value >= labels.size())
        warp.fail(FaultKind::IllegalInstruction, "the index of a branch is out of range");
      return warp.code.labels[labels[value]];
    });
  });
}

void decodeReturn(Decoder &d) {
  d.ignore({"uni"});
  if (d.function.isEntry || d.name() == "exit")
    return d.emit([](Warp &warp, Mask mask) { warp.exit(mask); });
  d.emit([returnTo = d.function.returnTo](Warp &warp, Mask mask) {
    branchByValue(warp, mask, returnTo, [](uint32_t pc) { return pc; });
  });
}

std::byte *frameOf(Warp &warp, unsigned lane, const Variable &variable) {
  return warp.frames.data() + size_t{lane} * warp.code.frameBytes + variable.address;
}

uint64_t argumentOf(Warp &warp, unsigned lane, const Variable &variable) {
  uint64_t value = 0;
  std::copy_n(frameOf(warp, lane, variable), std::min<size_t>(variable.bytes, sizeof value),
              reinterpret_cast<std::byte *>(&value));
  return value;
}

using Variables = std::vector<Variable>;

void emitFrameCopies(Decoder &d, const Variables &to, const Variables &from) {
  if (!std::ranges::equal(to, from, {}, &Variable::bytes, &Variable::bytes))
    d.fail("does not match the parameters of its function");
  d.emit([to, from](Warp &warp, Mask mask) {
    for (unsigned lane : Lanes{mask})
      for (size_t i = 0; i < to.size(); ++i)
        std::copy_n(frameOf(warp, lane, from[i]), to[i].bytes, frameOf(warp, lane, to[i]));
  });
}

void print(Warp &warp, Mask mask, const Variables &arguments) {
  for (unsigned lane : Lanes{warp.machine.isReplay() ? 0 : mask}) {
    std::string text = formatPrintf(warp, lane, argumentOf(warp, lane, arguments[0]),
                                    argumentOf(warp, lane, arguments[1]));
    if (warp.machine.launch.print)
      warp.machine.launch.print(text);
    else
      std::fwrite(text.data(), 1, text.size(), stdout);
  }
}

/// `__assertfail(message, file, line, function, character size)`
void failAssertion(Warp &warp, unsigned lane, const Variables &arguments) {
  auto text = [&](size_t i) {
    return readString(warp, lane, argumentOf(warp, lane, arguments[i]));
  };
  FaultKind kind = text(3) == "overflow" ? FaultKind::Overflow : FaultKind::Assertion;
  if (!warp.machine.wants(kind, warp.current))
    return;
  Site site = warp.site();
  // LLVM may merge several calls into one, whose own line then says less than its arguments.
  SourceLine named = {text(1), static_cast<unsigned>(argumentOf(warp, lane, arguments[2]))};
  if (named.line != 0 && (site.lines.empty() || site.lines[0].line != named.line))
    site.lines = {named};
  warp.machine.raise(makeFault(kind, text(0), std::move(site)));
}

Variables takeVariables(Decoder &d, size_t &index) {
  Variables variables;
  if (index >= d.operandCount() || d.operand(index).kind != Operand::List)
    return variables;
  for (const Operand &element : d.operand(index++).elements) {
    if (element.kind != Operand::Symbol || element.variable.space != Space::Local)
      d.fail("expects .param variables");
    variables.push_back(element.variable);
  }
  return variables;
}

void decodeCall(Decoder &d) {
  d.ignore({"uni"});
  size_t index = 0;
  Variables results = takeVariables(d, index);
  const Function *callee = d.operand(index++).callee;
  Variables arguments = takeVariables(d, index);
  if (callee == nullptr || callee->isEntry)
    d.fail("expects the name of a .func");

  if (callee->name == "vprintf" && arguments.size() == 2)
    return d.emit([arguments](Warp &warp, Mask mask) { print(warp, mask, arguments); });
  if (callee->name == "__assertfail" && arguments.size() == 5)
    return d.emit(
        [arguments](Warp &warp, Mask mask) { failAssertion(warp, firstLane(mask), arguments); });

  d.function.callees.push_back(callee);
  emitFrameCopies(d, callee->parameters, arguments);
  d.emit([returnTo = callee->returnTo, start = callee->start](Warp &warp, Mask mask) {
    for (unsigned lane : Lanes{mask})
      warp.rows[returnTo][lane] = warp.current + 1;
    warp.branch(mask, warp.code.labels[start]);
  });
  emitFrameCopies(d, results, callee->results);
}

void decodeTrap(Decoder &d) {
  d.emit([](Warp &warp, Mask) { warp.fail(FaultKind::Trap, "the kernel executed a trap"); });
}

void decodeSleep(Decoder &d) {
  d.require(d.take("u32"));
  d.source(0, kB32);
  d.emit([](Warp &warp, Mask) { warp.yield(); });
}

void decodeProfilerEvent(Decoder &d) { d.source(0, kB32); }

/// Launches run one after another here, so a kernel never has to wait for the one before it.
void decodeGridDependency(Decoder &d) { d.expectOneOf({"wait", "launch_dependents"}); }

} // namespace

void addControlFlow(DecoderTable &table) {
  table["bra"] = decodeBranch;
  table["brx"] = decodeIndexedBranch;
  table["ret"] = table["exit"] = decodeReturn;
  table["call"] = decodeCall;
  table["trap"] = table["brkpt"] = decodeTrap;
  table["nanosleep"] = decodeSleep;
  table["pmevent"] = decodeProfilerEvent;
  table["griddepcontrol"] = decodeGridDependency;
}

} // namespace tilewright::sim
