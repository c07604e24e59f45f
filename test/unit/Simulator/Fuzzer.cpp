// For libFuzzer: any text is parsed or rejected, and an entry named "kernel" runs or faults.

#include "tilewright/Simulator/Simulator.h"

using namespace tilewright::sim;

namespace {

void runBriefly(const Module &module) {
  alignas(128) std::array<std::byte, 16384> memory = {};
  auto address = reinterpret_cast<uint64_t>(memory.data());
  std::vector<std::vector<uint64_t>> values;
  std::vector<void *> parameters;
  for (unsigned bytes : module.parameterBytes("kernel")) {
    void *value = values.emplace_back(bytes / sizeof address + 1, address).data();
    if (bytes == kTensorMapBytes)
      encodeTensorMap(value, {address, 4, std::array<uint64_t, 2>{26, 3},
                              std::array<uint64_t, 1>{128}, std::array<uint32_t, 2>{32, 4}, 128});
    parameters.push_back(value);
  }
  // Warnings let a run go on past its first fault.
  constexpr Severity kWarn = Severity::Warn;
  module.run({.entry = "kernel",
              .blocks = {2, 1, 1},
              .threads = 160,
              .clusterSize = 2,
              .sharedBytes = 2048,
              .parameters = parameters,
              .regions = {{"memory", address, memory.size(), address, 4}},
              .checks = {kWarn, kWarn, kWarn, kWarn, kWarn, kWarn, kWarn, kWarn, kWarn},
              .isInterrupted = [] { return true; },
              .print = [](std::string_view) {},
              .collectsStatistics = true});
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    runBriefly(Module::parse({reinterpret_cast<const char *>(data), size}));
  } catch (const InvalidPtx &) {
  } catch (const Fault &) {
  } catch (const Interrupted &) {
  } catch (const std::invalid_argument &) {
  }
  return 0;
}
