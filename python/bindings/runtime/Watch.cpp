#include "Watch.h"

#include <algorithm>
#include <span>

namespace tilewright::python {
namespace {

enum Field : uint8_t { kVersion, kDicts, kAttributes };
/// `kItems` is None unless the value is a list.
enum AttributeField : uint8_t { kName, kValue, kItems };

/// Takes a list or a tuple.
std::span<PyObject *const> itemsOf(PyObject *sequence) {
  return {PySequence_Fast_ITEMS(sequence), size_t(PySequence_Fast_GET_SIZE(sequence))};
}

#if PY_VERSION_HEX >= 0x030C0000

uint64_t edits = 0;

int countEdit(PyDict_WatchEvent event, PyObject * /*dict*/, PyObject * /*key*/,
              PyObject * /*value*/) {
  edits += event != PyDict_EVENT_DEALLOCATED;
  return 0;
}

/// Fails if other libraries have taken all of the interpreter's few watchers.
bool startWatching(PyObject *dict) {
  static const int kWatcher = PyDict_AddWatcher(countEdit);
  bool isWatched = kWatcher >= 0 && PyDict_Watch(kWatcher, dict) == 0;
  PyErr_Clear();
  return isWatched;
}

/// Grows with every edit of one of the dicts.
uint64_t versionOf(PyObject * /*dicts*/) { return edits; }

#else

bool startWatching(PyObject *dict) { return PyDict_Check(dict); }

uint64_t versionOf(PyObject *dicts) {
  uint64_t sum = 0;
  for (PyObject *dict : itemsOf(dicts))
    sum += reinterpret_cast<PyDictObject *>(dict)->ma_version_tag;
  return sum;
}

#endif

/// None, which never counts as unchanged, if something cannot be watched.
py::object watch(const py::dict &state, const py::tuple &names, const py::tuple &dicts) {
  if (!std::ranges::all_of(itemsOf(dicts.ptr()), startWatching))
    return py::none();
  py::list attributes;
  for (py::handle name : names) {
    if (!state.contains(name))
      return py::none();
    py::object value = state[name];
    py::object items = PyList_Check(value.ptr()) ? own(PyList_AsTuple(value.ptr())) : py::none();
    attributes.append(py::make_tuple(name, value, items));
  }
  return py::make_tuple(versionOf(dicts.ptr()), dicts, attributes);
}

} // namespace

bool isUnchanged(PyObject *watch, PyObject *state) {
  if (watch == Py_None)
    return false;
  std::span fields = itemsOf(watch);
  if (PyLong_AsUnsignedLongLong(fields[kVersion]) != versionOf(fields[kDicts]))
    return false;
  return std::ranges::all_of(itemsOf(fields[kAttributes]), [&](PyObject *attribute) {
    std::span parts = itemsOf(attribute);
    return PyDict_GetItemWithError(state, parts[kName]) == parts[kValue] &&
           (parts[kItems] == Py_None ||
            std::ranges::equal(itemsOf(parts[kValue]), itemsOf(parts[kItems])));
  });
}

void bindWatch(py::module_ &module) {
  module.def("watch", watch);
  module.def("is_unchanged", [](py::handle watch, const py::dict &state) {
    return isUnchanged(watch.ptr(), state.ptr());
  });
}

} // namespace tilewright::python
