// A kernel on a GPU, which is loaded into each context that it is launched in.

#pragma once

#include "Context.h"
#include "tilewright/Runtime/Device.h"

#include <atomic>
#include <map>

namespace tilewright::runtime {

/// Loads a cubin or PTX into the context, which must not be green. Throws `AssemblerError`.
cuda::Handle loadModule(const Context &context, const std::string &image);

class CudaFunction final : public Function {
public:
  /// `image` is a cubin or PTX. It is loaded into `first` at once, so that its faults show.
  CudaFunction(Context &first, const CompiledKernel &kernel, std::string image);
  CudaFunction(const CudaFunction &) = delete;
  ~CudaFunction() override;

  bool launch(const std::array<uint32_t, 3> &blocks, std::span<void *> parameters,
              const Destination &destination) override;
  ResourceUse resourceUse() const override { return used; }

private:
  /// The kernel in one context. A green context has its owner's function, and no module.
  struct Instance {
    cuda::Handle module = nullptr;
    cuda::Handle function = nullptr;
    std::atomic<bool> hasRun = false;
    std::atomic<bool> refusesClusters = false;
  };

  Instance &instanceIn(Context &context);
  /// `mutex` must be held.
  Instance &loadInto(Context &context);
  cuda::Handle prepare(cuda::Handle module);
  bool startsEarly(const Destination &destination) const;
  bool hasRoomForCluster(cuda::Handle function, const std::array<uint32_t, 3> &blocks,
                         const Destination &destination) const;
  cuda::Result submit(cuda::Handle function, const std::array<uint32_t, 3> &blocks,
                      void **parameters, const Destination &destination) const;

  const cuda::Driver &api;
  std::string image;
  std::string entry;
  unsigned threads;
  unsigned sharedBytes;
  unsigned clusterSize;
  /// Whether the kernel waits for the one ahead of it as its first act, and whether it does at all.
  bool waitsFirst;
  bool waits;
  ResourceUse used;
  std::mutex mutex;
  std::map<Context *, Instance> instances;
  /// Spares most launches the lock.
  Context *firstContext;
  Instance *firstInstance;
  /// A CUDA graph may replay the kernel at any later time, and nothing promises that unloading
  /// waits for a green context's work.
  std::atomic<bool> staysLoaded = false;
};

} // namespace tilewright::runtime
