// The layouts of DLPack 1.3 (https://dmlc.github.io/dlpack) that the launcher reads.
// test_headers.py holds them to the real header.

#pragma once

#include <cstdint>

namespace tilewright::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };

enum TypeCode : uint8_t {
  kInt = 0,
  kUnsigned = 1,
  kFloat = 2,
  kBfloat = 4,
  kBool = 6,
  kFloat8E4M3FN = 10,
  kFloat8E5M2 = 12,
};

struct Version {
  uint32_t major;
  uint32_t minor;
};

struct Tensor {
  void *data;
  DeviceType deviceType;
  int32_t deviceId;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *shape;
  /// In elements, or null for a dense tensor.
  const int64_t *strides;
  uint64_t byteOffset;
};

/// In a capsule named "dltensor_versioned". One named "dltensor" starts with a `Tensor`.
struct VersionedTensor {
  Version version;
  void *manager;
  void (*deleter)(VersionedTensor *);
  uint64_t flags;
  Tensor tensor;
};

/// In a capsule named "dlpack_exchange_api". On failure its functions set a Python error and return
/// non-zero.
struct ExchangeApi {
  Version version;
  const ExchangeApi *previous;
  void *allocate;
  void *toManagedTensor;
  void *fromManagedTensor;
  /// May be null.
  int (*view)(void *object, Tensor *out);
  int (*currentStream)(DeviceType type, int32_t id, void **out);
};

} // namespace tilewright::dlpack
