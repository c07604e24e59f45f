#include "Workspaces.h"

#include "Context.h"

namespace tilewright::runtime {

using namespace cuda;

namespace {

/// Keeps a process that makes streams without end from filling the GPU.
constexpr size_t kMaxStreams = 8;

/// Zero if the GPU is full.
uint64_t allocate(const Context &context, uint64_t bytes) {
  ContextScope scope(context.handle());
  uint64_t address = 0;
  Result result = driver().cuMemAlloc(&address, bytes);
  if (result == kOutOfMemory)
    return 0;
  check(result, "allocating a workspace");
  return address;
}

} // namespace

uint64_t Workspaces::of(const Destination &destination, uint64_t bytes) {
  const Driver &api = driver();
  if (!api.cuStreamGetId)
    return 0;
  ContextScope scope(destination.contextToEnter);
  std::pair<const Context *, uint64_t> key = {destination.context, 0};
  check(api.cuStreamGetId(destination.queue.stream, &key.second), "identifying a stream");

  std::scoped_lock lock(mutex);
  if (auto found = addresses.find(key); found != addresses.end())
    return found->second;
  if (addresses.size() == kMaxStreams)
    return 0;
  OutsideCapture outside;
  uint64_t address = allocate(destination.context->owner(), bytes);
  if (address)
    check(api.cuMemsetD8Async(address, 0, bytes, destination.queue.stream), "zeroing a workspace");
  return addresses[key] = address;
}

} // namespace tilewright::runtime
