#include "tilewright/Runtime/SimulatedDevice.h"

#include "tilewright/Support/Gpu.h"

#include <stdexcept>

namespace tilewright::runtime {
namespace {

class SimulatedFunction final : public Function {
public:
  SimulatedFunction(const CompiledKernel &kernel, const std::string &ptx)
      : module(sim::Module::parse(ptx)), entry(kernel.entry), threads(kernel.plan.threads),
        clusterSize(kernel.plan.clusterSize), sharedBytes(kernel.plan.sharedBytes) {}

  bool launch(const std::array<uint32_t, 3> &blocks, std::span<void *> parameters,
              const Destination &destination) override {
    const Queue &queue = destination.queue;
    if (!queue.simulation)
      throw std::logic_error("a simulated launch needs its memory regions");
    sim::Launch &launch = queue.simulation->launch;
    launch.entry = entry;
    launch.blocks = blocks;
    launch.threads = threads;
    launch.clusterSize = clusterSize;
    launch.sharedBytes = sharedBytes;
    launch.parameters = parameters;
    queue.simulation->report = module.run(launch);
    return true;
  }

  /// PTX has virtual registers.
  ResourceUse resourceUse() const override { return {}; }

private:
  sim::Module module;
  std::string entry;
  unsigned threads;
  unsigned clusterSize;
  unsigned sharedBytes;
};

class SimulatedDevice final : public Device {
public:
  SimulatedDevice() {
    constexpr unsigned kDriverVersion = 13000;
    Gpu gpu;
    described = {.name = "simulator",
                 .capability = gpu.capability,
                 .driverVersion = kDriverVersion,
                 .multiprocessors = sim::kMultiprocessors,
                 .maxSharedBytes = gpu.maxSharedBytes()};
  }

  std::string assemble(const std::string &ptx) override { return ptx; }

  std::unique_ptr<Function> load(const CompiledKernel &kernel, const std::string &image) override {
    return std::make_unique<SimulatedFunction>(kernel, image);
  }

  Destination resolve(const Queue &queue) override { return {queue, described.multiprocessors}; }

  bool encode(TensorMap &map, const sim::TensorMapArguments &arguments,
              const Destination & /*destination*/) override {
    sim::encodeTensorMap(&map, arguments);
    return true;
  }

  uint64_t workspace(const Destination &destination) override {
    const Queue &queue = destination.queue;
    if (!queue.simulation)
      return 0;
    std::vector<std::byte> &memory = queue.simulation->workspace;
    memory.resize(size_t{kWorkspaceBytesPerMultiprocessor} * sim::kMultiprocessors);
    auto address = reinterpret_cast<uint64_t>(memory.data());
    queue.simulation->launch.regions.push_back({.name = "the workspace",
                                                .begin = address,
                                                .bytes = memory.size(),
                                                .address = address,
                                                .isScratch = true});
    return address;
  }
};

} // namespace

Device &simulatedDevice() {
  static auto *device = new SimulatedDevice;
  return *device;
}

} // namespace tilewright::runtime
