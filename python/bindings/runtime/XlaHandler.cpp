// What XLA calls to run a `tilewright.jax.call`.
//
// The first run on a GPU goes to Python, which tunes, compiles and launches as ever, and hands back
// the launches that it made. Later runs repeat those with the new addresses, without the GIL.

#include "Python.h"
#include "Variant.h"
#include "XlaFfi.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"
#include "tilewright/Runtime/Kernel.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

namespace tilewright::python {
namespace {

using namespace runtime;

/// The newest version whose header these declarations were checked against.
constexpr int kMinorVersion = 4;
/// Up to jaxlib 0.8.0, XLA asks for a handler's version without giving its own, which is this.
constexpr int kUnspokenMinorVersion = 1;
/// No fact or condition asks for more.
constexpr int64_t kAlignment = 16;

struct RecordedLaunch {
  Variant variant;
  std::vector<int64_t> values;
  /// (position in `values`, buffer)
  std::vector<std::pair<size_t, size_t>> pointers;
  Grid grid;
  Queue queue;
};
using Recording = std::vector<RecordedLaunch>;

/// Like the executables that XLA caches, recordings last as long as the process.
struct Registry {
  /// See `_run` in jax.py.
  PyObject *run = nullptr;
  std::mutex mutex;
  std::map<std::vector<int64_t>, Recording> recordings;
  std::map<std::pair<const Kernel *, Refusal>, Variant> fallbacks;
};

Registry &registry() {
  static auto &instance = *new Registry;
  return instance;
}

/// Calls `body` with the GIL. What it throws needs no GIL.
auto inPython(auto body) {
  py::gil_scoped_acquire acquired;
  try {
    return body();
  } catch (const py::error_already_set &error) {
    throw std::runtime_error(typeName(error.value().ptr()) + ": " +
                             std::string(py::str(error.value())));
  }
}

std::vector<int64_t> addressesOf(const xla::CallFrame &frame) {
  std::vector<int64_t> addresses;
  for (const xla::Buffers &buffers : {frame.operands, frame.results})
    for (const xla::Buffer *buffer : std::span(buffers.items, buffers.count))
      addresses.push_back(std::bit_cast<int64_t>(buffer->data));
  return addresses;
}

/// All that could make the launches differ: the device, the alignments, and which buffers are one.
std::vector<int64_t> keyOf(int64_t call, const std::vector<int64_t> &addresses) {
  std::vector<int64_t> key = {call, CudaDevice::current().value_or(0)};
  for (int64_t address : addresses) {
    key.push_back(address % kAlignment);
    key.push_back(std::ranges::find(addresses, address) - addresses.begin());
  }
  return key;
}

/// Takes the GIL only the first time.
Variant fallbackFor(const Variant &variant, Refusal refused) {
  std::pair<const Kernel *, Refusal> key = {variant.kernel, refused};
  std::unique_lock lock(registry().mutex);
  if (auto found = registry().fallbacks.find(key); found != registry().fallbacks.end())
    return found->second;
  lock.unlock();
  Variant fallback = inPython([&] { return variant.without(refused); });
  lock.lock();
  return registry().fallbacks.emplace(key, fallback).first->second;
}

void replay(const Recording &recording, const std::vector<int64_t> &addresses, void *stream) {
  for (const RecordedLaunch &launch : recording) {
    std::vector<int64_t> values = launch.values;
    for (auto [position, buffer] : launch.pointers)
      values.at(position) = addresses.at(buffer);
    Queue queue = launch.queue;
    queue.stream = stream;
    Variant variant = launch.variant;
    while (std::optional<Refusal> refused = variant.kernel->launch(values, launch.grid, queue))
      variant = fallbackFor(variant, *refused);
  }
}

std::optional<Recording> runInPython(int64_t call, const std::vector<int64_t> &addresses,
                                     std::optional<uint64_t> stream) {
  return inPython([&]() -> std::optional<Recording> {
    py::object launches = py::handle(registry().run)(call, addresses, stream);
    if (launches.is_none())
      return std::nullopt;
    Recording recording;
    for (py::handle each : launches) {
      auto [compiled, values, pointers, grid, isCooperative, mayStartEarly] =
          each.cast<std::tuple<py::handle, std::vector<int64_t>,
                               std::vector<std::pair<size_t, size_t>>, Grid, bool, bool>>();
      recording.push_back(
          {Variant::of(compiled), values, pointers, grid, {nullptr, isCooperative, mayStartEarly}});
    }
    // Keeps the kernels alive.
    launches.release();
    return recording;
  });
}

void runOnGpu(int64_t call, const std::vector<int64_t> &addresses, void *stream) {
  std::vector<int64_t> key = keyOf(call, addresses);
  std::unique_lock lock(registry().mutex);
  auto found = registry().recordings.find(key);
  bool isKnown = found != registry().recordings.end();
  lock.unlock();
  if (isKnown)
    return replay(found->second, addresses, stream);
  if (auto recording = runInPython(call, addresses, std::bit_cast<uint64_t>(stream))) {
    lock.lock();
    registry().recordings.emplace(std::move(key), std::move(*recording));
  }
}

template <bool isOnGpu>
xla::Error *handle(xla::CallFrame *frame) {
  if (xla::Extension *asked = frame->header.extension;
      asked && asked->type == xla::kMetadataExtension) {
    int minor = frame->api ? frame->api->version.minor : kUnspokenMinorVersion;
    asked->metadata->version = {
        {sizeof(xla::Version), nullptr}, xla::kMajorVersion, std::min(kMinorVersion, minor)};
    asked->metadata->traits = 0;
    return nullptr;
  }
  try {
    if (frame->attributes.count != 1)
      throw std::invalid_argument("expected one attribute, the number of the call");
    int64_t call = *static_cast<const int64_t *>(frame->attributes.items[0]->value);
    if (!isOnGpu) {
      runInPython(call, addressesOf(*frame), std::nullopt);
      return nullptr;
    }
    xla::StreamArguments arguments = {{sizeof arguments, nullptr}, frame->context};
    if (xla::Error *error = frame->api->getStream(&arguments))
      return error;
    runOnGpu(call, addressesOf(*frame), arguments.stream);
    return nullptr;
  } catch (const std::exception &error) {
    xla::ErrorArguments arguments = {{sizeof arguments, nullptr}, error.what(), xla::kUnknownError};
    return frame->api->createError(&arguments);
  }
}

} // namespace

void bindXlaHandler(py::module_ &module) {
  module.def("xla_handlers", [](py::function run) {
    registry().run = run.release().ptr();
    return py::dict("cpu"_a = py::capsule(reinterpret_cast<void *>(&handle<false>)),
                    "CUDA"_a = py::capsule(reinterpret_cast<void *>(&handle<true>)));
  });
}

} // namespace tilewright::python
