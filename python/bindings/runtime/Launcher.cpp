// The launch of a jit function.
//
// Types, constants, options, device and settings choose a *specialisation*. The facts that it asks
// about choose one of its *variants*. Python is called only to make one that is not yet known here,
// and to simulate.

#include "Classifier.h"
#include "Guards.h"
#include "Launchable.h"
#include "Variant.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"
#include "tilewright/Runtime/Kernel.h"
#include "tilewright/Runtime/SimulatedDevice.h"
#include "tilewright/Support/Serialization.h"

#include <bit>
#include <unordered_map>

namespace tilewright::python {
namespace {

using namespace runtime;

/// The options that the launcher itself reads come first, in this order.
enum OptionSlot : unsigned { kStream, kTarget };

struct Specialization {
  PyObject *object;
  Questions questions;
  int64_t multiprocessors;
  bool countsWaves;
  Queue queue;
  std::vector<std::pair<std::string, Variant>> variants;
};

/// What a key stands for, as long as its guards hold.
struct Entry {
  Specialization *specialization;
  /// The position of the guards in `Shortcut::kept`.
  Py_ssize_t guards;
};

Grid readGrid(Call &call) {
  py::object sizes = py::reinterpret_borrow<py::object>(call.grid);
  if (!PyTuple_CheckExact(call.grid) && PyCallable_Check(call.grid))
    sizes = callWith(call.grid, call.namedParameters().ptr());
  auto mistake = [&](const char *expected) {
    return "the grid of " + call.signature.kernelName + " must " + expected + ", but it is " +
           std::string(py::repr(sizes));
  };
  if (!PyTuple_Check(sizes.ptr()) && !PyList_Check(sizes.ptr()))
    throw py::type_error(mistake("be a tuple such as (8,), or a function that returns one"));
  py::object items = own(PySequence_Tuple(sizes.ptr()));

  Grid grid = {1, 1, 1};
  auto axes = size_t(PyTuple_GET_SIZE(items.ptr()));
  if (axes < 1 || axes > grid.size())
    throw py::value_error(mistake("have one, two or three axes"));
  for (size_t axis = 0; axis < axes; ++axis) {
    PyObject *size = PyTuple_GET_ITEM(items.ptr(), axis);
    if (!PyIndex_Check(size))
      throw py::type_error(mistake("hold integers"));
    grid[axis] = PyNumber_AsSsize_t(size, nullptr);
    if (grid[axis] == -1 && PyErr_Occurred())
      throw py::error_already_set();
    if (grid[axis] < 0 || grid[axis] > INT32_MAX)
      throw py::value_error(mistake("hold sizes from 0 to 2**31 - 1"));
  }
  return grid;
}

/// Takes a handle as an integer, or a stream of PyTorch, CuPy or cuda.core.
void *readStream(py::handle stream) {
  py::object handle = py::reinterpret_borrow<py::object>(stream);
  if (py::hasattr(stream, "cuda_stream"))
    handle = stream.attr("cuda_stream");
  else if (py::hasattr(stream, "ptr"))
    handle = stream.attr("ptr");
  else if (py::hasattr(stream, "__cuda_stream__"))
    handle = stream.attr("__cuda_stream__")()[py::int_(1)];
  if (!PyLong_Check(handle.ptr()))
    throw py::type_error("stream must be a CUDA stream or its handle, but it is of type " +
                         typeName(stream.ptr()));
  void *pointer = PyLong_AsVoidPtr(handle.ptr());
  if (!pointer && PyErr_Occurred())
    throw py::error_already_set();
  return pointer;
}

PyObject *option(Call &call, OptionSlot slot) {
  PyObject *value = call[call.signature.parameters.size() + slot];
  return value == Py_None ? nullptr : value;
}

void choosePlace(Call &call, Classifier &classified) {
  bool needsDevice = !(call.isWarmup && option(call, kTarget));
  if (classified.device == kNowhere && needsDevice) {
    auto [device, stream] = py::handle(package.defaultPlace)().cast<std::pair<int, uint64_t>>();
    classified.device = device;
    classified.stream = std::bit_cast<void *>(stream);
  }
  if (PyObject *stream = option(call, kStream)) {
    classified.stream = readStream(stream);
    classified.otherStreams.clear();
  }
}

void refuseWrites(std::span<const Span> forbidden, const KernelInterface &interface,
                  const Arguments &arguments) {
  for (const Span &span : forbidden)
    for (size_t index = 0; index < interface.arguments.size(); ++index) {
      auto address = uint64_t(arguments.values()[index]);
      if (interface.arguments[index].isWritten && span.contains({address, address + 1}))
        throw py::value_error("the kernel's argument '" + interface.arguments[index].name +
                              "' is an input that its operator is not known to write. Name every "
                              "input that the operator may write in mutates_args.");
    }
}

std::optional<Refusal> launchOnGpu(const Kernel &kernel, const Classifier &classified,
                                   const Grid &grid, Queue queue) {
  // The driver blocks when its queue is full.
  py::gil_scoped_release released;
  auto &device = static_cast<CudaDevice &>(kernel.device());
  queue.stream = classified.stream;
  for (void *other : classified.otherStreams)
    device.order(other, queue.stream);
  if (std::optional<Refusal> refused = kernel.launch(classified.arguments.values(), grid, queue))
    return refused;
  for (void *other : classified.otherStreams)
    device.order(queue.stream, other);
  return std::nullopt;
}

class Launcher final : public Shortcut {
public:
  /// `signatureObjects` owns what the signature points to.
  Launcher(py::handle kernel, std::shared_ptr<const Signature> signature,
           py::handle signatureObjects, const std::vector<py::list> &hookLists)
      : Shortcut(kernel, std::move(signature)) {
    keep(signatureObjects);
    for (const py::list &list : hookLists)
      hooks.push_back(keep(list));
  }

  py::object launch(Call &call, PyObject * /*state*/) override {
    call.applyDefaults();
    Grid grid = call.isWarmup && call.grid == Py_None ? Grid{1, 1, 1} : readGrid(call);
    Classifier classified(constants, nullptr);
    classified.classify(call);
    choosePlace(call, classified);
    Specialization &specialization = specialize(call, classified);
    Answers answers;
    specialization.questions.answer(classified.arguments, answers);
    if (call.grid != Py_None)
      specialization.questions.answer(grid, specialization.multiprocessors,
                                      specialization.countsWaves, answers);

    auto [mode, callback, forbidden, relocations, substitute] =
        call.isWarmup ? Interception() : interception();
    refuseWrites(forbidden, specialization.questions.interface(), classified.arguments);
    if (mode == Interception::Mode::Drop)
      return py::none();
    if (mode == Interception::Mode::Inspect)
      return report(callback, specialization, Py_None, call, classified, grid);

    classified.arguments.relocate(relocations);
    Variant variant = findVariant(specialization, answers);
    while (!isEmpty(grid) && !variant.kernel->accepts(classified.arguments.values(), grid) &&
           answers.relax())
      variant = findVariant(specialization, answers);
    auto compiled = py::reinterpret_borrow<py::object>(variant.compiled);
    if (mode == Interception::Mode::Compile)
      return report(callback, specialization, variant.compiled, call, classified, grid);
    if (call.isWarmup ||
        (substitute &&
         report(substitute, specialization, compiled, call, classified, grid).cast<bool>()))
      return compiled;

    if (!variant.kernel->isLoaded())
      compiled.attr("load")();
    if (&variant.kernel->device() == &simulatedDevice())
      report(py::handle(kernel).attr("_simulate").ptr(), specialization, variant.compiled, call,
             classified, grid);
    else
      while (auto refused = launchOnGpu(*variant.kernel, classified, grid, specialization.queue))
        variant = variant.without(*refused);
    return py::reinterpret_borrow<py::object>(variant.compiled);
  }

private:
  Description describe(Call &call) {
    Description description;
    Classifier(constants, &description).classify(call);
    return description;
  }

  /// Hands a launch to Python, as the fields of a `Launch` in runtime/launches.py.
  py::object report(py::handle callback, const Specialization &specialization, py::handle compiled,
                    Call &call, const Classifier &classified, const Grid &grid) {
    std::span<const int64_t> values = classified.arguments.values();
    return callback(py::handle(specialization.object), compiled,
                    std::vector(values.begin(), values.end()), describe(call).tensors,
                    py::tuple(py::cast(grid)), std::bit_cast<uint64_t>(classified.stream));
  }

  Specialization &specialize(Call &call, Classifier &classified) {
    Key &key = classified.key;
    for (size_t slot = signature->parameters.size() + kTarget; slot < signature->slotNames.size();
         ++slot)
      if (call[slot]) {
        key.add(slot);
        py::object items = PyDict_Check(call[slot]) ? own(PyDict_Items(call[slot])) : py::object();
        constants.add(key, items ? items.ptr() : call[slot], signature->slotNames[slot]);
      }
    key.add(classified.device);
    key.add(hashSettings());

    if (auto found = entries.find(key.bytes()); found != entries.end()) {
      // A guard may run Python, during which another thread may replace the entry.
      Entry entry = found->second;
      auto guards = py::reinterpret_borrow<py::object>(PyList_GET_ITEM(kept.ptr(), entry.guards));
      if (allHold(guards.ptr()))
        return *entry.specialization;
    }

    auto [object, guards] =
        py::handle(kernel)
            .attr("_on_miss")(describe(call).types, call.named(), classified.device)
            .cast<std::pair<py::object, py::tuple>>();
    Specialization &specialization = adopt(object);
    auto [found, isNew] =
        entries.try_emplace(std::string(key.bytes()), nullptr, PyList_GET_SIZE(kept.ptr()));
    found->second.specialization = &specialization;
    if (isNew)
      keep(guards);
    else
      kept[found->second.guards] = guards;
    return specialization;
  }

  Specialization &adopt(const py::object &object) {
    if (auto found = adopted.find(object.ptr()); found != adopted.end())
      return found->second;
    auto interface = deserialize<KernelInterface>(object.attr("interface").cast<std::string>());
    Queue queue = {.isCooperative = object.attr("is_cooperative").cast<bool>(),
                   .mayStartEarly = object.attr("may_start_early").cast<bool>()};
    Specialization fresh = {keep(object), Questions(std::move(interface)),
                            object.attr("multiprocessors").cast<int64_t>(),
                            object.attr("counts_waves").cast<bool>(), queue};
    return adopted.try_emplace(object.ptr(), std::move(fresh)).first->second;
  }

  Variant findVariant(Specialization &specialization, const Answers &answers) {
    for (const auto &[known, variant] : specialization.variants)
      if (known == answers.bytes())
        return variant;
    py::bytes facts = serialize(specialization.questions.decode(answers));
    py::object compiled = py::handle(specialization.object).attr("variant")(facts);
    Variant variant = Variant::of(keep(compiled));
    specialization.variants.emplace_back(answers.bytes(), variant);
    return variant;
  }

  Constants constants{kept};
  KeyTable<Entry> entries;
  /// Nothing is ever erased, since a launch on another thread may be using it.
  std::unordered_map<PyObject *, Specialization> adopted;
};

/// Each parameter is (name, (default,) or (), is constexpr, annotated type or "", specialises,
/// specialises on alignment). `options` starts with "stream" and "target".
void attachLauncher(py::handle kernel, const py::tuple &parameters, unsigned positional,
                    const py::tuple &options, const std::vector<py::list> &hooks) {
  if (parameters.size() + options.size() > Signature::kMaxSlots)
    throw py::value_error("a kernel has at most 512 parameters");
  auto signature = std::make_shared<Signature>();
  signature->kernelName = py::str(kernel.attr("__name__"));
  signature->positional = positional;
  py::dict slotsByName;
  py::dict blankArguments;
  for (py::handle each : parameters) {
    auto [name, defaults, isConstexpr, type, specializes, specializesAlignment] =
        each.cast<std::tuple<py::handle, py::tuple, bool, std::string, bool, bool>>();
    bool isPointer = type.starts_with('*');
    const ScalarType *scalar = findScalarType(type.substr(isPointer));
    uint16_t facts = specializesAlignment ? kAllFacts : kAllFacts & ~kDivisible;
    signature->parameters.push_back({name.ptr(), defaults.empty() ? nullptr : defaults[0].ptr(),
                                     isConstexpr, scalar, isPointer && scalar,
                                     specializes ? facts : uint16_t(0)});
    signature->slotNames.push_back(name.ptr());
    blankArguments[name] = py::none();
  }
  for (py::handle name : options)
    signature->slotNames.push_back(name.ptr());
  for (size_t slot = signature->slotNames.size(); slot-- > 0;)
    slotsByName[signature->slotNames[slot]] = slot;
  signature->slotsByName = slotsByName.ptr();
  signature->blankArguments = blankArguments.ptr();
  attach(kernel, std::make_shared<Launcher>(
                     kernel, signature,
                     py::make_tuple(parameters, options, slotsByName, blankArguments), hooks));
}

py::object launch(py::handle kernel, py::handle grid, bool isWarmup, const py::tuple &positional,
                  const py::dict &keywords) {
  std::shared_ptr<Shortcut> launcher = shortcutOf(kernel);
  if (!dynamic_cast<Launcher *>(launcher.get()))
    throw py::type_error("expected a jit function, found " + typeName(kernel.ptr()));
  Call call(*launcher->signature, grid.ptr(), isWarmup);
  if (std::optional<std::string> mistake = call.bind(
          {{PySequence_Fast_ITEMS(positional.ptr()), positional.size()}, nullptr, keywords.ptr()}))
    throw py::type_error(launcher->signature->kernelName + " " + *mistake);
  return untraced([&] { return launcher->launch(call, nullptr); });
}

} // namespace

void bindLauncher(py::module_ &module) {
  module.def("attach_launcher", attachLauncher, "kernel"_a, "parameters"_a, "positional"_a,
             "options"_a, "hooks"_a);
  module.def("stream_handle",
             [](py::handle stream) { return std::bit_cast<uint64_t>(readStream(stream)); });
  module.def("launch", launch, "kernel"_a, "grid"_a, "warmup"_a, "args"_a, "kwargs"_a);
}

} // namespace tilewright::python
