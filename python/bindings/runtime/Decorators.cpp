// The shortcuts of `heuristics` and `autotune`. Their `run` methods, in Python, say what they mean.

#include "Key.h"
#include "Launchable.h"
#include "Watch.h"

#include <algorithm>

namespace tilewright::python {
namespace {

/// Null if the kernel has no such attribute of its own.
py::object attribute(PyObject *state, PyObject *name) {
  return py::reinterpret_borrow<py::object>(PyDict_GetItemWithError(state, name));
}

/// Works on the slots of the jit function inside it.
class Decorator : public Shortcut {
public:
  Decorator(py::handle kernel, const Shortcut &inner) : Shortcut(kernel, inner.signature) {
    // The innermost kernel owns what the signature points to.
    keep(inner.kernel);
  }

protected:
  static py::object innerKernel(PyObject *state) {
    static PyObject *const kFn = internName("fn");
    return attribute(state, kFn);
  }
};

class Heuristics final : public Decorator {
public:
  using Decorator::Decorator;

  py::object launch(Call &call, PyObject *state) override {
    static PyObject *const kValues = internName("values");
    py::object inner = innerKernel(state);
    py::object rules = attribute(state, kValues);
    if (!inner || !rules || !PyDict_Check(rules.ptr()))
      return {};
    auto byName = py::reinterpret_borrow<py::dict>(rules);
    for (auto [name, rule] : byName)
      if (!signature->findSlot(name.ptr()))
        return {};

    py::object arguments = call.named();
    // A rule could take an earlier result out of `arguments`.
    py::list results;
    for (auto [name, rule] : byName) {
      unsigned slot = signature->findSlot(name.ptr()).value();
      py::object result = callWith(rule.ptr(), arguments.ptr());
      checkStatus(PyDict_SetItem(arguments.ptr(), name.ptr(), result.ptr()));
      results.append(result);
      call[slot] = result.ptr();
    }
    return forward(inner.ptr(), call);
  }
};

/// The errors of a configuration that does not fit, after which the tuner's `run` chooses again.
bool isUnfit(const py::error_already_set &error) {
  return error.matches(py::module_::import("tilewright.tuning.config").attr("UNFIT"));
}

class Tuner final : public Decorator {
public:
  Tuner(py::handle kernel, const Shortcut &inner)
      : Decorator(kernel, inner), choices(keep(py::list())) {}

  py::object launch(Call &call, PyObject *state) override {
    static PyObject *const kBestConfig = internName("best_config");
    py::object inner = innerKernel(state);
    Key key;
    describe(call, key);
    auto found = known.find(key.bytes());
    if (!inner || found == known.end() || interception().mode == Interception::Mode::Inspect)
      return {};
    std::shared_ptr<const Choice> choice = found->second;
    auto owner = py::reinterpret_borrow<py::object>(PyList_GET_ITEM(choices, choice->number));
    if (!choice->isCurrent(state))
      return {};
    for (auto [slot, value] : choice->settings)
      if (call[slot])
        return {};

    std::array<PyObject *, Signature::kMaxSlots> given;
    std::copy_n(&call[0], signature->slotNames.size(), given.begin());
    for (auto [slot, value] : choice->settings)
      call[slot] = value;
    checkStatus(PyDict_SetItem(state, kBestConfig, choice->config));
    if (choice->preHook != Py_None)
      callWith(choice->preHook, call.named().ptr());
    try {
      return forward(inner.ptr(), call);
    } catch (const py::error_already_set &error) {
      if (choice->cacheKey == Py_None || !isUnfit(error))
        throw;
    }
    std::copy_n(given.begin(), signature->slotNames.size(), &call[0]);
    return {};
  }

  /// `cacheKey` is the config's key in the tuner's `cache`, or None if it has only this config.
  /// `watch` is over all that the choice rests on.
  void remember(const CallArguments &arguments, py::handle cacheKey, py::handle config,
                py::handle watch) {
    Call call(*signature, Py_None, false);
    if (call.bind(arguments))
      return;
    py::dict settings = config.attr("all_kwargs")();
    py::object preHook = config.attr("pre_hook");
    Choice choice = {cacheKey.ptr(), config.ptr(), preHook.ptr(), watch.ptr()};
    for (auto [name, value] : settings) {
      std::optional<unsigned> slot = signature->findSlot(name.ptr());
      if (!slot)
        return;
      choice.settings.emplace_back(*slot, value.ptr());
    }
    py::tuple owner = py::make_tuple(cacheKey, config, preHook, watch, settings);
    readKeyNames();
    Key key;
    describe(call, key);
    auto owners = py::reinterpret_borrow<py::list>(choices);
    std::shared_ptr<const Choice> &entry = known[std::string(key.bytes())];
    if (!entry)
      owners.append(py::none());
    choice.number = entry ? entry->number : owners.size() - 1;
    entry = std::make_shared<Choice>(std::move(choice));
    owners[entry->number] = owner;
  }

private:
  struct Choice {
    PyObject *cacheKey;
    PyObject *config;
    PyObject *preHook;
    PyObject *watch;
    std::vector<std::pair<unsigned, PyObject *>> settings;
    /// Where in `choices` the tuple is that owns these objects.
    size_t number = 0;

    /// Users edit a tuner's `cache` too.
    bool isCurrent(PyObject *state) const {
      static PyObject *const kCache = internName("cache");
      if (!isUnchanged(watch, state))
        return false;
      if (cacheKey == Py_None)
        return true;
      py::object cache = attribute(state, kCache);
      return cache && PyDict_Check(cache.ptr()) && PyDict_GetItem(cache.ptr(), cacheKey) == config;
    }
  };

  void readKeyNames() {
    std::vector<bool> named(signature->parameters.size());
    for (py::handle name : py::iterable(py::handle(kernel).attr("keys")))
      if (auto slot = signature->findSlot(name.ptr()); slot && *slot < named.size())
        named[*slot] = true;
    if (named != isKey)
      known.clear();
    isKey = std::move(named);
  }

  /// The values of the key's arguments, and the dtypes of all others.
  void describe(Call &call, Key &key) {
    for (size_t slot = 0; slot < isKey.size(); ++slot) {
      PyObject *name = signature->slotNames[slot];
      if (call[slot] && isKey[slot])
        constants.add(key, call[slot], name);
      else
        addDtypes(key, call[slot], name, 0);
    }
  }

  void addDtypes(Key &key, PyObject *value, PyObject *name, unsigned depth) {
    static PyObject *const kBase = internName("base");
    static PyObject *const kDtype = internName("dtype");
    Tensor tensor;
    if (!value || value == Py_None || PyLong_Check(value) || PyFloat_CheckExact(value) ||
        depth > kMaxNesting) {
      key.add(kAbsent);
    } else if (PyTuple_Check(value)) {
      key.add(kSequence);
      key.add(PyTuple_GET_SIZE(value));
      for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(value); ++index)
        addDtypes(key, PyTuple_GET_ITEM(value, index), name, depth + 1);
    } else if (viewTensor(value, tensor)) {
      key.add(tensor.element);
    } else if (isInstance(value, package.descriptorType)) {
      addDtypes(key, own(PyObject_GetAttr(value, kBase)).ptr(), name, depth + 1);
    } else {
      py::object dtype = py::getattr(value, kDtype, py::none());
      key.add(constants.representativeOf(dtype.ptr(), name));
    }
  }

  std::vector<bool> isKey;
  Constants constants{kept};
  KeyTable<std::shared_ptr<const Choice>> known;
  /// A list.
  PyObject *choices;
};

} // namespace

void bindDecorators(py::module_ &module) {
  bindWatch(module);
  // Around a kernel of another make there is no shortcut, and `run` does all.
  module.def("attach_heuristics", [](py::handle kernel) {
    if (std::shared_ptr<Shortcut> inner = shortcutOf(kernel.attr("fn")))
      attach(kernel, std::make_shared<Heuristics>(kernel, *inner));
  });
  module.def("attach_tuner", [](py::handle kernel) {
    if (std::shared_ptr<Shortcut> inner = shortcutOf(kernel.attr("fn")))
      attach(kernel, std::make_shared<Tuner>(kernel, *inner));
  });
  module.def("remember_config", [](py::handle kernel, const py::tuple &positional,
                                   const py::dict &keywords, py::handle key, py::handle config,
                                   py::handle watch) {
    if (auto tuner = std::dynamic_pointer_cast<Tuner>(shortcutOf(kernel)))
      tuner->remember(
          {{PySequence_Fast_ITEMS(positional.ptr()), positional.size()}, nullptr, keywords.ptr()},
          key, config, watch);
  });
}

} // namespace tilewright::python
