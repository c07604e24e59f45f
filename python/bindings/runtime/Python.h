// What the files of tilewright._runtime share.
//
// The path of a launch uses CPython's API directly, since pybind11's dispatch alone would cost more
// than all the rest. There, a `PyObject *` is a borrowed reference and a `py::object` an owned one.

#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>

namespace tilewright::python {

namespace py = pybind11;
using namespace py::literals;

/// Takes over the new reference that a CPython function returned, or throws its error.
inline py::object own(PyObject *result) {
  if (!result)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline void checkStatus(int status) {
  if (status < 0)
    throw py::error_already_set();
}

inline py::object callWith(PyObject *function, PyObject *argument) {
  return own(PyObject_CallFunctionObjArgs(function, argument, nullptr));
}

/// A string for looking up attributes, which lives until the process ends.
inline PyObject *internName(const char *text) {
  return own(PyUnicode_InternFromString(text)).release().ptr();
}

/// Reports quote the user's text, which need not be valid UTF-8.
inline py::object toText(std::string_view bytes) {
  return own(PyUnicode_DecodeUTF8(bytes.data(), Py_ssize_t(bytes.size()), "replace"));
}

inline std::string typeName(PyObject *object) { return Py_TYPE(object)->tp_name; }

/// The parts of the Python package that native code needs, set once when it is imported.
struct Package {
  PyObject *constexprType = nullptr;
  PyObject *kernelType = nullptr;
  PyObject *descriptorType = nullptr;
  /// See runtime/arrays.py and extents.py.
  PyObject *exchangeApiOf = nullptr;
  PyObject *describe = nullptr;
  /// See runtime/devices.py.
  PyObject *defaultPlace = nullptr;
  /// See runtime/launches.py.
  PyObject *callUntraced = nullptr;
};
inline Package package;

inline bool isInstance(PyObject *object, PyObject *type) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(type));
}

void bindDevices(py::module_ &module);
void bindTensors(py::module_ &module);
void bindLaunchable(py::module_ &module);
void bindLauncher(py::module_ &module);
void bindDecorators(py::module_ &module);
void bindXlaHandler(py::module_ &module);

} // namespace tilewright::python
