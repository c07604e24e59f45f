// CUDA's contexts, and what the runtime keeps in each.
//
// A device has its primary context, which PyTorch, CuPy and JAX share, and any that a program makes
// for itself, as PyCUDA does. Each has its own modules, memory and default stream. A *green*
// context is a part of the primary one: it has some of the multiprocessors and streams of its own,
// but uses the primary context's modules and memory.

#pragma once

#include "DriverApi.h"
#include "Workspaces.h"

#include <mutex>
#include <optional>
#include <vector>

namespace tilewright::runtime {

/// Makes a context current on this thread until the scope ends. Does nothing for null.
class ContextScope {
public:
  explicit ContextScope(cuda::Handle context) : entered(context) {
    if (entered)
      cuda::check(cuda::driver().cuCtxPushCurrent(entered), "entering a context");
  }
  ContextScope(const ContextScope &) = delete;
  ~ContextScope() {
    if (entered)
      cuda::driver().cuCtxPopCurrent(&entered);
  }

private:
  cuda::Handle entered;
};

/// While any stream is being captured into a CUDA graph, a call that allocates, frees or waits ends
/// the capture with an error, as it might be meant for the graph. Those made in this scope do not.
class OutsideCapture {
public:
  OutsideCapture() { cuda::driver().cuThreadExchangeStreamCaptureMode(&mode); }
  OutsideCapture(const OutsideCapture &) = delete;
  ~OutsideCapture() { cuda::driver().cuThreadExchangeStreamCaptureMode(&mode); }

private:
  int mode = cuda::kCaptureModeRelaxed;
};

/// Lives until the process ends. The driver gives a destroyed context's handle to a new one, which
/// then gets a new `Context`, so nothing of the old one is touched again.
class Context {
public:
  /// Null if the context has been destroyed.
  static Context *find(cuda::Handle handle);
  /// Made at first use, since it takes time and GPU memory, and again after a reset.
  static Context &primary(int device);

  cuda::Handle handle() const { return self; }
  int device() const { return ordinal; }
  bool isGreen() const { return parent != this; }
  /// The context that holds this one's modules and memory.
  Context &owner() const { return *parent; }
  /// Nothing if it has the whole device.
  std::optional<unsigned> multiprocessors() const { return partition; }
  Workspaces &workspaces() { return lent; }

  /// Frees something of this context's, and never throws.
  template <typename Resource>
  void release(cuda::Result (*destroy)(Resource), Resource resource) const {
    cuda::Handle entered = self;
    if (cuda::driver().cuCtxPushCurrent(entered) != cuda::kSuccess)
      return;
    OutsideCapture outside;
    destroy(resource);
    cuda::driver().cuCtxPopCurrent(&entered);
  }

  /// Unloading a module waits for the GPU, which a destructor must not do at a random moment.
  void retire(cuda::Handle module);
  void unloadRetired();

private:
  /// The context must be current.
  Context(cuda::Handle handle, int device, std::optional<uint64_t> id);

  bool hasId(std::optional<uint64_t> found) const;

  cuda::Handle self;
  int ordinal;
  Context *parent = this;
  std::optional<unsigned> partition;
  /// Never given twice in a process. Before CUDA 12 only allocations have such a number, so there
  /// it is that of `marker`, a byte that goes when the context does.
  std::optional<uint64_t> id;
  uint64_t marker = 0;

  Workspaces lent;
  std::mutex retiredMutex;
  std::vector<cuda::Handle> retired;
};

} // namespace tilewright::runtime
