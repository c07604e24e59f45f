// The words by which a launch finds what earlier launches left for it.

#pragma once

#include "Python.h"

#include <array>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace tilewright::python {

/// Takes no memory from the heap unless it grows long.
class Key {
public:
  void add(uint64_t word) {
    if (count < inlineWords.size())
      inlineWords[count] = word;
    else
      spill(word);
    ++count;
  }
  void add(const void *identity) { add(reinterpret_cast<uintptr_t>(identity)); }

  std::string_view bytes() const {
    const uint64_t *words = allWords.empty() ? inlineWords.data() : allWords.data();
    return {reinterpret_cast<const char *>(words), count * sizeof(uint64_t)};
  }

private:
  void spill(uint64_t word);

  std::array<uint64_t, 256> inlineWords;
  std::vector<uint64_t> allWords;
  size_t count = 0;
};

/// The first word of each part of a key. None of them is the address of an object.
enum Tag : uint64_t {
  kAbsent,
  kInteger,
  kFloat,
  kSequence,
  kScalar,
  kPointer,
  kDescriptor,
};

struct KeyHash : std::hash<std::string_view> {
  using is_transparent = void;
};

/// Its values keep their addresses.
template <typename Value>
using KeyTable = std::unordered_map<std::string, Value, KeyHash, std::equal_to<>>;

/// Tuples and lists may nest this deep.
constexpr unsigned kMaxNesting = 32;

/// Writes compile-time values into keys. Two values give the same words only if they are equal and
/// of one type, so that 1, 1.0 and True differ, as do 0.0 and -0.0. That holds for the attributes
/// of objects that define `==`, too. Any other object stands for itself, and guards watch it.
class Constants {
public:
  /// `kept` takes the objects whose addresses go into keys.
  explicit Constants(py::list &kept);

  /// Errors name the argument `name`.
  void add(Key &key, PyObject *value, PyObject *name, unsigned depth = 0);

  /// The first object seen that equals `value` and is of its type.
  PyObject *representativeOf(PyObject *value, PyObject *name);

private:
  /// The objects whose contents are being written, the innermost first.
  struct Enclosing {
    PyObject *object;
    const Enclosing *outer;
  };

  /// Writes what equality may overlook in a set, or in an object that defines it.
  void addContents(Key &key, PyObject *value, PyObject *name, const Enclosing *outer);
  /// Like `add`, for a part of such an object, which need not be hashable.
  void addPart(Key &key, PyObject *part, PyObject *name, const Enclosing &enclosing);

  /// A dict from (type, value) to the representative.
  PyObject *byValue;
  std::unordered_set<PyObject *> representatives;
  /// The representatives that are written as their address alone, such as dtypes and strings.
  std::unordered_set<PyObject *> opaque;
  /// A dict from address to object, for those that stand for themselves and cannot be hashed.
  PyObject *byAddress;
};

/// Changes whenever an environment variable does that could change a kernel's code.
uint64_t hashSettings();

} // namespace tilewright::python
