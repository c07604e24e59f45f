// What runs PTX: a GPU (Cuda/CudaDevice.h) or the simulator (SimulatedDevice.h).

#pragma once

#include "tilewright/Simulator/Simulator.h"
#include "tilewright/Support/CompiledKernel.h"

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tilewright::runtime {

/// The settings and the outcome of one simulated launch.
struct Simulation {
  /// The caller sets the regions, checks and callbacks; the launch fills in the rest.
  sim::Launch launch;
  sim::Report report;
  std::vector<std::byte> workspace;
};

/// Where and how a launch is queued.
struct Queue {
  /// A `CUstream`.
  void *stream = nullptr;
  /// All thread blocks must be resident at once.
  bool isCooperative = false;
  /// The kernel may start before the one ahead of it ends (programmatic dependent launch).
  bool mayStartEarly = false;
  /// Required by the simulator, and ignored by a GPU.
  Simulation *simulation = nullptr;
};

class Context;

/// What a device finds out about a queue, once for each launch.
struct Destination {
  Queue queue;
  /// Fewer than the device has, if the stream belongs to a partition of it.
  unsigned multiprocessors = 0;
  /// Work on the stream is being recorded into a CUDA graph.
  bool isCapturing = false;
  /// The stream's context, on a GPU.
  Context *context = nullptr;
  /// The `CUcontext` in which the driver must be called, or null if that is the current one.
  void *contextToEnter = nullptr;
};

/// What the assembler gave each thread.
struct ResourceUse {
  unsigned registers = 0;
  unsigned localBytes = 0;
};

/// A kernel that is loaded on a device.
class Function {
public:
  virtual ~Function() = default;

  /// `parameters` holds the address of each parameter's value. False if nothing was launched
  /// because the destination cannot run the kernel's clusters.
  [[nodiscard]] virtual bool launch(const std::array<uint32_t, 3> &blocks,
                                    std::span<void *> parameters,
                                    const Destination &destination) = 0;
  virtual ResourceUse resourceUse() const = 0;
};

struct alignas(kTensorMapBytes) TensorMap {
  std::array<std::byte, kTensorMapBytes> bytes;
};

struct DeviceProperties {
  std::string name;
  /// Major * 10 + minor.
  unsigned capability = 0;
  /// As `cuDriverGetVersion` gives it: 12040 is CUDA 12.4.
  unsigned driverVersion = 0;
  unsigned multiprocessors = 0;
  unsigned maxSharedBytes = 0;
  unsigned l2Bytes = 0;
  unsigned memoryClockKHz = 0;
  unsigned memoryBusBits = 0;
  unsigned clockKHz = 0;
};

/// Devices live until the process ends, and any thread may use them.
class Device {
public:
  virtual ~Device() = default;

  const DeviceProperties &properties() const { return described; }

  /// Turns PTX into the image that `load` takes, which is worth caching.
  virtual std::string assemble(const std::string &ptx) = 0;
  virtual std::unique_ptr<Function> load(const CompiledKernel &kernel,
                                         const std::string &image) = 0;
  /// The result holds on this thread, for as long as its current context stays.
  virtual Destination resolve(const Queue &queue) = 0;
  /// False if the driver refuses these arguments.
  [[nodiscard]] virtual bool encode(TensorMap &map, const sim::TensorMapArguments &arguments,
                                    const Destination &destination) = 0;
  /// The address of the workspace for the next launch there, or zero if it can have none.
  virtual uint64_t workspace(const Destination &destination) = 0;

protected:
  DeviceProperties described;
};

} // namespace tilewright::runtime
