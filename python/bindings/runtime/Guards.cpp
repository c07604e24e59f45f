#include "Guards.h"

#include <bit>

namespace tilewright::python {
namespace {

/// A read may make a new object each time, so numbers, text and sequences count by their contents.
bool isSame(PyObject *now, PyObject *then) {
  if (now == then)
    return true;
  if (Py_TYPE(now) != Py_TYPE(then))
    return false;
  if (PyFloat_CheckExact(now))
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(now)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(then));
  if (PyLong_CheckExact(now) || PyUnicode_CheckExact(now) || PyBytes_CheckExact(now) ||
      PyMethod_Check(now))
    return PyObject_RichCompareBool(now, then, Py_EQ) == 1;
  if (!PyTuple_Check(now) || PyTuple_GET_SIZE(now) != PyTuple_GET_SIZE(then))
    return false;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(now); ++index)
    if (!isSame(PyTuple_GET_ITEM(now, index), PyTuple_GET_ITEM(then, index)))
      return false;
  return true;
}

bool holds(PyObject *guard) {
  PyObject *source = PyTuple_GET_ITEM(guard, 0);
  PyObject *key = PyTuple_GET_ITEM(guard, 1);
  PyObject *then = PyTuple_GET_ITEM(guard, 2);
  if (PyDict_Check(source)) {
    PyObject *now = PyDict_GetItemWithError(source, key);
    // `MISSING` is a bare `object`.
    return now ? isSame(now, then) : Py_TYPE(then) == &PyBaseObject_Type;
  }
  auto now = py::reinterpret_steal<py::object>(PyObject_Call(source, key, nullptr));
  if (now)
    return isSame(now.ptr(), then);
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    throw py::error_already_set();
  // The frontend will meet the same error, and say where.
  PyErr_Clear();
  return false;
}

} // namespace

bool allHold(PyObject *guards) {
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(guards); ++index)
    if (!holds(PyTuple_GET_ITEM(guards, index)))
      return false;
  return true;
}

} // namespace tilewright::python
