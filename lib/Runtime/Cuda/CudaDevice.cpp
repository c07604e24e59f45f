#include "tilewright/Runtime/Cuda/CudaDevice.h"

#include "Assembler.h"
#include "Context.h"
#include "CudaFunction.h"
#include "DriverApi.h"
#include "tilewright/Support/Gpu.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

namespace tilewright::runtime {

using namespace cuda;

namespace {

/// A plan with clusters of two would start none on a single multiprocessor.
constexpr unsigned kLeastMultiprocessors = 2;

/// Null for a default stream, or if the driver cannot tell.
Handle contextOf(Handle stream) {
  const Driver &api = driver();
  if (std::bit_cast<uintptr_t>(stream) <= kPerThreadStream || !api.cuStreamGetCtx)
    return nullptr;
  Handle context = nullptr;
  Result result = api.cuStreamGetCtx(stream, &context);
  // Some drivers for CUDA 12 give a green stream's context only in this way.
  if (Handle green = nullptr; result == kNotSupported && api.cuStreamGetGreenCtx &&
                              api.cuCtxFromGreenCtx &&
                              api.cuStreamGetGreenCtx(stream, &green) == kSuccess)
    result = api.cuCtxFromGreenCtx(&context, green);
  check(result, "finding a stream's context");
  return context;
}

TensorMapType tensorMapType(ElementKind kind, unsigned elementBytes) {
  if (kind == ElementKind::BFloat)
    return kBfloat16;
  if (kind == ElementKind::Float)
    return elementBytes == 2 ? kFloat16 : kFloat32;
  return elementBytes == 8 ? kUint64 : TensorMapType(std::countr_zero(elementBytes));
}

TensorMapSwizzle tensorMapSwizzle(unsigned bytes) {
  return TensorMapSwizzle(std::bit_width(bytes / 32));
}

} // namespace

int CudaDevice::count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting the GPUs");
  return count;
}

std::string CudaDevice::driverPath() { return driver().path; }

CudaDevice &CudaDevice::get(int ordinal) {
  static std::mutex mutex;
  static auto &devices = *new std::map<int, CudaDevice *>;
  std::scoped_lock lock(mutex);
  CudaDevice *&device = devices[ordinal];
  if (!device)
    device = new CudaDevice(ordinal);
  return *device;
}

std::optional<int> CudaDevice::current() {
  int device = 0;
  if (driver().cuCtxGetDevice(&device) != kSuccess)
    return std::nullopt;
  return device;
}

std::optional<int> CudaDevice::locate(uint64_t address) {
  unsigned type = 0;
  int device = 0;
  if (driver().cuPointerGetAttribute(&type, kMemoryType, address) != kSuccess || type == 0 ||
      driver().cuPointerGetAttribute(&device, kDeviceOrdinal, address) != kSuccess)
    return std::nullopt;
  return device;
}

CudaDevice::CudaDevice(int ordinal) {
  const Driver &api = driver();
  check(api.cuDeviceGet(&handle, ordinal), "opening a GPU");
  auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, handle), "reading a GPU's properties");
    return unsigned(value);
  };
  std::array<char, 256> name = {};
  check(api.cuDeviceGetName(name.data(), name.size() - 1, handle), "reading a GPU's name");
  described = {.name = name.data(),
               .capability = attribute(kCapabilityMajor) * 10 + attribute(kCapabilityMinor),
               .driverVersion = unsigned(api.version),
               .multiprocessors = attribute(kMultiprocessorCount),
               .maxSharedBytes = attribute(kMaxSharedPerBlockOptIn),
               .l2Bytes = attribute(kL2CacheSize),
               .memoryClockKHz = attribute(kMemoryClockRate),
               .memoryBusBits = attribute(kMemoryBusWidth),
               .clockKHz = attribute(kClockRate)};
  if (described.capability < Gpu::kOldestCapability)
    throw DriverError(described.name + " has compute capability " +
                      std::to_string(described.capability / 10) + "." +
                      std::to_string(described.capability % 10) +
                      ". Use a GPU with 7.0 or later, or CPU arrays to use the simulator.");
}

Context &CudaDevice::contextFor(void *stream, void *current) {
  // CUDA's runtime may have made the primary context current without starting it.
  if (!holdsPrimary.load(std::memory_order_acquire)) {
    Context::primary(handle);
    holdsPrimary.store(true, std::memory_order_release);
  }
  if (Handle named = contextOf(stream)) {
    Context *context = Context::find(named);
    if (!context)
      fail(kContextIsDestroyed, "finding a stream's context");
    if (context->device() != handle)
      throw DriverError("The stream belongs to GPU " + std::to_string(context->device()) +
                        ", but the tensors are on GPU " + std::to_string(handle) +
                        ". Use a stream of their device.");
    return *context;
  }
  Context *context = current ? Context::find(current) : nullptr;
  return context && context->device() == handle ? *context : Context::primary(handle);
}

Destination CudaDevice::resolve(const Queue &queue) {
  const Driver &api = driver();
  Handle current = nullptr;
  check(api.cuCtxGetCurrent(&current), "finding the current context");
  Context &context = contextFor(queue.stream, current);
  Destination destination = {queue, described.multiprocessors, false, &context};
  if (std::optional<unsigned> count = context.multiprocessors())
    destination.multiprocessors =
        std::min(std::max(*count, kLeastMultiprocessors), described.multiprocessors);
  // A green context may be current on only one thread, and its streams work from its owner.
  if (current != context.handle() && current != context.owner().handle())
    destination.contextToEnter = context.owner().handle();

  // Only a green context's default stream can be captured.
  if (queue.stream || context.isGreen()) {
    ContextScope scope(destination.contextToEnter);
    int status = kCaptureStatusNone;
    check(api.cuStreamIsCapturing(queue.stream, &status), "looking at a stream");
    destination.isCapturing = status != kCaptureStatusNone;
  }
  return destination;
}

uint64_t CudaDevice::workspace(const Destination &destination) {
  // A graph may be replayed on any stream, beside any other launch.
  if (destination.isCapturing)
    return 0;
  uint64_t bytes = uint64_t{kWorkspaceBytesPerMultiprocessor} * described.multiprocessors;
  return destination.context->owner().workspaces().of(destination, bytes);
}

std::string CudaDevice::assemble(const std::string &ptx) {
  std::string gpuName = "sm_" + std::to_string(described.capability);
  if (ptx.find(".target " + gpuName + "a") != std::string::npos)
    gpuName += "a";
  try {
    // The driver loads PTX too, and then keeps the cubin in a cache of its own.
    return assembleWithDriver(ptx, gpuName).value_or(ptx);
  } catch (const AssemblerError &) {
    // The assembler's own interface may know fewer GPUs than the driver, which has the last word.
    Context &owner = resolve({}).context->owner();
    owner.retire(loadModule(owner, ptx));
    return ptx;
  }
}

std::unique_ptr<Function> CudaDevice::load(const CompiledKernel &kernel, const std::string &image) {
  return std::make_unique<CudaFunction>(*resolve({}).context, kernel, image);
}

bool CudaDevice::encode(TensorMap &map, const sim::TensorMapArguments &arguments,
                        const Destination &destination) {
  constexpr std::array<uint32_t, 5> kUnitSteps = {1, 1, 1, 1, 1};
  constexpr unsigned kFirstBlackwell = 100;
  constexpr unsigned kLastBlackwell = 129;
  // A later GPU may need the same care as Blackwell below, at another place in its maps.
  if (!driver().cuTensorMapEncodeTiled || described.capability > kLastBlackwell)
    return false;
  ContextScope scope(destination.contextToEnter);
  Result result = driver().cuTensorMapEncodeTiled(
      &map, tensorMapType(arguments.kind, arguments.elementBytes), arguments.extents.size(),
      std::bit_cast<void *>(arguments.base), arguments.extents.data(), arguments.strides.data(),
      arguments.box.data(), kUnitSteps.data(), kInterleaveNone,
      tensorMapSwizzle(arguments.swizzleBytes), kL2Promotion128, kFillZero);
  if (result == kInvalidValue || result == kNotSupported)
    return false;
  check(result, "encoding a tensor map");
  // Bit 85 lets Blackwell read up to 128 KiB past the base where it fills in zeros. Drivers set it
  // if the extents reach that far, as ours may for any tensor (NVIDIA's notes on driver 595.71).
  if (described.capability >= kFirstBlackwell)
    map.bytes[85 / 8] &= ~std::byte{1 << 85 % 8};
  return true;
}

std::optional<std::pair<uint64_t, uint64_t>> CudaDevice::allocationAround(uint64_t address) {
  ContextScope scope(resolve({}).contextToEnter);
  uint64_t begin = 0;
  size_t bytes = 0;
  if (driver().cuPointerGetAttribute(&begin, kRangeStart, address) != kSuccess ||
      driver().cuPointerGetAttribute(&bytes, kRangeSize, address) != kSuccess)
    return std::nullopt;
  return std::pair(begin, begin + bytes);
}

bool CudaDevice::isCapturing(void *stream) { return resolve({stream}).isCapturing; }

void CudaDevice::synchronize(void *stream) {
  ContextScope scope(resolve({stream}).contextToEnter);
  OutsideCapture outside;
  check(driver().cuStreamSynchronize(stream), "waiting for a stream");
}

void CudaDevice::order(void *stream, void *waiter) {
  Event event(*this);
  event.record(stream);
  event.holdUp(waiter);
}

void CudaDevice::copy(uint64_t target, uint64_t source, uint64_t bytes, void *stream) {
  ContextScope scope(resolve({stream}).contextToEnter);
  check(driver().cuMemcpyAsync(target, source, bytes, stream), "copying memory");
}

void CudaDevice::zero(uint64_t target, uint64_t bytes, void *stream) {
  ContextScope scope(resolve({stream}).contextToEnter);
  check(driver().cuMemsetD8Async(target, 0, bytes, stream), "zeroing memory");
}

Scratch::Scratch(CudaDevice &device, uint64_t bytes, void *stream)
    : owner(device.resolve({stream}).context->owner()) {
  ContextScope scope(owner.handle());
  OutsideCapture outside;
  Result result = driver().cuMemAlloc(&begin, bytes);
  if (result != kOutOfMemory) {
    check(result, "allocating memory");
    return;
  }
  onHost = std::make_unique_for_overwrite<char[]>(bytes);
  begin = std::bit_cast<uint64_t>(onHost.get());
}

Scratch::~Scratch() {
  if (isOnDevice())
    owner.release(driver().cuMemFree, begin);
}

Event::~Event() {
  if (handle)
    owner->release(driver().cuEventDestroy, handle);
}

void Event::record(void *stream) {
  Destination destination = device.resolve({stream});
  ContextScope scope(destination.contextToEnter);
  if (handle && owner != &destination.context->owner())
    owner->release(driver().cuEventDestroy, std::exchange(handle, nullptr));
  owner = &destination.context->owner();
  if (!handle)
    check(driver().cuEventCreate(&handle, 0), "making an event");
  check(driver().cuEventRecord(handle, stream), "recording an event");
}

void Event::holdUp(void *stream) {
  ContextScope scope(device.resolve({stream}).contextToEnter);
  check(driver().cuStreamWaitEvent(stream, handle, 0), "ordering two streams");
}

float Event::millisecondsSince(const Event &start) const {
  if (!handle || !start.handle)
    throw std::logic_error("an event has not been recorded");
  ContextScope scope(owner->handle());
  OutsideCapture outside;
  check(driver().cuEventSynchronize(handle), "waiting for an event");
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start.handle, handle), "reading an event");
  return milliseconds;
}

std::optional<float> Event::pollMillisecondsSince(const Event &start) const {
  if (!handle || !start.handle)
    throw std::logic_error("an event has not been recorded");
  ContextScope scope(owner->handle());
  OutsideCapture outside;
  float milliseconds = 0;
  Result result = driver().cuEventElapsedTime(&milliseconds, start.handle, handle);
  if (result == kNotReady)
    return std::nullopt;
  check(result, "reading an event");
  return milliseconds;
}

} // namespace tilewright::runtime
