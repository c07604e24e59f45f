#include "Key.h"

#include <bit>
#include <cstring>
#include <structmember.h>
#include <unistd.h>

namespace tilewright::python {
namespace {

bool definesEquality(PyObject *value) {
  static PyObject *const kEquals = internName("__eq__");
  PyObject *equals = _PyType_Lookup(Py_TYPE(value), kEquals);
  return equals && PyFunction_Check(equals);
}

/// The values in an object's `__slots__`, with null for an empty one.
std::vector<py::object> slotsOf(PyObject *object) {
  std::vector<py::object> slots;
  for (PyTypeObject *type = Py_TYPE(object); PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE);
       type = type->tp_base)
    for (PyMemberDef *member = type->tp_members; member && member->name; ++member)
      if (member->type == T_OBJECT_EX)
        slots.push_back(py::reinterpret_borrow<py::object>(
            *reinterpret_cast<PyObject **>(reinterpret_cast<char *>(object) + member->offset)));
  return slots;
}

} // namespace

void Key::spill(uint64_t word) {
  if (allWords.empty())
    allWords.assign(inlineWords.begin(), inlineWords.end());
  allWords.push_back(word);
}

Constants::Constants(py::list &kept) {
  py::dict table;
  kept.append(table);
  byValue = table.ptr();
  py::dict others;
  kept.append(others);
  byAddress = others.ptr();
}

PyObject *Constants::representativeOf(PyObject *value, PyObject *name) {
  if (representatives.contains(value))
    return value;
  if (PyObject_Hash(value) == -1) {
    PyErr_Clear();
    throw py::type_error("argument '" + py::cast<std::string>(name) +
                         "' is a compile-time value and must be hashable, but it is of type " +
                         typeName(value));
  }
  py::object typed = own(PyTuple_Pack(2, Py_TYPE(value), value));
  PyObject *representative = PyDict_SetDefault(byValue, typed.ptr(), value);
  if (!representative)
    throw py::error_already_set();
  representatives.insert(representative);
  return representative;
}

void Constants::add(Key &key, PyObject *value, PyObject *name, unsigned depth) {
  static PyObject *const kValue = internName("value");
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) {
      key.add(kInteger);
      return key.add(uint64_t(number));
    }
  }
  if (value == Py_None || PyBool_Check(value))
    return key.add(value);
  if (PyFloat_Check(value)) {
    key.add(kFloat);
    return key.add(std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(value)));
  }
  if (opaque.contains(value))
    return key.add(value);
  if (depth > kMaxNesting)
    throw py::value_error("argument '" + py::cast<std::string>(name) + "' is nested too deeply");
  if (PyTuple_Check(value) || PyList_Check(value)) {
    py::object items = own(PySequence_Tuple(value));
    key.add(kSequence);
    key.add(representativeOf(reinterpret_cast<PyObject *>(Py_TYPE(value)), name));
    key.add(py::len(items));
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(items.ptr()); ++index)
      add(key, PyTuple_GET_ITEM(items.ptr(), index), name, depth + 1);
    return;
  }
  if (isInstance(value, package.constexprType))
    return add(key, own(PyObject_GetAttr(value, kValue)).ptr(), name, depth + 1);
  PyObject *representative = representativeOf(value, name);
  key.add(representative);
  if (PyAnySet_Check(value) || definesEquality(value))
    addContents(key, value, name, nullptr);
  else if (PyObject_CheckBuffer(value) && typeName(value).starts_with("numpy."))
    key.add(representativeOf(py::handle(value).attr("tobytes")().ptr(), name));
  else
    opaque.insert(representative);
}

void Constants::addContents(Key &key, PyObject *value, PyObject *name, const Enclosing *outer) {
  Enclosing enclosing = {value, outer};
  auto addAll = [&](const py::object &sequence) {
    key.add(py::len(sequence));
    for (py::handle item : sequence)
      addPart(key, item.ptr(), name, enclosing);
  };
  if (PyDict_Check(value)) {
    addAll(own(PyDict_Keys(value)));
    return addAll(own(PyDict_Values(value)));
  }
  if (PyTuple_Check(value) || PyList_Check(value) || PyAnySet_Check(value))
    return addAll(own(PySequence_Tuple(value)));
  for (const py::object &slot : slotsOf(value))
    slot ? addPart(key, slot.ptr(), name, enclosing) : key.add(kAbsent);
  static PyObject *const kDict = internName("__dict__");
  if (py::object attributes = py::getattr(value, kDict, py::none()); PyDict_Check(attributes.ptr()))
    addContents(key, attributes.ptr(), name, &enclosing);
}

void Constants::addPart(Key &key, PyObject *part, PyObject *name, const Enclosing &enclosing) {
  unsigned depth = 0;
  for (const Enclosing *each = &enclosing; each; each = each->outer, ++depth)
    if (each->object == part) {
      key.add(kAbsent);
      return key.add(depth);
    }
  if (depth > 2 * kMaxNesting)
    throw py::value_error("argument '" + py::cast<std::string>(name) + "' is nested too deeply");
  if (PyTuple_Check(part) || PyList_Check(part) || PyDict_Check(part) || PyAnySet_Check(part) ||
      definesEquality(part)) {
    key.add(kSequence);
    key.add(representativeOf(reinterpret_cast<PyObject *>(Py_TYPE(part)), name));
    return addContents(key, part, name, &enclosing);
  }
  if (Py_TYPE(part)->tp_hash != PyObject_HashNotImplemented)
    return add(key, part, name);
  checkStatus(PyDict_SetItem(byAddress, own(PyLong_FromVoidPtr(part)).ptr(), part));
  key.add(part);
}

uint64_t hashSettings() {
  uint64_t hash = 0;
  for (char **entry = environ; entry && *entry; ++entry) {
    const char *text = *entry;
    if (text[0] == 'T' && ((text[1] == 'I' && std::strncmp(text, "TILEWRIGHT_", 11) == 0) ||
                           (text[1] == 'R' && std::strncmp(text, "TRITON_", 7) == 0)))
      hash += std::hash<std::string_view>()(text);
  }
  return hash;
}

} // namespace tilewright::python
