// Notices edits to Python objects, cheaply enough for every launch to ask.
//
// A *watch* is over some attributes of one object, the items of those that are lists, and any
// number of dicts. It is a tuple, so that the garbage collector sees through it.

#pragma once

#include "Python.h"

namespace tilewright::python {

/// `state` is the object's `__dict__`. May be false after an edit to another watch's dict.
bool isUnchanged(PyObject *watch, PyObject *state);

void bindWatch(py::module_ &module);

} // namespace tilewright::python
