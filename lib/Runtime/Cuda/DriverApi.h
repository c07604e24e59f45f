// The part of the CUDA Driver API that the runtime calls, declared here so that building needs no
// toolkit. A unit test holds these declarations against cuda.h where that is installed.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tilewright::runtime::cuda {

/// Contexts, modules, functions, streams and events.
using Handle = void *;

enum Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kStubLibrary = 34,
  kNoDevice = 100,
  kInvalidContext = 201,
  kNoBinaryForGpu = 209,
  kInvalidPtx = 218,
  kJitCompilerNotFound = 221,
  kUnsupportedPtxVersion = 222,
  kInvalidHandle = 400,
  kNotReady = 600,
  kIllegalAddress = 700,
  kLaunchOutOfResources = 701,
  kContextIsDestroyed = 709,
  kAssert = 710,
  kIllegalInstruction = 715,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kCooperativeLaunchTooLarge = 720,
  kNotSupported = 801,
  kSystemDriverMismatch = 803,
  kInvalidClusterSize = 912,
};

enum DeviceAttribute : int {
  kClockRate = 13,
  kMultiprocessorCount = 16,
  kMemoryClockRate = 36,
  kMemoryBusWidth = 37,
  kL2CacheSize = 38,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kMaxSharedPerBlockOptIn = 97,
};

enum FunctionAttribute : int {
  kLocalSizeBytes = 3,
  kNumRegisters = 4,
  kMaxDynamicSharedBytes = 8,
  kNonPortableClusterSizeAllowed = 14,
};

enum JitOption : int {
  kErrorLogBuffer = 5,
  kErrorLogBufferSize = 6,
  kGenerateLineInfo = 13,
};

enum PointerAttribute : int {
  kMemoryType = 2,
  kBufferId = 7,
  kDeviceOrdinal = 9,
  kRangeStart = 11,
  kRangeSize = 12,
};

enum LaunchAttributeId : int {
  kCooperative = 2,
  kClusterDimension = 4,
  kProgrammaticStreamSerialization = 6,
};

enum TensorMapType : int {
  kUint8 = 0,
  kUint16 = 1,
  kUint32 = 2,
  kUint64 = 4,
  kFloat16 = 6,
  kFloat32 = 7,
  kBfloat16 = 9
};
enum TensorMapSwizzle : int { kSwizzleNone = 0, kSwizzle32 = 1, kSwizzle64 = 2, kSwizzle128 = 3 };

constexpr int kCaptureStatusNone = 0;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kInterleaveNone = 0;
constexpr int kL2Promotion128 = 2;
constexpr int kFillZero = 0;
constexpr int kMultiprocessorResource = 1;
/// Handles up to this one name a default stream of whichever context is current.
constexpr uintptr_t kPerThreadStream = 2;

struct LaunchAttribute {
  LaunchAttributeId id;
  /// A union, of which only the members made of `unsigned`s are used.
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned sharedBytes;
  Handle stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

struct DeviceResource {
  alignas(8) std::array<std::byte, 96> header;
  unsigned multiprocessors;
  std::array<std::byte, 44> rest;
};

// X(name, suffix of the exported symbol, first driver version in which it is used, parameters)
#define TILEWRIGHT_REQUIRED_CUDA_FUNCTIONS(X)                                                      \
  X(cuInit, , 0, (unsigned))                                                                       \
  X(cuDriverGetVersion, , 0, (int *))                                                              \
  X(cuGetErrorName, , 0, (Result, const char **))                                                  \
  X(cuGetErrorString, , 0, (Result, const char **))                                                \
  X(cuDeviceGetCount, , 11000, (int *))                                                            \
  X(cuDeviceGet, , 11000, (int *, int))                                                            \
  X(cuDeviceGetName, , 11000, (char *, int, int))                                                  \
  X(cuDeviceGetAttribute, , 11000, (int *, DeviceAttribute, int))                                  \
  X(cuDevicePrimaryCtxRetain, , 11000, (Handle *, int))                                            \
  X(cuCtxGetCurrent, , 11000, (Handle *))                                                          \
  X(cuCtxGetDevice, , 11000, (int *))                                                              \
  X(cuCtxPushCurrent, _v2, 11000, (Handle))                                                        \
  X(cuCtxPopCurrent, _v2, 11000, (Handle *))                                                       \
  X(cuModuleLoadDataEx, , 11000, (Handle *, const void *, unsigned, JitOption *, void **))         \
  X(cuModuleUnload, , 11000, (Handle))                                                             \
  X(cuModuleGetFunction, , 11000, (Handle *, Handle, const char *))                                \
  X(cuFuncGetAttribute, , 11000, (int *, FunctionAttribute, Handle))                               \
  X(cuFuncSetAttribute, , 11000, (Handle, FunctionAttribute, int))                                 \
  X(cuLaunchKernel, , 11000,                                                                       \
    (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,         \
     void **, void **))                                                                            \
  X(cuLaunchCooperativeKernel, , 11000,                                                            \
    (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,         \
     void **))                                                                                     \
  X(cuPointerGetAttribute, , 11000, (void *, PointerAttribute, uint64_t))                          \
  X(cuMemAlloc, _v2, 11000, (uint64_t *, size_t))                                                  \
  X(cuMemFree, _v2, 11000, (uint64_t))                                                             \
  X(cuMemcpyAsync, , 11000, (uint64_t, uint64_t, size_t, Handle))                                  \
  X(cuMemsetD8Async, , 11000, (uint64_t, unsigned char, size_t, Handle))                           \
  X(cuStreamIsCapturing, , 11000, (Handle, int *))                                                 \
  X(cuStreamSynchronize, , 11000, (Handle))                                                        \
  X(cuStreamWaitEvent, , 11000, (Handle, Handle, unsigned))                                        \
  X(cuThreadExchangeStreamCaptureMode, , 11000, (int *))                                           \
  X(cuEventCreate, , 11000, (Handle *, unsigned))                                                  \
  X(cuEventDestroy, _v2, 11000, (Handle))                                                          \
  X(cuEventRecord, , 11000, (Handle, Handle))                                                      \
  X(cuEventSynchronize, , 11000, (Handle))                                                         \
  X(cuEventElapsedTime, , 11000, (float *, Handle, Handle))

// The runtime can do without each of these.
#define TILEWRIGHT_OPTIONAL_CUDA_FUNCTIONS(X)                                                      \
  X(cuStreamGetCtx, , 11000, (Handle, Handle *))                                                   \
  X(cuLaunchKernelEx, , 11080, (const LaunchConfig *, Handle, void **, void **))                   \
  X(cuOccupancyMaxPotentialClusterSize, , 11080, (int *, Handle, const LaunchConfig *))            \
  X(cuTensorMapEncodeTiled, , 12000,                                                               \
    (void *, TensorMapType, uint32_t, void *, const uint64_t *, const uint64_t *,                  \
     const uint32_t *, const uint32_t *, int, TensorMapSwizzle, int, int))                         \
  X(cuCtxGetId, , 12000, (Handle, uint64_t *))                                                     \
  X(cuStreamGetId, , 12000, (Handle, uint64_t *))                                                  \
  X(cuCtxFromGreenCtx, , 12040, (Handle *, Handle))                                                \
  X(cuCtxGetDevResource, , 12040, (Handle, DeviceResource *, int))                                 \
  X(cuStreamGetGreenCtx, , 12040, (Handle, Handle *))

#define TILEWRIGHT_CUDA_FUNCTIONS(X)                                                               \
  TILEWRIGHT_REQUIRED_CUDA_FUNCTIONS(X) TILEWRIGHT_OPTIONAL_CUDA_FUNCTIONS(X)

/// The functions of libcuda. The optional ones that the driver lacks are null.
struct Driver {
#define TILEWRIGHT_DECLARE(name, suffix, since, parameters) Result(*name) parameters = nullptr;
  TILEWRIGHT_CUDA_FUNCTIONS(TILEWRIGHT_DECLARE)
#undef TILEWRIGHT_DECLARE

  int version = 0;
  /// The library's file.
  std::string path;
};

/// Opens and initialises the driver once. Throws `DriverError`.
const Driver &driver();

/// Throws a `DriverError` that says what failed while `doing` something, and what to do.
[[noreturn]] void fail(Result result, const char *doing);

inline void check(Result result, const char *doing) {
  if (result != kSuccess) [[unlikely]]
    fail(result, doing);
}

} // namespace tilewright::runtime::cuda
