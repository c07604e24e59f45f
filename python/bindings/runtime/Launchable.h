// `kernel[grid](...)`, for a jit function and for the decorators around one.
//
// It means `kernel.run(..., grid=grid, warmup=False)`. A kernel object may have a *shortcut*, which
// does in C++ what its `run` would do, for calls like those seen before. The shortcut is passed
// over when a subclass or an instance replaces `run`, and while `run` has hooks to call.

#pragma once

#include "Call.h"

#include <memory>

namespace tilewright::python {

class Shortcut {
public:
  /// `kernel._plain_run` is the `run` that this stands for.
  Shortcut(py::handle kernel, std::shared_ptr<const Signature> signature);
  virtual ~Shortcut() = default;

  /// Returns null, and leaves the call as it was, if `run` has to handle it. `state` is the
  /// kernel's `__dict__`.
  virtual py::object launch(Call &call, PyObject *state) = 0;

  /// Owns the shortcut.
  PyObject *const kernel;
  PyObject *const plainRun;
  const std::shared_ptr<const Signature> signature;
  /// Owns every object that the shortcut points to, so the garbage collector need see only this.
  py::list kept;
  /// Lists of hooks, which only `run` calls.
  std::vector<PyObject *> hooks;

protected:
  PyObject *keep(py::handle object) {
    kept.append(object);
    return object.ptr();
  }
};

/// Null if `kernel` has none, or is no `Launchable`.
std::shared_ptr<Shortcut> shortcutOf(py::handle kernel);
void attach(py::handle kernel, std::shared_ptr<Shortcut> shortcut);

/// Launches `kernel` by its shortcut, or else by its `run`.
py::object forward(PyObject *kernel, Call &call);

/// What becomes of this thread's launches.
struct Interception {
  enum class Mode : uint8_t {
    Off,
    /// Nothing is looked at.
    Drop,
    /// `callback` gets each launch in place of the device, with no kernel compiled for it.
    Inspect,
    /// The same, with the compiled kernel.
    Compile,
  };
  Mode mode = Mode::Off;
  PyObject *callback = nullptr;
  /// The memory that launches must not write: the other inputs of the operator that is running.
  std::span<const runtime::Span> forbidden;
  /// The memory in whose place launches use a copy, as the autotuner's trials do.
  std::span<const runtime::Relocation> relocations;
  /// Is offered each launch that would be made, and returns whether it made one in its place.
  PyObject *substitute = nullptr;
};
Interception &interception();

/// Gives `body()`. Under `torch.compile`, which replaces the interpreter's loop, the frontend and
/// all other Python that a launch calls would be traced as a part of the model. This prevents it.
py::object untraced(auto body) {
#if PY_VERSION_HEX >= 0x03090000
  bool mayBeTraced =
      _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
#else
  bool mayBeTraced = PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo") != nullptr;
#endif
  return mayBeTraced ? py::handle(package.callUntraced)(py::cpp_function(body)) : body();
}

} // namespace tilewright::python
