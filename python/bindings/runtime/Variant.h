// A `CompiledKernel` of runtime/compiled.py, as the code that launches it holds it.

#pragma once

#include "Python.h"
#include "tilewright/Runtime/Kernel.h"

namespace tilewright::python {

/// Borrows from the specialisation, which keeps all its variants.
struct Variant {
  /// The Python object, which owns `kernel`.
  PyObject *compiled;
  runtime::Kernel *kernel;

  static Variant of(py::handle compiled) {
    return {compiled.ptr(), compiled.attr("_kernel").cast<runtime::Kernel *>()};
  }

  /// The loaded variant that does without what the driver refused. Needs the GIL.
  Variant without(runtime::Refusal refused) const {
    bool isCluster = refused == runtime::Refusal::Clusters;
    return of(
        py::handle(compiled).attr(isCluster ? "_with_smaller_clusters" : "_without_tensor_maps"));
  }
};

} // namespace tilewright::python
