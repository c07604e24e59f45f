// Sorts a call's arguments into what chooses the kernel (types and constants) and what is passed
// to it, and finds where the launch must go.

#pragma once

#include "Call.h"
#include "Key.h"

namespace tilewright::python {

/// What Python needs to compile, simulate or record a launch. A plain launch does not collect it.
struct Description {
  /// For each parameter: a type's name, None for a constant, or a list of these for a tuple. A
  /// tensor descriptor has the name of its base's type.
  py::list types;
  /// For each tensor: (position among the run-time arguments, object, the begin and end of its span
  /// and of its storage, is read-only).
  py::list tensors;
};

class Classifier {
public:
  /// `description` may be null.
  Classifier(Constants &constants, Description *description)
      : constants(constants), description(description) {}

  /// Needs `Call::applyDefaults`. Throws for an argument that no kernel can take, and for tensors
  /// on two devices.
  void classify(Call &call);

  Key key;
  runtime::Arguments arguments;
  /// `kNowhere` if no argument is on a device.
  int device = kNowhere;
  /// The current stream of the first tensor on the GPU.
  void *stream = nullptr;
  /// Different streams, on which other tensors' frameworks are working.
  std::vector<void *> otherStreams;

private:
  /// `types` takes the value's description, and is null without one.
  void add(PyObject *value, py::list *types, unsigned depth);
  void addConstant(PyObject *value, py::list *types);
  void addTuple(PyObject *tuple, py::list *types, unsigned depth);
  void addDescriptor(PyObject *descriptor, py::list *types);
  void addNumber(PyObject *number, py::list *types);
  void addScalar(const ScalarType &type, int64_t bits, py::list *types);
  void addPointer(PyObject *object, const Tensor &tensor, py::list *types);
  void place(const Tensor &tensor);
  void settleDevice();

  std::string subject() const;
  /// What the parameter is annotated to point to, or null.
  const ScalarType *declaredElement() const {
    return parameter->isPointer ? parameter->type : nullptr;
  }

  Constants &constants;
  Description *description;
  const Parameter *parameter = nullptr;
  const Parameter *firstOnGpu = nullptr;
  std::vector<std::pair<const Parameter *, uint64_t>> onHost;
  const dlpack::ExchangeApi *streamSource = nullptr;
  /// An empty tensor has no memory, so its device counts only if nothing else has one.
  std::optional<Tensor> firstEmpty;
};

} // namespace tilewright::python
