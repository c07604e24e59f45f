// The leading fields of the structs of XLA's foreign function interface (xla/ffi/api/c_api.h) that
// the handler uses. XLA only ever appends fields within a major version. test_headers.py holds them
// to the real header.

#pragma once

#include <cstddef>
#include <cstdint>

namespace tilewright::xla {

constexpr int kMajorVersion = 0;
constexpr int kMetadataExtension = 1;
constexpr int kUnknownError = 2;

struct Error;

/// The start of nearly every struct.
struct Header {
  size_t size;
  struct Extension *extension;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct Extension {
  size_t size;
  int type;
  Extension *next;
  /// If the type is `kMetadataExtension`.
  Metadata *metadata;
};

struct ErrorArguments {
  Header header;
  const char *message;
  int code;
};

struct StreamArguments {
  Header header;
  void *context;
  void *stream;
};

struct Api {
  Header header;
  Version version;
  const void *internal;
  Error *(*createError)(ErrorArguments *);
  void *describeError;
  void *destroyError;
  void *registerHandler;
  Error *(*getStream)(StreamArguments *);
};

struct Buffer {
  Header header;
  int type;
  void *data;
};

struct Buffers {
  Header header;
  int64_t count;
  const int *kinds;
  Buffer **items;
};

struct Scalar {
  int type;
  void *value;
};

struct Attributes {
  Header header;
  int64_t count;
  const int *kinds;
  void *names;
  Scalar **items;
};

struct CallFrame {
  Header header;
  const Api *api;
  void *context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

} // namespace tilewright::xla
