// Whether Python's state is still what a kernel was compiled from.

#pragma once

#include "Python.h"

namespace tilewright::python {

/// `guards` is a tuple, of the forms that frontend/dependencies.py describes. May run Python.
bool allHold(PyObject *guards);

} // namespace tilewright::python
