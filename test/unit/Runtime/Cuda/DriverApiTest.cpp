// Holds the runtime's own declarations of the driver against NVIDIA's header.

#include "DriverApi.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>
#include <type_traits>
#include <vector>

using namespace tilewright::runtime::cuda;

namespace {

/// All that the calling convention sees of a function.
template <typename Returned, typename... Parameters>
std::vector<std::string> shapeOf(Returned (*)(Parameters...)) {
  auto describe = []<typename T>() {
    return (std::is_pointer_v<T> ? "pointer" : "integer") + std::to_string(sizeof(T));
  };
  return {describe.template operator()<Returned>(), describe.template operator()<Parameters>()...};
}

#define STRINGIFY(text) #text
#define EXPANDED(macro) STRINGIFY(macro)

TEST(DriverApi, FunctionsHaveTheHeadersParametersAndSymbols) {
#define COMPARE(name, suffix, since, parameters)                                                   \
  EXPECT_EQ(shapeOf(static_cast<Result(*) parameters>(nullptr)),                                   \
            shapeOf(static_cast<decltype(&::name)>(nullptr)))                                      \
      << #name;                                                                                    \
  /* Drivers before 12.8 have only the first version of this one. */                               \
  if (std::string(#name) != "cuEventElapsedTime") {                                                \
    EXPECT_STREQ(#name #suffix, EXPANDED(name));                                                   \
  }
  TILEWRIGHT_CUDA_FUNCTIONS(COMPARE)
}

TEST(DriverApi, ConstantsHaveTheHeadersValues) {
#define SAME(ours, theirs) EXPECT_EQ(int(ours), int(theirs)) << #theirs
  SAME(kInvalidValue, CUDA_ERROR_INVALID_VALUE);
  SAME(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  SAME(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED);
  SAME(kStubLibrary, CUDA_ERROR_STUB_LIBRARY);
  SAME(kNoDevice, CUDA_ERROR_NO_DEVICE);
  SAME(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT);
  SAME(kNoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
  SAME(kInvalidPtx, CUDA_ERROR_INVALID_PTX);
  SAME(kJitCompilerNotFound, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  SAME(kUnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  SAME(kInvalidHandle, CUDA_ERROR_INVALID_HANDLE);
  SAME(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS);
  SAME(kLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  SAME(kContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  SAME(kAssert, CUDA_ERROR_ASSERT);
  SAME(kIllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION);
  SAME(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS);
  SAME(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED);
  SAME(kCooperativeLaunchTooLarge, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  SAME(kNotSupported, CUDA_ERROR_NOT_SUPPORTED);
  SAME(kSystemDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  SAME(kInvalidClusterSize, CUDA_ERROR_INVALID_CLUSTER_SIZE);

  SAME(kClockRate, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  SAME(kMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  SAME(kMemoryClockRate, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  SAME(kMemoryBusWidth, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  SAME(kL2CacheSize, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  SAME(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  SAME(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  SAME(kMaxSharedPerBlockOptIn, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

  SAME(kLocalSizeBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  SAME(kNumRegisters, CU_FUNC_ATTRIBUTE_NUM_REGS);
  SAME(kMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  SAME(kNonPortableClusterSizeAllowed, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);

  SAME(kErrorLogBuffer, CU_JIT_ERROR_LOG_BUFFER);
  SAME(kErrorLogBufferSize, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  SAME(kGenerateLineInfo, CU_JIT_GENERATE_LINE_INFO);

  SAME(kMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  SAME(kBufferId, CU_POINTER_ATTRIBUTE_BUFFER_ID);
  SAME(kDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  SAME(kMultiprocessorResource, CU_DEV_RESOURCE_TYPE_SM);
  SAME(kPerThreadStream, reinterpret_cast<uintptr_t>(CU_STREAM_PER_THREAD));
  SAME(kCaptureStatusNone, CU_STREAM_CAPTURE_STATUS_NONE);
  SAME(kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  SAME(kCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  SAME(kClusterDimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  SAME(kProgrammaticStreamSerialization, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

  SAME(kUint8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
  SAME(kUint16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
  SAME(kUint32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
  SAME(kUint64, CU_TENSOR_MAP_DATA_TYPE_UINT64);
  SAME(kFloat16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  SAME(kFloat32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  SAME(kBfloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
  SAME(kSwizzleNone, CU_TENSOR_MAP_SWIZZLE_NONE);
  SAME(kSwizzle32, CU_TENSOR_MAP_SWIZZLE_32B);
  SAME(kSwizzle64, CU_TENSOR_MAP_SWIZZLE_64B);
  SAME(kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B);
  SAME(kInterleaveNone, CU_TENSOR_MAP_INTERLEAVE_NONE);
  SAME(kL2Promotion128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  SAME(kFillZero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

TEST(DriverApi, StructsHaveTheHeadersLayouts) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, threads), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, sharedBytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attributeCount), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(sizeof(DeviceResource), sizeof(CUdevResource));
  EXPECT_EQ(offsetof(DeviceResource, multiprocessors), offsetof(CUdevResource, sm.smCount));
}

} // namespace
