// A stand-in for libcuda.so.1 that runs kernels on the simulator, so that the runtime's GPU path
// can be tested without a GPU. It is as strict as the driver about contexts and shared memory.
//
// It has two devices, whose memory is the host's. Its clock advances a microsecond for each memory
// request of a warp. The variables MOCK_CUDA_* change what it reports and what it refuses, and
// `mockValue` gives tests its counters and switches.
//
// Beside the primary contexts it has a program's own and green ones, and gives a destroyed one's
// handle to the next. Any number may be passed for a stream, which then suits every context.
//
// Under a second name it is the driver's assembler, whose version is MOCK_ASSEMBLER_VERSION.

#include "DriverApi.h"
#include "tilewright/Simulator/Simulator.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <unistd.h>
#include <utility>
#include <vector>

using namespace tilewright;
using namespace tilewright::runtime::cuda;

namespace {

constexpr int kDevices = 2;
constexpr std::string_view kCubinMark = "\177ELF";

/// The driver for CUDA 12.5 gives no context for a green stream.
constexpr int kVersionThatHidesGreenContexts = 12050;

int setting(const char *name, int fallback) {
  const char *text = std::getenv(name);
  return text ? std::atoi(text) : fallback;
}

struct Context {
  int device;
  /// Zero once the context is destroyed.
  uint64_t id;
  /// A green context's primary one.
  Context *parent = nullptr;
  unsigned multiprocessors = sim::kMultiprocessors;
  unsigned largestCluster = setting("MOCK_CUDA_LARGEST_CLUSTER", 16);

  /// The id of the context that holds the modules, memory and events.
  uint64_t owner() const { return parent ? parent->id : id; }
};

struct Allocation {
  size_t bytes;
  int device;
  bool isPinned;
  uint64_t owner;
  uint64_t id;
};

struct Event {
  uint64_t owner;
  int64_t microseconds = 0;
};

/// A module, and also its one function.
struct Module {
  sim::Module code;
  uint64_t owner;
  std::string entry;
  unsigned maxSharedBytes = 48 * 1024;
};

struct Assembly {
  std::string ptx;
  std::string cubin;
  std::string log;
};

struct State {
  std::recursive_mutex mutex;
  /// The primary ones come first.
  std::deque<Context> contexts = {{0, 1}, {1, 2}};
  std::map<Handle, Context *> streams;
  uint64_t lastId = kDevices;
  std::map<uint64_t, Allocation> allocations;
  std::map<std::string, int64_t, std::less<>> values;
  pid_t initializedBy = 0;
  Result stickyError = kSuccess;
};

State &state() {
  static auto &instance = *new State;
  return instance;
}

thread_local std::vector<Context *> contextStack;
thread_local int captureMode = 0;

Context *currentContext() { return contextStack.empty() ? nullptr : contextStack.back(); }

int64_t &value(const char *name) {
  std::scoped_lock lock(state().mutex);
  return state().values[name];
}

Context &asContext(Handle handle) { return *static_cast<Context *>(handle); }

/// Null for a stream that was not made here.
Context *makerOf(Handle stream) {
  std::scoped_lock lock(state().mutex);
  auto found = state().streams.find(stream);
  return found == state().streams.end() ? nullptr : found->second;
}

Context *contextOf(Handle stream) { return makerOf(stream) ? makerOf(stream) : currentContext(); }

bool isCapturing(Handle stream) {
  if (stream)
    return value("capturing") == std::bit_cast<int64_t>(stream);
  return currentContext()->parent && value("capturing_green_default");
}

/// Counts a call that would spoil any capture that was going on, on whichever stream.
void noteUnsafeCall() { value("unsafe_calls") += captureMode != kCaptureModeRelaxed; }

/// Runs the body of a call that needs a context.
Result inContext(auto body) {
  std::scoped_lock lock(state().mutex);
  if (state().initializedBy != getpid())
    return kNotInitialized;
  if (!currentContext())
    return kInvalidContext;
  if (!currentContext()->id)
    return kContextIsDestroyed;
  if (state().stickyError != kSuccess)
    return state().stickyError;
  try {
    if constexpr (std::is_void_v<decltype(body())>)
      return body(), kSuccess;
    else
      return body();
  } catch (const std::invalid_argument &) {
    return kInvalidValue;
  }
}

/// Runs the body of a call whose stream must suit the current context.
Result onStream(Handle stream, auto body) {
  std::scoped_lock lock(state().mutex);
  if (currentContext() && contextOf(stream)->owner() != currentContext()->owner())
    return kInvalidHandle;
  return inContext(body);
}

Result allocate(uint64_t *address, size_t bytes, bool isPinned) {
  return inContext([&] {
    noteUnsafeCall();
    if (bytes == 0 || value("full"))
      return bytes == 0 ? kInvalidValue : kOutOfMemory;
    *address = std::bit_cast<uint64_t>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
    state().allocations[*address] = {bytes, currentContext()->device, isPinned,
                                     currentContext()->owner(), ++state().lastId};
    ++value("allocations");
    return kSuccess;
  });
}

Result run(Module &module, const LaunchConfig &config, unsigned clusterSize, void **parameters) {
  Context *context = contextOf(config.stream);
  if (module.owner != context->owner())
    return kInvalidHandle;
  if (config.sharedBytes > module.maxSharedBytes || config.blocks[0] == 0)
    return kInvalidValue;
  if (clusterSize > context->largestCluster) {
    ++value("refusals");
    value("spoilt_captures") += isCapturing(config.stream);
    return kInvalidClusterSize;
  }
  ++value("launches");
  value("stream") = std::bit_cast<int64_t>(config.stream);
  value("device") = context->device;
  value("context") = std::bit_cast<int64_t>(context);
  value("blocks") = config.blocks[0];
  value("cluster") = clusterSize;
  if (value("dry") || isCapturing(config.stream))
    return kSuccess;

  sim::Launch launch = {
      .entry = module.entry,
      .blocks = config.blocks,
      .threads = config.threads[0],
      .clusterSize = clusterSize,
      .sharedBytes = config.sharedBytes,
      .parameters = {parameters, module.code.parameterBytes(module.entry).size()},
      .collectsStatistics = true,
  };
  for (const auto &[address, allocation] : state().allocations)
    if (allocation.isPinned || allocation.owner == context->owner())
      launch.regions.push_back({"memory", address, allocation.bytes, address});
  try {
    for (const sim::LineStatistics &line : module.code.run(launch).statistics)
      value("microseconds") += int64_t(line.globalRequests);
  } catch (const sim::Fault &) {
    // As on a GPU, the launch succeeds and all that follows fails.
    state().stickyError = kIllegalAddress;
  }
  return kSuccess;
}

Module &asModule(Handle handle) { return *static_cast<Module *>(handle); }
Event &asEvent(Handle handle) { return *static_cast<Event *>(handle); }
Assembly &asAssembly(Handle handle) { return *static_cast<Assembly *>(handle); }

/// The assembler's complaint, or an empty string.
std::string complaintAbout(std::string_view ptx) {
  try {
    sim::Module::parse(ptx);
  } catch (const sim::InvalidPtx &error) {
    return error.what();
  }
  return "";
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

// Declared first, so that a definition with other parameters does not compile.
#define DECLARE(name, suffix, since, parameters) Result name##suffix parameters;
TILEWRIGHT_CUDA_FUNCTIONS(DECLARE)

int64_t *mockValue(const char *name) { return &value(name); }

/// A green context if `multiprocessors` is not zero, and otherwise one of the program's own.
Handle mockCreateContext(int device, unsigned multiprocessors, unsigned largestCluster) {
  std::scoped_lock lock(state().mutex);
  std::deque<Context> &contexts = state().contexts;
  auto unused = std::ranges::find(contexts.begin() + kDevices, contexts.end(), 0, &Context::id);
  Context &context = unused == contexts.end() ? contexts.emplace_back() : *unused;
  context = {.device = device, .id = ++state().lastId, .largestCluster = largestCluster};
  if (multiprocessors) {
    context.parent = &contexts.at(device);
    context.multiprocessors = multiprocessors;
  }
  return &context;
}

Result cuInit(unsigned) {
  if (!state().initializedBy)
    state().initializedBy = getpid();
  return Result(setting("MOCK_CUDA_INIT_ERROR", kSuccess));
}
Result cuDriverGetVersion(int *version) {
  return *version = setting("MOCK_CUDA_VERSION", 12080), kSuccess;
}
Result cuGetErrorName(Result, const char **name) { return *name = "CUDA_ERROR_MOCK", kSuccess; }
Result cuGetErrorString(Result, const char **text) { return *text = "a mock error", kSuccess; }

Result cuDeviceGetCount(int *count) { return *count = kDevices, kSuccess; }
Result cuDeviceGet(int *device, int ordinal) {
  return *device = ordinal, ordinal >= 0 && ordinal < kDevices ? kSuccess : kInvalidValue;
}
Result cuDeviceGetName(char *name, int size, int) {
  return std::strncpy(name, "Mock GPU", size), kSuccess;
}
Result cuDeviceGetAttribute(int *result, DeviceAttribute attribute, int) {
  int capability = setting("MOCK_CUDA_CAPABILITY", 90);
  std::map<DeviceAttribute, int> attributes = {
      {kCapabilityMajor, capability / 10},
      {kCapabilityMinor, capability % 10},
      {kMultiprocessorCount, sim::kMultiprocessors},
      {kMaxSharedPerBlockOptIn, (capability == 90 ? 227 : 99) * 1024},
      {kL2CacheSize, 4096},
      {kClockRate, 1000000},
      {kMemoryClockRate, 1000000},
      {kMemoryBusWidth, 4096},
  };
  return *result = attributes[attribute], kSuccess;
}

Result cuDevicePrimaryCtxRetain(Handle *context, int device) {
  std::scoped_lock lock(state().mutex);
  Context &primary = state().contexts.at(device);
  if (!primary.id)
    primary.id = ++state().lastId;
  return *context = &primary, kSuccess;
}
/// Also resets a primary context.
Result cuCtxDestroy_v2(Handle context) {
  std::scoped_lock lock(state().mutex);
  uint64_t id = std::exchange(asContext(context).id, 0);
  std::erase_if(state().allocations, [&](const auto &each) { return each.second.owner == id; });
  return kSuccess;
}
Result cuCtxGetId(Handle context, uint64_t *id) {
  return *id = asContext(context).id, *id ? kSuccess : kContextIsDestroyed;
}
Result cuCtxFromGreenCtx(Handle *context, Handle green) { return *context = green, kSuccess; }
Result cuCtxGetDevResource(Handle context, DeviceResource *resource, int) {
  return resource->multiprocessors = asContext(context).multiprocessors, kSuccess;
}
Result cuCtxGetCurrent(Handle *context) { return *context = currentContext(), kSuccess; }
Result cuCtxSetCurrent(Handle context) {
  if (!contextStack.empty())
    contextStack.pop_back();
  return cuCtxPushCurrent_v2(context);
}
Result cuCtxPushCurrent_v2(Handle context) {
  return contextStack.push_back(static_cast<Context *>(context)), kSuccess;
}
Result cuCtxPopCurrent_v2(Handle *context) {
  if (!currentContext())
    return kInvalidContext;
  return *context = currentContext(), contextStack.pop_back(), kSuccess;
}
Result cuCtxGetDevice(int *device) {
  return inContext([&] { *device = currentContext()->device; });
}

int nvPTXCompilerGetVersion(int *major, int *minor) {
  int version = setting("MOCK_ASSEMBLER_VERSION", setting("MOCK_CUDA_VERSION", 12080));
  return *major = version / 1000, *minor = version % 1000 / 10, 0;
}
int nvPTXCompilerCreate(Handle *handle, size_t size, const char *ptx) {
  return *handle = new Assembly{{ptx, size}}, 0;
}
int nvPTXCompilerCompile(Handle handle, int, const char *const *options) {
  std::scoped_lock lock(state().mutex);
  ++value("assembled");
  auto &[ptx, cubin, log] = asAssembly(handle);
  cubin = std::string(kCubinMark) + ptx;
  log = complaintAbout(ptx);
  if (ptx.find(".target sm_90a") != std::string::npos &&
      options[0] != std::string("--gpu-name=sm_90a"))
    log = "the PTX is for another GPU";
  if (value("assembler_refuses"))
    log = "the GPU is unknown";
  return log.empty() ? 0 : 1;
}
int nvPTXCompilerGetCompiledProgramSize(Handle handle, size_t *size) {
  return *size = asAssembly(handle).cubin.size(), 0;
}
int nvPTXCompilerGetCompiledProgram(Handle handle, char *cubin) {
  return asAssembly(handle).cubin.copy(cubin, std::string::npos), 0;
}
int nvPTXCompilerGetErrorLogSize(Handle handle, size_t *size) {
  return *size = asAssembly(handle).log.size(), 0;
}
int nvPTXCompilerGetErrorLog(Handle handle, char *log) {
  return asAssembly(handle).log.copy(log, std::string::npos), 0;
}
int nvPTXCompilerDestroy(Handle *handle) { return delete &asAssembly(*handle), 0; }

Result cuModuleLoadDataEx(Handle *handle, const void *image, unsigned count, JitOption *options,
                          void **values) {
  return inContext([&] {
    noteUnsafeCall();
    std::string_view text = static_cast<const char *>(image);
    if (text.starts_with(kCubinMark)) {
      text.remove_prefix(kCubinMark.size());
    } else if (std::string log = complaintAbout(text); !log.empty()) {
      for (unsigned index = 0; index < count; ++index)
        if (options[index] == kErrorLogBuffer)
          log.copy(static_cast<char *>(values[index]), 1000);
      return kInvalidPtx;
    }
    *handle = new Module{sim::Module::parse(text), currentContext()->owner()};
    ++value("modules");
    return kSuccess;
  });
}
Result cuModuleUnload(Handle handle) {
  return inContext([&] {
    noteUnsafeCall();
    // The driver may crash here.
    if (asModule(handle).owner != currentContext()->owner())
      std::abort();
    delete &asModule(handle), --value("modules");
  });
}
Result cuModuleGetFunction(Handle *function, Handle handle, const char *name) {
  return inContext([&] {
    asModule(handle).code.parameterBytes(name);
    asModule(handle).entry = name;
    *function = handle;
  });
}
Result cuFuncGetAttribute(int *result, FunctionAttribute attribute, Handle) {
  return *result = attribute == kNumRegisters ? 40 : 8, kSuccess;
}
Result cuFuncSetAttribute(Handle function, FunctionAttribute attribute, int amount) {
  if (attribute == kMaxDynamicSharedBytes)
    asModule(function).maxSharedBytes = amount;
  return kSuccess;
}

Result cuOccupancyMaxPotentialClusterSize(int *size, Handle, const LaunchConfig *config) {
  return onStream(config->stream, [&] { *size = int(contextOf(config->stream)->largestCluster); });
}

Result cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **parameters, void **) {
  static int64_t &isSkipping = value("skipping");
  if (isSkipping)
    return kSuccess;
  return onStream(config->stream, [&] {
    unsigned clusterSize = 1;
    for (const LaunchAttribute &each : std::span(config->attributes, config->attributeCount)) {
      if (each.id == kClusterDimension)
        clusterSize = each.value[0];
      value("cooperative") += each.id == kCooperative;
      value("early") += each.id == kProgrammaticStreamSerialization;
    }
    return run(asModule(function), *config, clusterSize, parameters);
  });
}
Result cuLaunchKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned threads,
                      unsigned, unsigned, unsigned sharedBytes, Handle stream, void **parameters,
                      void **) {
  LaunchConfig config = {{x, y, z}, {threads, 1, 1}, sharedBytes, stream};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}
Result cuLaunchCooperativeKernel(Handle function, unsigned x, unsigned y, unsigned z,
                                 unsigned threads, unsigned, unsigned, unsigned sharedBytes,
                                 Handle stream, void **parameters) {
  LaunchAttribute attribute = {kCooperative, {1}};
  LaunchConfig config = {{x, y, z}, {threads, 1, 1}, sharedBytes, stream, &attribute, 1};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}
Result cuTensorMapEncodeTiled(void *map, TensorMapType type, uint32_t rank, void *base,
                              const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                              const uint32_t *, int, TensorMapSwizzle swizzle, int, int) {
  if (setting("MOCK_CUDA_REFUSES_MAPS", 0))
    return kInvalidValue;
  return inContext([&] {
    using enum ElementKind;
    std::map<int, std::pair<ElementKind, unsigned>> types = {
        {kUint8, {Unsigned, 1}},  {kUint16, {Unsigned, 2}}, {kUint32, {Unsigned, 4}},
        {kUint64, {Unsigned, 8}}, {kFloat16, {Float, 2}},   {kFloat32, {Float, 4}},
        {kBfloat16, {BFloat, 2}}};
    auto [kind, bytes] = types.at(type);
    std::array<unsigned, 4> swizzles = {0, 32, 64, 128};
    sim::encodeTensorMap(map, {std::bit_cast<uint64_t>(base),
                               bytes,
                               {extents, rank},
                               {strides, rank - 1},
                               {box, rank},
                               swizzles.at(swizzle),
                               kind});
    if (setting("MOCK_CUDA_CAPABILITY", 90) >= 100)
      static_cast<uint64_t *>(map)[1] |= 1 << 21;
  });
}

Result cuMemAlloc_v2(uint64_t *address, size_t bytes) { return allocate(address, bytes, false); }
Result cuMemAllocHost_v2(uint64_t *address, size_t bytes) { return allocate(address, bytes, true); }
Result cuMemFree_v2(uint64_t address) {
  std::scoped_lock lock(state().mutex);
  noteUnsafeCall();
  if (!currentContext())
    return kInvalidContext;
  if (!state().allocations.erase(address))
    return kInvalidValue;
  --value("allocations");
  return std::free(std::bit_cast<void *>(address)), kSuccess;
}
Result cuPointerGetAttribute(void *result, PointerAttribute attribute, uint64_t address) {
  std::scoped_lock lock(state().mutex);
  for (const auto &[begin, each] : state().allocations)
    if (address - begin < each.bytes) {
      if (attribute == kBufferId)
        *static_cast<uint64_t *>(result) = each.id;
      else if (attribute == kRangeStart || attribute == kRangeSize)
        *static_cast<uint64_t *>(result) = attribute == kRangeStart ? begin : each.bytes;
      else
        *static_cast<int *>(result) = attribute == kDeviceOrdinal ? each.device : 2 - each.isPinned;
      return kSuccess;
    }
  return kInvalidValue;
}
Result cuMemcpyAsync(uint64_t target, uint64_t source, size_t bytes, Handle stream) {
  return onStream(stream, [&] {
    std::memcpy(std::bit_cast<void *>(target), std::bit_cast<void *>(source), bytes);
  });
}
Result cuMemsetD8Async(uint64_t target, unsigned char byte, size_t bytes, Handle stream) {
  return onStream(stream, [&] { std::memset(std::bit_cast<void *>(target), byte, bytes); });
}

Result cuStreamCreate(Handle *stream, unsigned) {
  return inContext([&] { state().streams[ *stream = new char] = currentContext(); });
}
Result cuStreamGetCtx(Handle stream, Handle *context) {
  Context *maker = makerOf(stream);
  if (maker && maker->parent && setting("MOCK_CUDA_VERSION", 0) == kVersionThatHidesGreenContexts)
    return kNotSupported;
  return *context = maker, kSuccess;
}
Result cuStreamGetGreenCtx(Handle stream, Handle *green) {
  Context *context = contextOf(stream);
  return *green = context && context->parent ? context : nullptr, kSuccess;
}
Result cuStreamGetId(Handle stream, uint64_t *id) {
  return *id = reinterpret_cast<uint64_t>(stream), kSuccess;
}
Result cuStreamIsCapturing(Handle stream, int *status) {
  return onStream(stream, [&] { *status = isCapturing(stream); });
}
Result cuStreamSynchronize(Handle stream) { return onStream(stream, noteUnsafeCall); }
Result cuStreamWaitEvent(Handle stream, Handle, unsigned) {
  return onStream(stream, [] { ++value("waits"); });
}
Result cuThreadExchangeStreamCaptureMode(int *mode) {
  return std::swap(*mode, captureMode), kSuccess;
}

Result cuEventCreate(Handle *event, unsigned) {
  return inContext([&] { *event = new Event{currentContext()->owner()}, ++value("events"); });
}
Result cuEventDestroy_v2(Handle event) {
  return inContext([&] { delete &asEvent(event), --value("events"); });
}
Result cuEventRecord(Handle event, Handle stream) {
  return onStream(stream, [&] {
    asEvent(event).microseconds = value("microseconds");
    return asEvent(event).owner == currentContext()->owner() ? kSuccess : kInvalidHandle;
  });
}
Result cuEventSynchronize(Handle) { return inContext(noteUnsafeCall); }
Result cuEventElapsedTime(float *milliseconds, Handle start, Handle end) {
  if (value("busy"))
    return kNotReady;
  *milliseconds = float(asEvent(end).microseconds - asEvent(start).microseconds) / 1000;
  return kSuccess;
}
}
#pragma GCC visibility pop
