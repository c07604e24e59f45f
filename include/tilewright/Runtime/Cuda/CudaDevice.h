// A GPU, reached through the CUDA driver, which is opened at the first call.
//
// Work goes to the context of its stream. For a default stream that is the thread's current context
// if it is on this device, and otherwise the device's primary one. Every call leaves the thread's
// context as it found it.

#pragma once

#include "tilewright/Runtime/Device.h"

#include <atomic>
#include <optional>
#include <stdexcept>

namespace tilewright::runtime {

/// The driver is missing, too old, or reported an error. The message says what to do.
struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The driver refused to assemble the PTX. The message is its log.
struct AssemblerError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Streams are `CUstream`s.
class CudaDevice final : public Device {
public:
  /// Throws `DriverError` if there is no usable driver.
  static int count();
  /// The file that the driver was loaded from.
  static std::string driverPath();
  static CudaDevice &get(int ordinal);
  /// The device of this thread's context, if it has one.
  static std::optional<int> current();
  /// The device that allocated or pinned an address. Nothing for ordinary host memory.
  static std::optional<int> locate(uint64_t address);

  std::string assemble(const std::string &ptx) override;
  std::unique_ptr<Function> load(const CompiledKernel &kernel, const std::string &image) override;
  Destination resolve(const Queue &queue) override;
  bool encode(TensorMap &map, const sim::TensorMapArguments &arguments,
              const Destination &destination) override;
  uint64_t workspace(const Destination &destination) override;

  /// The begin and end of the driver's allocation that holds an address, if the driver tells.
  std::optional<std::pair<uint64_t, uint64_t>> allocationAround(uint64_t address);

  /// Whether work on the stream is being recorded into a CUDA graph.
  bool isCapturing(void *stream);
  void synchronize(void *stream);
  /// Makes later work on `waiter` start after the work that `stream` has now.
  void order(void *stream, void *waiter);
  /// Either address may be on the host.
  void copy(uint64_t target, uint64_t source, uint64_t bytes, void *stream);
  void zero(uint64_t target, uint64_t bytes, void *stream);

private:
  explicit CudaDevice(int ordinal);

  Context &contextFor(void *stream, void *current);

  int handle = 0;
  std::atomic<bool> holdsPrimary = false;
};

/// Memory in a stream's context or, when the GPU is full, on the host.
class Scratch {
public:
  Scratch(CudaDevice &device, uint64_t bytes, void *stream = nullptr);
  Scratch(const Scratch &) = delete;
  ~Scratch();

  uint64_t address() const { return begin; }
  bool isOnDevice() const { return !onHost; }

private:
  Context &owner;
  uint64_t begin = 0;
  std::unique_ptr<char[]> onHost;
};

class Event {
public:
  explicit Event(CudaDevice &device) : device(device) {}
  Event(const Event &) = delete;
  ~Event();

  void record(void *stream);
  /// Holds up the stream's later work until the GPU has passed the event.
  void holdUp(void *stream);
  /// Waits until the GPU has passed this event.
  float millisecondsSince(const Event &start) const;
  /// Does not wait, and gives nothing if the GPU has yet to pass this event.
  std::optional<float> pollMillisecondsSince(const Event &start) const;

private:
  CudaDevice &device;
  /// An event must be of its stream's context, so it is made when it is recorded.
  Context *owner = nullptr;
  void *handle = nullptr;
};

} // namespace tilewright::runtime
