// Reads a tensor of any framework: PyTorch's through DLPack's C exchange API where their type has
// one, and all others by asking runtime/arrays.py.

#pragma once

#include "DLPack.h"
#include "Python.h"
#include "tilewright/Runtime/Arguments.h"

#include <array>

namespace tilewright::python {

struct ScalarType {
  /// As in a kernel's signature.
  const char *name;
  dlpack::TypeCode code;
  uint8_t bytes;
};

// clang-format off
inline constexpr std::array<ScalarType, 15> kScalarTypes = {{
    {"fp32", dlpack::kFloat, 4}, {"fp16", dlpack::kFloat, 2}, {"bf16", dlpack::kBfloat, 2},
    {"i32", dlpack::kInt, 4}, {"i64", dlpack::kInt, 8}, {"u1", dlpack::kBool, 1},
    {"i8", dlpack::kInt, 1}, {"i16", dlpack::kInt, 2}, {"fp64", dlpack::kFloat, 8},
    {"u8", dlpack::kUnsigned, 1}, {"u16", dlpack::kUnsigned, 2}, {"u32", dlpack::kUnsigned, 4},
    {"u64", dlpack::kUnsigned, 8},
    {"fp8e4nv", dlpack::kFloat8E4M3FN, 1}, {"fp8e5", dlpack::kFloat8E5M2, 1},
}};
// clang-format on

/// Null if there is none.
constexpr const ScalarType *findScalarType(std::string_view name) {
  for (const ScalarType &type : kScalarTypes)
    if (name == type.name)
      return &type;
  return nullptr;
}

/// A device is a GPU's ordinal or one of these.
constexpr int kHost = -1;
constexpr int kNowhere = -2;

struct Tensor {
  uint64_t address;
  const ScalarType *element;
  int device;
  bool isReadOnly;
  /// Its own elements.
  runtime::Span span;
  /// What it is a view of, all of which a kernel may reach.
  runtime::Span storage;
  /// Knows the stream, if it is set.
  const dlpack::ExchangeApi *api;
  void *stream;

  /// The stream on which the tensor's framework would queue work now.
  void *currentStream() const;
};

/// Returns false, with no error set, unless the exchange API can give the object as a tensor.
bool viewTensor(PyObject *object, Tensor &tensor, const ScalarType *declared = nullptr);

/// Returns false if the object is no tensor. Errors name the argument `name`. Elements of a type
/// that kernels lack count as `declared`, if they are of its size.
bool readTensor(PyObject *object, PyObject *name, Tensor &tensor, const ScalarType *declared);

} // namespace tilewright::python
