// The comments by which a compiler talks to the simulator. Simulator.h describes them.

#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

/// These bound the memory that damaged PTX can ask for.
constexpr uint64_t kMaxHostValues = 1 << 12;
constexpr uint32_t kMaxHostElements = 1 << 20;

void decodeStartProgram(Decoder &d) {
  d.builder.code.marksPrograms = true;
  d.emit([x = d.source(0, kB32), y = d.source(1, kB32), z = d.source(2, kB32)](Warp &w, Mask mask) {
    // A warp has one program, so lanes that are still in the last one must finish it first.
    if (!w.converge())
      return;
    unsigned lane = firstLane(mask);
    w.startProgram({w.rows[x][lane], w.rows[y][lane], w.rows[z][lane]});
  });
}

void decodeHostValue(Decoder &d) {
  uint64_t number = d.immediate(0);
  d.require(number < kMaxHostValues);
  d.emit([number, index = d.source(1, kB32), bits = d.source(2, kB64)](Warp &warp, Mask mask) {
    auto &values = warp.cluster.hostCalls[warp.program].call.values;
    values.resize(std::max<size_t>(values.size(), number + 1));
    std::vector<uint64_t> &elements = values[number];
    for (unsigned lane : Lanes{mask}) {
      uint32_t at = warp.rows[index][lane];
      if (at >= kMaxHostElements)
        warp.fail(FaultKind::IllegalInstruction, "a value for the host has too many elements");
      elements.resize(std::max<size_t>(elements.size(), at + 1));
      elements[at] = readLane<uint64_t>(warp.rows + bits, lane);
    }
  });
}

/// The warps wait for each other but learn nothing, so a call hides no missing barrier.
void decodeCallHost(Decoder &d) {
  d.emit([number = d.immediate(0), warps = d.immediate(1)](Warp &warp, Mask) {
    if (!warp.converge())
      return;
    PendingHostCall &pending = warp.cluster.hostCalls[warp.program];
    if (pending.waiting.size() + 1 < warps) {
      pending.waiting.push_back(&warp);
      return warp.suspend();
    }
    for (Warp *other : pending.waiting)
      other->isBlocked = false;
    HostCall call = std::move(pending.call);
    warp.cluster.hostCalls.erase(warp.program);
    call.number = number;
    if (warp.machine.launch.callHost && !warp.machine.isReplay())
      warp.machine.launch.callHost(call);
  });
}

void decodeRebase(Decoder &d) {
  // What PyTorch's and CuPy's allocators align to. The driver's own gives at least half of that.
  constexpr uint64_t kGpuAlignment = 512;
  d.flow.address = d.source(0, kB64);
  d.emit([slot = d.dest(0, kB64)](Warp &warp, Mask mask) {
    Origins origins = warp.code.infos[warp.current].origins;
    for (unsigned lane : Lanes{mask}) {
      auto address = readLane<uint64_t>(warp.rows + slot, lane);
      // Vectors rely on the low bits, so those stay as they are.
      if (const Region *region = warp.machine.global.nearest(origins, address))
        writeLane(warp.rows + slot, lane,
                  address - region->begin / kVectorBytes * kVectorBytes + kGpuAlignment);
    }
  });
}

void decodeReaches(Decoder &d) {
  d.flow.address = d.source(1, kB64);
  d.emit([answer = d.dest(0, kPredicate), slot = d.flow.address](Warp &warp, Mask mask) {
    Origins origins = warp.code.infos[warp.current].origins;
    for (unsigned lane : Lanes{mask})
      if (!warp.machine.global.find(origins, readLane<uint64_t>(warp.rows + slot, lane),
                                    sizeof(uint32_t)))
        warp.rows[answer][lane] = 0;
  });
}

} // namespace

void addMarks(DecoderTable &table) {
  table["<program>"] = decodeStartProgram;
  table["<value>"] = decodeHostValue;
  table["<host>"] = decodeCallHost;
  table["<rebase>"] = decodeRebase;
  table["<reaches>"] = decodeReaches;
}

} // namespace tilewright::sim
