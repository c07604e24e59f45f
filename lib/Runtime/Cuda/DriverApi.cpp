#include "DriverApi.h"

#include "tilewright/Runtime/Cuda/CudaDevice.h"

#include <dlfcn.h>
#include <string>

namespace tilewright::runtime::cuda {
namespace {

constexpr int kOldestVersion = 11000;

const char *adviceFor(Result result) {
  switch (result) {
  case kOutOfMemory:
    return "Free some GPU memory, for example with torch.cuda.empty_cache().";
  case kNotInitialized:
    return "CUDA does not survive a fork: start worker processes with the 'spawn' method.";
  case kStubLibrary:
    return "This libcuda is the toolkit's stub: take its folder out of LD_LIBRARY_PATH.";
  case kNoDevice:
    return "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or pass CPU arrays to use the simulator.";
  case kNoBinaryForGpu:
  case kUnsupportedPtxVersion:
    return "Unset TILEWRIGHT_TARGET, or update the NVIDIA driver.";
  case kJitCompilerNotFound:
    return "Install libnvidia-ptxjitcompiler, which is a part of the NVIDIA driver.";
  case kInvalidHandle:
    return "Check that the stream belongs to the tensors' device.";
  case kContextIsDestroyed:
    return "Use a stream whose context still exists.";
  case kLaunchOutOfResources:
    return "Use fewer warps, or cap the registers with maxnreg.";
  case kCooperativeLaunchTooLarge:
    return "Use a grid whose programs all fit on the GPU at once.";
  case kIllegalAddress:
  case kAssert:
  case kIllegalInstruction:
  case kMisalignedAddress:
  case kLaunchFailed:
    return "A kernel has faulted, most likely an earlier one, and this process can no longer use "
           "the GPU. CUDA_LAUNCH_BLOCKING=1 shows which; running it on CPU arrays shows the line.";
  case kSystemDriverMismatch:
    return "The driver's library and kernel module differ: reboot, or install the driver again.";
  default:
    return nullptr;
  }
}

DriverError explain(const Driver &api, Result result, const char *doing) {
  const char *name = nullptr;
  const char *meaning = nullptr;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  std::string message = std::string("CUDA failed while ") + doing + ": " +
                        (meaning ? meaning : "unknown error") + " (" +
                        (name ? name : "error " + std::to_string(result)) + ").";
  if (const char *advice = adviceFor(result))
    message += std::string(" ") + advice;
  return DriverError(message);
}

template <typename Pointer>
void resolve(void *library, const char *symbol, Pointer &function) {
  function = reinterpret_cast<Pointer>(dlsym(library, symbol));
  if (!function)
    throw DriverError(std::string("libcuda.so.1 lacks ") + symbol +
                      ": install the NVIDIA driver again.");
}

Driver open() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw DriverError(std::string("No NVIDIA driver was found (") + dlerror() +
                      "). Install it, or pass CPU arrays to use the simulator.");
  Driver api;
  resolve(library, "cuDriverGetVersion", api.cuDriverGetVersion);
  Result versioned = api.cuDriverGetVersion(&api.version);
#define TILEWRIGHT_RESOLVE(name, suffix, since, parameters)                                        \
  if (api.version >= (since))                                                                      \
    resolve(library, #name #suffix, api.name);
  TILEWRIGHT_REQUIRED_CUDA_FUNCTIONS(TILEWRIGHT_RESOLVE)
#undef TILEWRIGHT_RESOLVE
#define TILEWRIGHT_LOOK_UP(name, suffix, since, parameters)                                        \
  if (api.version >= (since))                                                                      \
    api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name #suffix));
  TILEWRIGHT_OPTIONAL_CUDA_FUNCTIONS(TILEWRIGHT_LOOK_UP)
#undef TILEWRIGHT_LOOK_UP
  if (Dl_info found; dladdr(reinterpret_cast<void *>(api.cuInit), &found))
    api.path = found.dli_fname;

  if (versioned != kSuccess)
    throw explain(api, versioned, "starting the driver");
  if (api.version < kOldestVersion)
    throw DriverError("The NVIDIA driver is for CUDA " + std::to_string(api.version / 1000) + "." +
                      std::to_string(api.version % 1000 / 10) +
                      ". Update it to one for CUDA 11.0 or later.");
  if (Result result = api.cuInit(0); result != kSuccess)
    throw explain(api, result, "starting the driver");
  return api;
}

} // namespace

const Driver &driver() {
  static const Driver &api = *new Driver(open());
  return api;
}

void fail(Result result, const char *doing) { throw explain(driver(), result, doing); }

} // namespace tilewright::runtime::cuda
