// A kernel's parameters, and one call's arguments bound to them.

#pragma once

#include "Python.h"
#include "Tensors.h"

#include <array>
#include <optional>
#include <span>
#include <vector>

namespace tilewright::python {

struct Parameter {
  PyObject *name;
  /// Null if there is none.
  PyObject *defaultValue;
  bool isConstexpr;
  /// The type that an annotation gives the argument or, if `isPointer`, its elements. May be null.
  const ScalarType *type;
  bool isPointer;
  /// The `FactBit`s that `do_not_specialize` leaves.
  uint16_t usableFacts;
};

/// A call has a slot for each parameter, and then one for each launch option.
struct Signature {
  static constexpr unsigned kMaxSlots = runtime::kMaxArguments + 32;

  std::string kernelName;
  std::vector<Parameter> parameters;
  /// How many parameters may be passed by position.
  unsigned positional = 0;
  std::vector<PyObject *> slotNames;
  /// A dict from name to slot. A parameter hides the option of its name.
  PyObject *slotsByName = nullptr;
  /// A dict with the parameters' names as its keys, which is quicker to copy than to build.
  PyObject *blankArguments = nullptr;

  std::optional<unsigned> findSlot(PyObject *name) const;
};

/// The arguments of a Python call.
struct CallArguments {
  std::span<PyObject *const> positional;
  /// The keywords as the vectorcall protocol has them: a tuple of names, whose values follow the
  /// positional ones. May be null.
  PyObject *keywordNames = nullptr;
  /// The keywords as a dict. May be null.
  PyObject *keywords = nullptr;
};

class Call {
public:
  Call(const Signature &signature, PyObject *grid, bool isWarmup)
      : signature(signature), grid(grid), isWarmup(isWarmup) {}

  /// Returns what is wrong with the arguments, or nothing. Missing ones are not yet wrong, since a
  /// decorator may supply them.
  std::optional<std::string> bind(const CallArguments &arguments);

  /// Fills the empty slots of parameters. Throws if one has no default.
  void applyDefaults();

  /// Null if nothing was given.
  PyObject *&operator[](size_t slot) { return slots[slot]; }

  /// What is in the slots from `first` on, by name.
  py::object named(size_t first = 0) const;
  /// The parameters by name. Needs `applyDefaults`.
  py::object namedParameters() const;

  /// Calls `kernel.run`.
  py::object runInPython(PyObject *kernel) const;

  const Signature &signature;
  PyObject *const grid;
  const bool isWarmup;

private:
  std::optional<std::string> bindKeyword(PyObject *name, PyObject *value);

  std::array<PyObject *, Signature::kMaxSlots> slots;
  size_t positional = 0;
};

/// Calls `kernel.run(*positional, grid=grid, warmup=isWarmup, **keywords)`.
py::object callRun(PyObject *kernel, PyObject *grid, bool isWarmup,
                   std::span<PyObject *const> positional, const py::dict &keywords);

} // namespace tilewright::python
