#include "Tensors.h"

#include <algorithm>
#include <bit>
#include <dlfcn.h>
#include <unordered_map>

namespace tilewright::python {
namespace {

using runtime::Span;

const dlpack::ExchangeApi *findExchangeApi(PyTypeObject *type) {
  py::object capsule = callWith(package.exchangeApiOf, reinterpret_cast<PyObject *>(type));
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
    return nullptr;
  const auto *api = static_cast<const dlpack::ExchangeApi *>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api && api->version.major != dlpack::kMajorVersion)
    api = api->previous;
  return api && api->view ? api : nullptr;
}

/// How to read the tensors of one of PyTorch's types without calling Python.
///
/// DLPack describes only a view, so the storage comes from PyTorch's stable C interface. That takes
/// the address of an `at::Tensor`, which is one pointer and lies near the start of the object.
struct TorchType {
  using Getter = int32_t (*)(const void *tensor, int64_t *result);

  /// Null if the type's objects cannot be read this way.
  const dlpack::ExchangeApi *api = nullptr;
  Getter storageBytes = nullptr;
  Getter storageOffset = nullptr;
  /// In words from the start of the object.
  size_t position = 0;

  static TorchType of(PyObject *object) {
    const dlpack::ExchangeApi *api = findExchangeApi(Py_TYPE(object));
    void *library = api ? dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (!library)
      return {};
    auto bytes = reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_size"));
    auto offset = reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_offset"));
    py::object pointer = py::getattr(object, "_cdata", py::none());
    if (!bytes || !offset || !PyLong_Check(pointer.ptr()))
      return {};
    std::span words(reinterpret_cast<void **>(object),
                    size_t(Py_TYPE(object)->tp_basicsize) / sizeof(void *));
    auto found = std::ranges::find(words, PyLong_AsVoidPtr(pointer.ptr()));
    if (found == words.end())
      return {};
    return {api, bytes, offset, size_t(found - words.begin())};
  }

  Span storageOf(PyObject *object, uint64_t address, unsigned elementBytes) const {
    const void *tensor = reinterpret_cast<void **>(object) + position;
    int64_t bytes = 0;
    int64_t offset = 0;
    if (storageBytes(tensor, &bytes) != 0 || storageOffset(tensor, &offset) != 0)
      return Span::unknown();
    uint64_t begin = address - uint64_t(offset) * elementBytes;
    return {begin, begin + uint64_t(bytes)};
  }
};

const TorchType &torchTypeOf(PyObject *object) {
  static std::pair<PyTypeObject *, const TorchType *> last;
  static auto &known = *new std::unordered_map<PyTypeObject *, TorchType>;
  PyTypeObject *type = Py_TYPE(object);
  if (last.first != type) {
    if (!known.contains(type)) {
      known.emplace(type, TorchType::of(object));
      // Keeps another type from getting this address.
      Py_INCREF(type);
    }
    last = {type, &known[type]};
  }
  return *last.second;
}

const ScalarType *elementOf(const dlpack::Tensor &view) {
  for (const ScalarType &type : kScalarTypes)
    if (type.code == view.code && type.bytes * 8 == view.bits && view.lanes == 1)
      return &type;
  return nullptr;
}

int deviceOf(const dlpack::Tensor &view) {
  if (view.deviceType == dlpack::kCuda || view.deviceType == dlpack::kCudaManaged)
    return view.deviceId;
  bool isOnHost = view.deviceType == dlpack::kCpu || view.deviceType == dlpack::kCudaHost;
  return isOnHost ? kHost : kNowhere;
}

uint64_t addressOf(const dlpack::Tensor &view) {
  return std::bit_cast<uint64_t>(view.data) + view.byteOffset;
}

/// `shape` is None if it is unknown. `strides` count bytes, and are None for a dense tensor.
Span spanOf(uint64_t address, unsigned elementBytes, py::handle shape, py::handle strides) {
  if (shape.is_none())
    return Span::unknown();
  auto sizes = shape.cast<std::vector<int64_t>>();
  if (strides.is_none())
    return Span::of(address, elementBytes, sizes, nullptr);
  auto steps = strides.cast<std::vector<int64_t>>();
  if (steps.size() != sizes.size())
    throw py::value_error("an array has a different number of sizes and strides");
  Span span = Span::of(address, 1, sizes, steps.data());
  return span.isEmpty() ? span : Span{span.begin, span.end + elementBytes - 1};
}

/// Gives (address, element type or None, device, shape, strides in bytes, is read-only). The
/// capsule stays unconsumed, so that dropping it releases the tensor.
py::tuple readCapsule(const py::capsule &capsule) {
  const dlpack::Tensor *view = nullptr;
  uint64_t flags = 0;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
    view = capsule.get_pointer<dlpack::Tensor>();
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto *versioned = capsule.get_pointer<dlpack::VersionedTensor>();
    if (versioned->version.major == dlpack::kMajorVersion) {
      view = &versioned->tensor;
      flags = versioned->flags;
    }
  }
  if (!view || (flags & dlpack::kCopiedFlag))
    throw py::type_error("__dlpack__ did not give a DLPack 1 view of the array's own memory");

  const ScalarType *element = elementOf(*view);
  std::vector<int64_t> shape(view->shape, view->shape + view->rank);
  std::optional<std::vector<int64_t>> strides;
  if (view->strides && element) {
    strides.emplace(view->strides, view->strides + view->rank);
    for (int64_t &stride : *strides)
      stride *= element->bytes;
  }
  return py::make_tuple(addressOf(*view), element ? element->name : nullptr, deviceOf(*view), shape,
                        strides, (flags & dlpack::kReadOnlyFlag) != 0);
}

} // namespace

void *Tensor::currentStream() const {
  void *current = stream;
  if (api && api->currentStream(dlpack::kCuda, device, &current) != 0)
    throw py::error_already_set();
  return current;
}

bool viewTensor(PyObject *object, Tensor &tensor, const ScalarType *declared) {
  const TorchType &type = torchTypeOf(object);
  const dlpack::ExchangeApi *api = type.api;
  if (!api)
    return false;
  dlpack::Tensor view;
  if (api->view(object, &view) != 0) {
    PyErr_Clear();
    return false;
  }
  const ScalarType *element = elementOf(view);
  if (!element && declared && declared->bytes * 8 == view.bits * view.lanes)
    element = declared;
  int device = deviceOf(view);
  if (!element || device == kNowhere)
    return false;
  uint64_t address = addressOf(view);
  Span span = Span::of(address, element->bytes, {view.shape, size_t(view.rank)}, view.strides);
  Span storage = address == 0 ? span : type.storageOf(object, address, element->bytes);
  tensor = {address, element, device, false, span, storage, api, nullptr};
  return address != 0 || span.isEmpty();
}

bool readTensor(PyObject *object, PyObject *name, Tensor &tensor, const ScalarType *declared) {
  if (viewTensor(object, tensor, declared))
    return true;
  py::object result = own(PyObject_CallFunctionObjArgs(package.describe, object, name, nullptr));
  if (result.is_none())
    return false;
  auto [address, elementName, device, shape, strides, isReadOnly, stream, begin, end] =
      result.cast<std::tuple<uint64_t, std::string_view, int, py::handle, py::handle, bool,
                             uint64_t, uint64_t, uint64_t>>();
  const ScalarType *element = findScalarType(elementName);
  if (!element && declared &&
      py::getattr(object, "itemsize", py::none()).equal(py::int_(declared->bytes)))
    element = declared;
  if (!element)
    throw py::type_error(
        "argument '" + py::cast<std::string>(name) + "' has elements of type " +
        std::string(elementName) +
        ", which kernels cannot use. To pass its bits, use a view of another type.");
  Span span = spanOf(address, element->bytes, shape, strides);
  Span storage = {begin, end};
  // What a framework says of the storage cannot be true if the array itself does not lie in it.
  if (!storage.contains(span.isKnown() ? span : Span{address, address}))
    storage = Span::unknown();
  tensor = {address, element, device,  isReadOnly,
            span,    storage, nullptr, std::bit_cast<void *>(stream)};
  return true;
}

void bindTensors(py::module_ &module) {
  module.attr("HOST") = kHost;
  module.attr("NOWHERE") = kNowhere;
  module.def("read_capsule", readCapsule, "capsule"_a);
  module.def("buffer_address", [](const py::buffer &buffer) {
    return std::bit_cast<uint64_t>(buffer.request().ptr);
  });
  module.def("span_of", [](uint64_t address, unsigned bytes, py::handle shape, py::handle strides) {
    Span span = spanOf(address, bytes, shape, strides);
    return std::pair(span.begin, span.end);
  });
}

} // namespace tilewright::python
