// A compiled kernel on its device: the one place that follows a launch plan.

#pragma once

#include "tilewright/Runtime/Device.h"

#include <atomic>
#include <mutex>
#include <optional>

namespace tilewright::runtime {

using Grid = std::array<int64_t, 3>;

/// What a driver would not take of a launch. Another variant of the kernel can do without it.
enum class Refusal : uint8_t { Clusters, TensorMaps };

/// Any number of threads may load and launch a kernel at once.
class Kernel {
public:
  Kernel(CompiledKernel compiled, Device &device);

  const CompiledKernel &compiled() const { return code; }
  Device &device() const { return home; }

  /// `image` is from `Device::assemble`. Only the first call that succeeds has an effect.
  void load(const std::string &image);
  bool isLoaded() const { return loaded.load(std::memory_order_acquire); }
  ResourceUse resourceUse() const;

  /// Whether the plan's conditions hold.
  bool accepts(std::span<const int64_t> arguments, const Grid &grid) const;

  /// Does nothing if the grid is empty, or if it gives a refusal. Throws `std::invalid_argument` if
  /// the grid is too large.
  [[nodiscard]] std::optional<Refusal> launch(std::span<const int64_t> arguments, const Grid &grid,
                                              const Queue &queue) const;

private:
  Function &loadedFunction() const;

  CompiledKernel code;
  Device &home;
  std::mutex loading;
  std::unique_ptr<Function> function;
  std::atomic<bool> loaded = false;
};

inline bool isEmpty(const Grid &grid) { return grid[0] == 0 || grid[1] == 0 || grid[2] == 0; }

} // namespace tilewright::runtime
