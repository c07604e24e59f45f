#include "CudaFunction.h"

#include "tilewright/Runtime/Cuda/CudaDevice.h"

#include <bit>

namespace tilewright::runtime {

using namespace cuda;

namespace {

/// A function must ask for more than these.
constexpr unsigned kPortableSharedBytes = 48 * 1024;
constexpr unsigned kPortableClusterSize = 8;

constexpr int kFirstVersionWithEarlyStartInGraphs = 12030;

constexpr size_t kLogBytes = 16384;

/// Whether a launch that failed so might succeed with smaller clusters, or with none.
bool mayBlameClusters(Result result) {
  return result == kInvalidClusterSize || result == kLaunchOutOfResources ||
         result == kCooperativeLaunchTooLarge || result == kNotSupported || result == kInvalidValue;
}

} // namespace

Handle loadModule(const Context &context, const std::string &image) {
  ContextScope scope(context.handle());
  OutsideCapture outside;
  std::string log(kLogBytes, '\0');
  // The options matter only if the image is PTX.
  std::array options = {kErrorLogBuffer, kErrorLogBufferSize, kGenerateLineInfo};
  std::array<void *, options.size()> values = {log.data(), std::bit_cast<void *>(kLogBytes - 1),
                                               std::bit_cast<void *>(size_t(1))};
  Handle module = nullptr;
  Result result = driver().cuModuleLoadDataEx(&module, image.c_str(), options.size(),
                                              options.data(), values.data());
  if (result == kInvalidPtx)
    throw AssemblerError(log.substr(0, log.find('\0')));
  check(result, "loading a kernel");
  return module;
}

CudaFunction::CudaFunction(Context &first, const CompiledKernel &kernel, std::string image)
    : api(driver()), image(std::move(image)), entry(kernel.entry), threads(kernel.plan.threads),
      sharedBytes(kernel.plan.sharedBytes), clusterSize(kernel.plan.clusterSize),
      waitsFirst(kernel.plan.awaitsPredecessor),
      waits(kernel.ptx.find("griddepcontrol.wait") != std::string::npos), firstContext(&first) {
  std::scoped_lock lock(mutex);
  firstInstance = &loadInto(first);
}

CudaFunction::~CudaFunction() {
  for (auto &[context, instance] : instances)
    if (instance.module && !staysLoaded)
      context->retire(instance.module);
}

CudaFunction::Instance &CudaFunction::instanceIn(Context &context) {
  if (&context == firstContext)
    return *firstInstance;
  std::scoped_lock lock(mutex);
  return loadInto(context);
}

CudaFunction::Instance &CudaFunction::loadInto(Context &context) {
  Instance &instance = instances[&context];
  if (instance.function)
    return instance;
  if (context.isGreen()) {
    instance.function = loadInto(context.owner()).function;
    return instance;
  }
  ContextScope scope(context.handle());
  Handle module = loadModule(context, image);
  try {
    instance.function = prepare(module);
  } catch (const DriverError &) {
    context.retire(module);
    throw;
  }
  instance.module = module;
  return instance;
}

Handle CudaFunction::prepare(Handle module) {
  OutsideCapture outside;
  Handle function = nullptr;
  check(api.cuModuleGetFunction(&function, module, entry.c_str()), "finding a kernel's entry");
  if (sharedBytes > kPortableSharedBytes)
    check(api.cuFuncSetAttribute(function, kMaxDynamicSharedBytes, int(sharedBytes)),
          "reserving shared memory");
  // A device that refuses this refuses the launch too, which has a way out.
  if (clusterSize > kPortableClusterSize)
    api.cuFuncSetAttribute(function, kNonPortableClusterSizeAllowed, 1);
  auto attribute = [&](FunctionAttribute which) {
    int value = 0;
    check(api.cuFuncGetAttribute(&value, which, function), "reading a kernel's attributes");
    return unsigned(value);
  };
  if (used.registers == 0)
    used = {.registers = attribute(kNumRegisters), .localBytes = attribute(kLocalSizeBytes)};
  return function;
}

bool CudaFunction::startsEarly(const Destination &destination) const {
  // A kernel that never waits could read stale values. It could also end before the one ahead of
  // it, which the next kernel, having waited only for this one, would then overtake.
  if (!waits || !api.cuLaunchKernelEx)
    return false;
  const Queue &queue = destination.queue;
  if (destination.isCapturing)
    return queue.mayStartEarly && api.version >= kFirstVersionWithEarlyStartInGraphs;
  // While threads make and destroy streams, driver 580 can leave an early kernel in one of them
  // waiting for ever. So only the default stream, which is never destroyed, gets them unasked.
  bool isDefaultStream = !queue.stream && !destination.context->isGreen();
  return queue.mayStartEarly || (waitsFirst && !queue.isCooperative && isDefaultStream);
}

bool CudaFunction::hasRoomForCluster(Handle function, const std::array<uint32_t, 3> &blocks,
                                     const Destination &destination) const {
  // The answer is for the current context, even where that is a green one.
  ContextScope scope(destination.context->handle());
  OutsideCapture outside;
  LaunchConfig config = {blocks, {threads, 1, 1}, sharedBytes, destination.queue.stream};
  int largest = 0;
  return !api.cuOccupancyMaxPotentialClusterSize ||
         api.cuOccupancyMaxPotentialClusterSize(&largest, function, &config) != kSuccess ||
         unsigned(largest) >= clusterSize;
}

Result CudaFunction::submit(Handle function, const std::array<uint32_t, 3> &blocks,
                            void **parameters, const Destination &destination) const {
  const Queue &queue = destination.queue;
  bool isEarly = startsEarly(destination);
  if (clusterSize == 1 && !isEarly) {
    if (queue.isCooperative)
      return api.cuLaunchCooperativeKernel(function, blocks[0], blocks[1], blocks[2], threads, 1, 1,
                                           sharedBytes, queue.stream, parameters);
    return api.cuLaunchKernel(function, blocks[0], blocks[1], blocks[2], threads, 1, 1, sharedBytes,
                              queue.stream, parameters, nullptr);
  }
  if (!api.cuLaunchKernelEx)
    return kNotSupported;

  std::array<LaunchAttribute, 3> attributes;
  unsigned count = 0;
  if (clusterSize > 1)
    attributes[count++] = {kClusterDimension, {clusterSize, 1, 1}};
  if (queue.isCooperative)
    attributes[count++] = {kCooperative, {1}};
  if (isEarly)
    attributes[count++] = {kProgrammaticStreamSerialization, {1}};
  LaunchConfig config = {blocks,       {threads, 1, 1},   sharedBytes,
                         queue.stream, attributes.data(), count};
  return api.cuLaunchKernelEx(&config, function, parameters, nullptr);
}

bool CudaFunction::launch(const std::array<uint32_t, 3> &blocks, std::span<void *> parameters,
                          const Destination &destination) {
  if (blocks[0] == 0 || blocks[1] == 0 || blocks[2] == 0)
    return true;
  Instance &instance = instanceIn(*destination.context);
  if (instance.refusesClusters)
    return false;

  if (!instance.hasRun) {
    // A launch that fails may spoil a capture, so there the driver is asked beforehand.
    if (destination.isCapturing && clusterSize > 1 &&
        !hasRoomForCluster(instance.function, blocks, destination))
      return false;
    // The caller has just waited for a kernel to load, so this is the moment for a pause.
    if (!destination.isCapturing)
      destination.context->owner().unloadRetired();
  }

  ContextScope scope(destination.contextToEnter);
  Result result = submit(instance.function, blocks, parameters.data(), destination);
  if (clusterSize > 1 && mayBlameClusters(result)) {
    // The other errors may come from this launch's grid alone.
    if (result == kInvalidClusterSize || result == kLaunchOutOfResources)
      instance.refusesClusters = true;
    return false;
  }
  check(result, "launching a kernel");
  instance.hasRun.store(true, std::memory_order_relaxed);
  if (destination.isCapturing || destination.context->isGreen())
    staysLoaded.store(true, std::memory_order_relaxed);
  return true;
}

} // namespace tilewright::runtime
