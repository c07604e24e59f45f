#include "Launchable.h"

#include <cstddef>
#include <structmember.h>
#include <utility>

// Python 3.8 has the vectorcall protocol under provisional names.
#ifndef Py_TPFLAGS_HAVE_VECTORCALL
#define Py_TPFLAGS_HAVE_VECTORCALL _Py_TPFLAGS_HAVE_VECTORCALL
#endif

namespace tilewright::python {
namespace {

/// The base class of every kernel object.
struct Launchable {
  PyObject header;
  /// On the heap, since Python allocates this struct without constructing it.
  std::shared_ptr<Shortcut> *shortcut;
};

/// What `kernel[grid]` gives.
struct BoundLaunch {
  PyObject header;
  vectorcallfunc call;
  PyObject *kernel;
  PyObject *grid;
};

PyTypeObject launchableType = {.ob_base = PyVarObject_HEAD_INIT(nullptr, 0)};
PyTypeObject boundLaunchType = {.ob_base = PyVarObject_HEAD_INIT(nullptr, 0)};

/// The last `BoundLaunch` that died, to be used again.
BoundLaunch *spare = nullptr;

py::handle compilationError;

Launchable *asLaunchable(PyObject *object) { return reinterpret_cast<Launchable *>(object); }
BoundLaunch *asBoundLaunch(PyObject *object) { return reinterpret_cast<BoundLaunch *>(object); }

/// Null if the kernel's `run` is replaced, or has to handle the call.
py::object tryShortcut(Shortcut &shortcut, Call &call) {
  static PyObject *const kRun = internName("run");
  if (_PyType_Lookup(Py_TYPE(shortcut.kernel), kRun) != shortcut.plainRun)
    return {};
  for (PyObject *hooks : shortcut.hooks)
    if (PyList_GET_SIZE(hooks) != 0)
      return {};
  py::object state = own(PyObject_GenericGetDict(shortcut.kernel, nullptr));
  if (PyDict_GetItemWithError(state.ptr(), kRun))
    return {};
  return shortcut.launch(call, state.ptr());
}

py::object launch(const BoundLaunch &bound, const CallArguments &arguments) {
  if (interception().mode == Interception::Mode::Drop)
    return py::none();
  if (std::shared_ptr<Shortcut> shortcut = shortcutOf(bound.kernel)) {
    Call call(*shortcut->signature, bound.grid, false);
    if (!call.bind(arguments))
      if (py::object result = tryShortcut(*shortcut, call))
        return result;
  }
  py::dict keywords;
  PyObject *const *value = arguments.positional.data() + arguments.positional.size();
  if (arguments.keywordNames)
    for (py::handle name : py::reinterpret_borrow<py::tuple>(arguments.keywordNames))
      keywords[name] = py::handle(*value++);
  return callRun(bound.kernel, bound.grid, false, arguments.positional, keywords);
}

/// A compilation error shows the kernel's lines, beside which our own frames are noise.
void restore(py::error_already_set &error) {
  if (!error.matches(compilationError))
    return error.restore();
  PyException_SetTraceback(error.value().ptr(), Py_None);
  PyErr_Restore(error.type().inc_ref().ptr(), error.value().inc_ref().ptr(), nullptr);
}

PyObject *callBoundLaunch(PyObject *self, PyObject *const *values, size_t count, PyObject *names) {
  try {
    CallArguments arguments = {{values, size_t(PyVectorcall_NARGS(count))}, names};
    return untraced([&] { return launch(*asBoundLaunch(self), arguments); }).release().ptr();
  } catch (py::error_already_set &error) {
    restore(error);
  } catch (const std::exception &) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

PyObject *bindGrid(PyObject *kernel, PyObject *grid) {
  BoundLaunch *bound = std::exchange(spare, nullptr);
  if (bound)
    PyObject_Init(&bound->header, &boundLaunchType);
  else
    bound = PyObject_GC_New(BoundLaunch, &boundLaunchType);
  if (!bound)
    return nullptr;
  bound->call = callBoundLaunch;
  bound->kernel = py::handle(kernel).inc_ref().ptr();
  bound->grid = py::handle(grid).inc_ref().ptr();
  PyObject_GC_Track(bound);
  return &bound->header;
}

int traverseBoundLaunch(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(asBoundLaunch(self)->kernel);
  Py_VISIT(asBoundLaunch(self)->grid);
  return 0;
}

void freeBoundLaunch(PyObject *self) {
  BoundLaunch *bound = asBoundLaunch(self);
  PyObject_GC_UnTrack(self);
  Py_DECREF(bound->kernel);
  Py_DECREF(bound->grid);
  if (spare)
    PyObject_GC_Del(self);
  else
    spare = bound;
}

int traverseLaunchable(PyObject *self, visitproc visit, void *arg) {
  if (std::shared_ptr<Shortcut> *shortcut = asLaunchable(self)->shortcut)
    Py_VISIT((*shortcut)->kept.ptr());
  return 0;
}

int clearLaunchable(PyObject *self) {
  delete std::exchange(asLaunchable(self)->shortcut, nullptr);
  return 0;
}

void freeLaunchable(PyObject *self) {
  PyObject_GC_UnTrack(self);
  clearLaunchable(self);
  Py_TYPE(self)->tp_free(self);
}

void defineTypes() {
  static PyMappingMethods subscripting = {.mp_subscript = bindGrid};
  launchableType.tp_name = "tilewright._runtime.Launchable";
  launchableType.tp_basicsize = sizeof(Launchable);
  launchableType.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC;
  launchableType.tp_new = PyType_GenericNew;
  launchableType.tp_dealloc = freeLaunchable;
  launchableType.tp_traverse = traverseLaunchable;
  launchableType.tp_clear = clearLaunchable;
  launchableType.tp_as_mapping = &subscripting;
  checkStatus(PyType_Ready(&launchableType));

  static std::array<PyMemberDef, 3> members = {{
      {"kernel", T_OBJECT, offsetof(BoundLaunch, kernel), READONLY},
      {"grid", T_OBJECT, offsetof(BoundLaunch, grid), READONLY},
  }};
  boundLaunchType.tp_name = "tilewright._runtime.BoundLaunch";
  boundLaunchType.tp_basicsize = sizeof(BoundLaunch);
  boundLaunchType.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL;
  boundLaunchType.tp_vectorcall_offset = offsetof(BoundLaunch, call);
  boundLaunchType.tp_call = PyVectorcall_Call;
  boundLaunchType.tp_dealloc = freeBoundLaunch;
  boundLaunchType.tp_traverse = traverseBoundLaunch;
  boundLaunchType.tp_members = members.data();
  checkStatus(PyType_Ready(&boundLaunchType));
}

py::object runIntercepted(const Interception &how, const py::function &body) {
  struct Restore {
    Interception previous;
    ~Restore() { interception() = previous; }
  } restore = {std::exchange(interception(), how)};
  return body();
}

} // namespace

Shortcut::Shortcut(py::handle kernel, std::shared_ptr<const Signature> signature)
    : kernel(kernel.ptr()), plainRun(py::type::of(kernel).attr("_plain_run").ptr()),
      signature(std::move(signature)) {
  keep(plainRun);
}

std::shared_ptr<Shortcut> shortcutOf(py::handle kernel) {
  if (!PyObject_TypeCheck(kernel.ptr(), &launchableType) || !asLaunchable(kernel.ptr())->shortcut)
    return nullptr;
  return *asLaunchable(kernel.ptr())->shortcut;
}

void attach(py::handle kernel, std::shared_ptr<Shortcut> shortcut) {
  if (!PyObject_TypeCheck(kernel.ptr(), &launchableType))
    throw py::type_error("expected a kernel, found " + typeName(kernel.ptr()));
  delete std::exchange(asLaunchable(kernel.ptr())->shortcut, new auto(std::move(shortcut)));
}

py::object forward(PyObject *kernel, Call &call) {
  std::shared_ptr<Shortcut> shortcut = shortcutOf(kernel);
  if (shortcut && shortcut->signature.get() == &call.signature)
    if (py::object result = tryShortcut(*shortcut, call))
      return result;
  return call.runInPython(kernel);
}

Interception &interception() {
  thread_local Interception current;
  return current;
}

void bindLaunchable(py::module_ &module) {
  defineTypes();
  compilationError =
      py::getattr(py::module_::import("tilewright.errors"), "CompilationError").release();
  module.attr("Launchable") = py::handle(reinterpret_cast<PyObject *>(&launchableType));
  module.attr("BoundLaunch") = py::handle(reinterpret_cast<PyObject *>(&boundLaunchType));

  using Mode = Interception::Mode;
  module.def("with_launches", [](const py::function &body) { return runIntercepted({}, body); });
  module.def("without_launches",
             [](const py::function &body) { return runIntercepted({Mode::Drop}, body); });
  module.def(
      "intercept",
      [](const py::function &body, const py::function &callback, bool compiles) {
        return runIntercepted({compiles ? Mode::Compile : Mode::Inspect, callback.ptr()}, body);
      },
      "body"_a, "callback"_a, "compiles"_a);
  module.def("forbid_writes", [](const py::function &body, const py::list &spans) {
    std::vector<runtime::Span> forbidden;
    for (py::handle span : spans) {
      auto [begin, end] = span.cast<std::pair<uint64_t, uint64_t>>();
      forbidden.push_back({begin, end});
    }
    Interception how = interception();
    how.forbidden = forbidden;
    return runIntercepted(how, body);
  });
  module.def("relocate", [](const py::function &body, const py::list &copies) {
    std::vector<runtime::Relocation> relocations;
    for (py::handle copy : copies) {
      auto [begin, end, target] = copy.cast<std::tuple<uint64_t, uint64_t, uint64_t>>();
      relocations.push_back({{begin, end}, target});
    }
    Interception how = interception();
    how.relocations = relocations;
    how.substitute = nullptr;
    return runIntercepted(how, body);
  });
  module.def("offer_launches", [](const py::function &body, const py::function &substitute) {
    Interception how = interception();
    how.substitute = substitute.ptr();
    return runIntercepted(how, body);
  });
  module.def("is_inspecting", [] { return interception().mode == Mode::Inspect; });
  module.def("is_intercepting", [] { return interception().mode != Mode::Off; });
}

} // namespace tilewright::python
