#include "Classifier.h"

#include "tilewright/Runtime/Cuda/CudaDevice.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilewright::python {
namespace {

using runtime::Span;

constexpr const ScalarType &kBool = *findScalarType("u1");
constexpr const ScalarType &kInt32 = *findScalarType("i32");
constexpr const ScalarType &kInt64 = *findScalarType("i64");
constexpr const ScalarType &kUint64 = *findScalarType("u64");
constexpr const ScalarType &kFloat32 = *findScalarType("fp32");

bool isInteger(const ScalarType &type) {
  return type.code == dlpack::kInt || type.code == dlpack::kUnsigned;
}

int64_t signExtend(int64_t value, unsigned bytes) {
  unsigned unused = 64 - 8 * bytes;
  return int64_t(uint64_t(value) << unused) >> unused;
}

/// A Python int's value, sign-extended from the type's width, if it fits.
std::optional<int64_t> fitInteger(PyObject *number, const ScalarType &type) {
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow > 0 && &type == &kUint64) {
    value = int64_t(PyLong_AsUnsignedLongLong(number));
    if (!PyErr_Occurred())
      return value;
    PyErr_Clear();
  }
  int64_t extended = signExtend(value, type.bytes);
  bool fits = type.code == dlpack::kInt
                  ? extended == value
                  : value >= 0 && unsigned(std::bit_width(uint64_t(value))) <= 8U * type.bytes;
  return !overflow && fits ? std::optional(extended) : std::nullopt;
}

/// The bits of a 16-bit float, rounded once and to nearest even.
int64_t narrowFloat(double value, int mantissaBits) {
  int bias = (1 << (14 - mantissaBits)) - 1;
  int64_t infinity = int64_t(2 * bias + 1) << mantissaBits;
  int64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value))
    return std::isnan(value) ? 0x7fff : sign | infinity;
  int exponent = std::max(std::ilogb(value), 1 - bias);
  // A significand that rounds up to the next power of two carries into the exponent.
  auto significand = int64_t(std::nearbyint(std::ldexp(std::abs(value), mantissaBits - exponent)));
  return sign | std::min(infinity, (int64_t(exponent + bias - 1) << mantissaBits) + significand);
}

int64_t floatBits(double value, const ScalarType &type) {
  if (type.bytes == 4)
    return std::bit_cast<uint32_t>(float(value));
  if (type.bytes == 8)
    return std::bit_cast<int64_t>(value);
  return narrowFloat(value, type.code == dlpack::kBfloat ? 7 : 10);
}

/// The value of one of NumPy's scalars, or of anything that can be an index. Otherwise null.
py::object asPythonNumber(PyObject *value) {
  if (typeName(value).starts_with("numpy.") && py::hasattr(value, "item")) {
    py::object item = py::handle(value).attr("item")();
    if (PyFloat_Check(item.ptr()) || PyBool_Check(item.ptr()))
      return item;
  }
  return PyIndex_Check(value) ? own(PyNumber_Index(value)) : py::object();
}

std::string quoted(const Parameter &parameter) { return py::repr(parameter.name); }

py::tuple tupleAttribute(PyObject *object, PyObject *name) {
  return own(PySequence_Tuple(own(PyObject_GetAttr(object, name)).ptr()));
}

} // namespace

std::string Classifier::subject() const { return "argument " + quoted(*parameter); }

void Classifier::classify(Call &call) {
  py::list *types = description ? &description->types : nullptr;
  const std::vector<Parameter> &parameters = call.signature.parameters;
  for (size_t slot = 0; slot < parameters.size(); ++slot) {
    parameter = &parameters[slot];
    if (parameter->isConstexpr)
      addConstant(call[slot], types);
    else
      add(call[slot], types, 0);
  }
  settleDevice();
}

void Classifier::add(PyObject *value, py::list *types, unsigned depth) {
  if (PyLong_Check(value) || PyFloat_CheckExact(value))
    return addNumber(value, types);
  if (value == Py_None)
    return addConstant(value, types);
  if (PyTuple_Check(value))
    return addTuple(value, types, depth);
  Tensor tensor;
  if (viewTensor(value, tensor, declaredElement()))
    return addPointer(value, tensor, types);
  if (PyFloat_Check(value))
    return addNumber(value, types);
  if (isInstance(value, package.descriptorType))
    return addDescriptor(value, types);
  if (isInstance(value, package.constexprType) || isInstance(value, package.kernelType))
    return addConstant(value, types);
  if (readTensor(value, parameter->name, tensor, declaredElement()))
    return addPointer(value, tensor, types);
  if (py::object number = asPythonNumber(value))
    return addNumber(number.ptr(), types);
  throw py::type_error(subject() + " is of type " + typeName(value) +
                       ". A kernel takes tensors, Python's int, float and bool, None, and tuples "
                       "of these; for anything else, annotate the parameter with tl.constexpr.");
}

void Classifier::addConstant(PyObject *value, py::list *types) {
  constants.add(key, value, parameter->name);
  if (types)
    types->append(py::none());
}

void Classifier::addTuple(PyObject *tuple, py::list *types, unsigned depth) {
  if (depth > kMaxNesting)
    throw py::value_error(subject() + " is nested too deeply");
  // A named tuple's type holds the names of its fields.
  key.add(kSequence);
  key.add(
      constants.representativeOf(reinterpret_cast<PyObject *>(Py_TYPE(tuple)), parameter->name));
  key.add(PyTuple_GET_SIZE(tuple));
  std::optional<py::list> items;
  if (types)
    types->append(items.emplace());
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple); ++index)
    add(PyTuple_GET_ITEM(tuple, index), types ? &*items : nullptr, depth + 1);
}

void Classifier::addDescriptor(PyObject *descriptor, py::list *types) {
  static PyObject *const kBase = internName("base");
  static PyObject *const kShape = internName("shape");
  static PyObject *const kStrides = internName("strides");
  static PyObject *const kBlockShape = internName("block_shape");
  static PyObject *const kPadding = internName("padding");
  static PyObject *const kRounds = internName("round_f32_to_tf32");

  py::object base = own(PyObject_GetAttr(descriptor, kBase));
  py::tuple shape = tupleAttribute(descriptor, kShape);
  py::tuple strides = tupleAttribute(descriptor, kStrides);
  py::tuple block = tupleAttribute(descriptor, kBlockShape);
  Tensor tensor;
  if (!readTensor(base.ptr(), parameter->name, tensor, declaredElement()))
    throw py::type_error(subject() + " is a descriptor whose base is no tensor");
  if (shape.empty() || strides.size() != shape.size() || block.size() != shape.size())
    throw py::value_error(subject() + " is a descriptor whose shape, strides and block_shape "
                                      "differ in length");

  key.add(kDescriptor);
  constants.add(key, block.ptr(), parameter->name);
  constants.add(key, own(PyObject_GetAttr(descriptor, kPadding)).ptr(), parameter->name);
  constants.add(key, own(PyObject_GetAttr(descriptor, kRounds)).ptr(), parameter->name);
  addPointer(base.ptr(), tensor, types);
  auto addAll = [&](const py::tuple &numbers, size_t count, const ScalarType &type) {
    for (size_t axis = 0; axis < count; ++axis) {
      py::object number = own(PyNumber_Index(PyTuple_GET_ITEM(numbers.ptr(), axis)));
      std::optional<int64_t> value = fitInteger(number.ptr(), type);
      if (!value)
        throw py::value_error(subject() + " is a descriptor with a size or stride of " +
                              std::string(py::str(number)) + ", which is too large");
      addScalar(type, *value, nullptr);
    }
  };
  addAll(shape, shape.size(), kInt32);
  addAll(strides, shape.size() - 1, kInt64);
}

void Classifier::addNumber(PyObject *number, py::list *types) {
  bool isInt = PyLong_Check(number);
  const ScalarType *type = parameter->type;
  if (!type && isInt && !PyBool_Check(number)) {
    for (const ScalarType *candidate : {&kInt32, &kInt64, &kUint64})
      if (std::optional<int64_t> value = fitInteger(number, *candidate))
        return addScalar(*candidate, *value, types);
    throw py::value_error(subject() + " is an integer that does not fit in 64 bits");
  }
  if (!type)
    type = isInt ? &kBool : &kFloat32;

  if (parameter->isPointer || isInteger(*type)) {
    if (!isInt)
      throw py::type_error(subject() + " is a float, but its annotation asks for an integer");
    std::optional<int64_t> value = fitInteger(number, parameter->isPointer ? kUint64 : *type);
    if (!value)
      throw py::value_error(subject() + " does not fit in the type of its annotation");
    if (!parameter->isPointer)
      return addScalar(*type, *value, types);
    return addPointer(
        number, {uint64_t(*value), type, kNowhere, false, Span::unknown(), Span::unknown()}, types);
  }
  if (type == &kBool)
    return addScalar(kBool, PyObject_IsTrue(number), types);
  if (type->bytes == 1)
    throw py::type_error(subject() + " is annotated as an 8-bit float; pass it as a wider one");
  double value = PyFloat_AsDouble(number);
  if (value == -1 && PyErr_Occurred())
    throw py::error_already_set();
  addScalar(*type, floatBits(value, *type), types);
}

void Classifier::addScalar(const ScalarType &type, int64_t bits, py::list *types) {
  key.add(kScalar | uint64_t(&type - kScalarTypes.data()) << 8);
  arguments.add(bits, {.usableFacts = isInteger(type) ? parameter->usableFacts : uint16_t(0)});
  if (types)
    types->append(type.name);
}

void Classifier::addPointer(PyObject *object, const Tensor &tensor, py::list *types) {
  const ScalarType &element = parameter->isPointer ? *parameter->type : *tensor.element;
  if ((tensor.address & (element.bytes - 1)) != 0 && !tensor.span.isEmpty())
    throw py::value_error(subject() + " is not aligned to the size of its elements");
  place(tensor);
  key.add(kPointer | uint64_t(&element - kScalarTypes.data()) << 8);
  if (types) {
    types->append(std::string("*") + element.name);
    description->tensors.append(py::make_tuple(
        arguments.values().size(), py::handle(object), tensor.span.begin, tensor.span.end,
        tensor.storage.begin, tensor.storage.end, tensor.isReadOnly));
  }
  arguments.add(int64_t(tensor.address),
                {parameter->usableFacts, element.bytes, tensor.isReadOnly, tensor.storage});
}

void Classifier::place(const Tensor &tensor) {
  if (tensor.device == kNowhere)
    return;
  if (tensor.span.isEmpty()) {
    if (!firstEmpty || firstEmpty->device == kHost)
      firstEmpty = tensor;
    return;
  }
  if (tensor.device == kHost) {
    onHost.emplace_back(parameter, tensor.address);
    return;
  }
  if (!firstOnGpu) {
    firstOnGpu = parameter;
    device = tensor.device;
    stream = tensor.currentStream();
    streamSource = tensor.api;
  } else if (tensor.device != device) {
    throw py::value_error(subject() + " is on GPU " + std::to_string(tensor.device) +
                          ", but argument " + quoted(*firstOnGpu) + " is on GPU " +
                          std::to_string(device) + ". Move them to one device.");
  } else if (!tensor.api || tensor.api != streamSource) {
    void *other = tensor.currentStream();
    if (other != stream && std::ranges::count(otherStreams, other) == 0)
      otherStreams.push_back(other);
  }
}

void Classifier::settleDevice() {
  if (firstOnGpu) {
    for (auto [owner, address] : onHost)
      if (!runtime::CudaDevice::locate(address))
        throw py::value_error("argument " + quoted(*owner) + " is on the CPU, but argument " +
                              quoted(*firstOnGpu) + " is on GPU " + std::to_string(device) +
                              ". Move them to one device, or pin the CPU's memory.");
  } else if (!onHost.empty()) {
    device = kHost;
  } else if (firstEmpty) {
    device = firstEmpty->device;
    stream = device == kHost ? nullptr : firstEmpty->currentStream();
  }
}

} // namespace tilewright::python
