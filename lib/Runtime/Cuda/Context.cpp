#include "Context.h"

#include <atomic>
#include <map>

namespace tilewright::runtime {

using namespace cuda;

namespace {

struct Registry {
  /// Making a green context's `Context` finds that of the primary one.
  std::recursive_mutex mutex;
  std::map<Handle, Context *> contexts;
  std::map<int, Handle> primaries;
  /// Spares most launches the lock.
  std::atomic<Context *> recent = nullptr;
};

Registry &registry() {
  static auto &instance = *new Registry;
  return instance;
}

std::optional<uint64_t> idOfAllocation(uint64_t address) {
  uint64_t id = 0;
  if (driver().cuPointerGetAttribute(&id, kBufferId, address) != kSuccess)
    return std::nullopt;
  return id;
}

bool isCurrentContextGreen() {
  Handle green = nullptr;
  return driver().cuStreamGetGreenCtx &&
         driver().cuStreamGetGreenCtx(nullptr, &green) == kSuccess && green;
}

std::optional<unsigned> multiprocessorsOf(Handle context) {
  DeviceResource resource = {};
  if (!driver().cuCtxGetDevResource ||
      driver().cuCtxGetDevResource(context, &resource, kMultiprocessorResource) != kSuccess)
    return std::nullopt;
  return resource.multiprocessors;
}

} // namespace

Context::Context(Handle handle, int device, std::optional<uint64_t> id)
    : self(handle), ordinal(device), id(id) {
  OutsideCapture outside;
  if (isCurrentContextGreen()) {
    parent = &primary(device);
    partition = multiprocessorsOf(handle);
  }
  if (!driver().cuCtxGetId && driver().cuMemAlloc(&marker, 1) == kSuccess)
    this->id = idOfAllocation(marker);
}

bool Context::hasId(std::optional<uint64_t> found) const {
  // A context in which a kernel has faulted may give no id. The next call reports the fault.
  return marker ? idOfAllocation(marker) == id : !found || found == id;
}

Context *Context::find(Handle handle) {
  const Driver &api = driver();
  std::optional<uint64_t> id;
  if (api.cuCtxGetId) {
    uint64_t number = 0;
    Result result = api.cuCtxGetId(handle, &number);
    if (result == kContextIsDestroyed)
      return nullptr;
    if (result == kSuccess)
      id = number;
  }

  Registry &known = registry();
  Context *recent = known.recent.load(std::memory_order_acquire);
  if (recent && recent->self == handle && recent->hasId(id))
    return recent;
  std::scoped_lock lock(known.mutex);
  Context *&context = known.contexts[handle];
  if (context && context->hasId(id)) {
    known.recent.store(context, std::memory_order_release);
    return context;
  }
  ContextScope scope(handle);
  int device = 0;
  Result result = api.cuCtxGetDevice(&device);
  if (result == kContextIsDestroyed)
    return nullptr;
  check(result, "looking at a context");
  context = new Context(handle, device, id);
  return context;
}

Context &Context::primary(int device) {
  Registry &known = registry();
  std::unique_lock lock(known.mutex);
  Handle handle = known.primaries[device];
  lock.unlock();
  if (Context *context = handle ? find(handle) : nullptr)
    return *context;

  // Threads that race here get the same context, and it is never released.
  check(driver().cuDevicePrimaryCtxRetain(&handle, device), "making a context");
  lock.lock();
  known.primaries[device] = handle;
  Context *context = find(handle);
  if (!context)
    fail(kContextIsDestroyed, "making a context");
  return *context;
}

void Context::retire(Handle module) {
  std::scoped_lock lock(retiredMutex);
  retired.push_back(module);
}

void Context::unloadRetired() {
  std::vector<Handle> modules;
  {
    std::scoped_lock lock(retiredMutex);
    modules.swap(retired);
  }
  for (Handle module : modules)
    release(driver().cuModuleUnload, module);
}

} // namespace tilewright::runtime
