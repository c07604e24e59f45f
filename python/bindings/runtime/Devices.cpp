// Devices, and kernels on them.

#include "Simulation.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"
#include "tilewright/Runtime/SimulatedDevice.h"
#include "tilewright/Support/Serialization.h"

#include <algorithm>
#include <bit>

namespace tilewright::python {
namespace {

using namespace runtime;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// Devices are never destroyed.
template <typename T>
using Immortal = std::unique_ptr<T, py::nodelete>;

void *toStream(uint64_t handle) { return std::bit_cast<void *>(handle); }

py::list toList(const Expression &expression) {
  constexpr std::array kNames = {"constant", "argument", "grid",    "multiprocessors", "add",
                                 "multiply", "divide",   "minimum", "maximum"};
  py::list steps;
  for (const Expression::Step &step : expression.steps)
    steps.append(py::make_tuple(kNames.at(size_t(step.op)), step.operand));
  return steps;
}

py::list toLists(std::span<const Expression> expressions) {
  py::list lists;
  for (const Expression &expression : expressions)
    lists.append(toList(expression));
  return lists;
}

py::dict toDict(const LaunchPlan &plan) {
  py::list maps;
  for (const TensorMapRecipe &map : plan.tensorMaps)
    maps.append(py::dict("base"_a = toList(map.base), "kind"_a = nameOf(map.kind),
                         "element_bytes"_a = map.elementBytes, "extents"_a = toLists(map.extents),
                         "strides"_a = toLists(map.strides), "box"_a = map.box,
                         "swizzle_bytes"_a = map.swizzleBytes));
  py::list conditions;
  for (const Condition &condition : plan.conditions)
    conditions.append(py::dict("value"_a = toList(condition.value), "least"_a = condition.least,
                               "most"_a = condition.most, "divisor"_a = condition.divisor));
  constexpr std::array kKinds = {"argument", "grid", "workspace", "map"};
  py::list parameters;
  for (auto [kind, index] : plan.parameters)
    parameters.append(py::make_tuple(kKinds.at(size_t(kind)), index));
  return py::dict("threads"_a = plan.threads, "shared_bytes"_a = plan.sharedBytes,
                  "cluster_size"_a = plan.clusterSize, "blocks"_a = toLists(plan.blocks),
                  "parameters"_a = parameters, "tensor_maps"_a = maps, "conditions"_a = conditions);
}

void bindDevice(py::module_ &module) {
  py::class_<Device, Immortal<Device>> device(module, "Device");
  auto property = [&](const char *name, auto field) {
    device.def_property_readonly(name,
                                 [field](const Device &self) { return self.properties().*field; });
  };
  property("name", &DeviceProperties::name);
  property("capability", &DeviceProperties::capability);
  property("driver_version", &DeviceProperties::driverVersion);
  property("multiprocessors", &DeviceProperties::multiprocessors);
  property("max_shared_bytes", &DeviceProperties::maxSharedBytes);
  property("l2_bytes", &DeviceProperties::l2Bytes);
  property("memory_clock_khz", &DeviceProperties::memoryClockKHz);
  property("memory_bus_bits", &DeviceProperties::memoryBusBits);
  property("clock_khz", &DeviceProperties::clockKHz);
  device.def("assemble", [](Device &self, const std::string &ptx) {
    std::string image = (py::gil_scoped_release(), self.assemble(ptx));
    return py::bytes(image);
  });
  module.def("simulated_device", simulatedDevice, py::return_value_policy::reference);
}

void bindCuda(py::module_ &module) {
  py::class_<CudaDevice, Device, Immortal<CudaDevice>>(module, "CudaDevice")
      .def_static("count", CudaDevice::count, WithoutGil())
      .def_static("driver_path", [] { return py::bytes(CudaDevice::driverPath()); })
      .def_static("get", CudaDevice::get, py::return_value_policy::reference, WithoutGil())
      .def_static("current", CudaDevice::current)
      .def_static("locate", CudaDevice::locate)
      .def("allocation_around", &CudaDevice::allocationAround)
      .def("is_capturing",
           [](CudaDevice &self, uint64_t stream) { return self.isCapturing(toStream(stream)); })
      .def(
          "synchronize",
          [](CudaDevice &self, uint64_t stream) { self.synchronize(toStream(stream)); },
          WithoutGil())
      .def(
          "copy",
          [](CudaDevice &self, uint64_t target, uint64_t source, uint64_t bytes, uint64_t stream) {
            self.copy(target, source, bytes, toStream(stream));
          },
          WithoutGil())
      .def(
          "zero",
          [](CudaDevice &self, uint64_t target, uint64_t bytes, uint64_t stream) {
            self.zero(target, bytes, toStream(stream));
          },
          WithoutGil());

  py::class_<Scratch>(module, "Scratch")
      .def(py::init([](CudaDevice &device, uint64_t bytes, uint64_t stream) {
             return std::make_unique<Scratch>(device, bytes, toStream(stream));
           }),
           "device"_a, "size"_a, "stream"_a = 0)
      .def_property_readonly("address", &Scratch::address)
      .def_property_readonly("is_on_device", &Scratch::isOnDevice);

  py::class_<Event>(module, "Event")
      .def(py::init<CudaDevice &>())
      .def(
          "record", [](Event &self, uint64_t stream) { self.record(toStream(stream)); },
          WithoutGil())
      .def("milliseconds_since", &Event::millisecondsSince, WithoutGil())
      .def("poll_milliseconds_since", &Event::pollMillisecondsSince, WithoutGil());
}

void bindKernel(py::module_ &module) {
  module.def(
      "restrict_facts",
      [](std::string_view bytes, bool allowsConditions, unsigned clusterLimit) {
        auto facts = deserialize<Facts>(bytes);
        facts.allowsConditions &= allowsConditions;
        facts.clusterLimit = std::min(facts.clusterLimit, clusterLimit);
        return py::bytes(serialize(facts));
      },
      "facts"_a, "allows_conditions"_a = true, "cluster_limit"_a = kLargestCluster);
  py::class_<Kernel>(module, "Kernel")
      .def(py::init([](std::string_view bytes, Device &device) {
        return std::make_unique<Kernel>(deserialize<CompiledKernel>(bytes), device);
      }))
      .def_property_readonly("entry", [](const Kernel &self) { return self.compiled().entry; })
      .def_property_readonly("ptx",
                             [](const Kernel &self) { return py::bytes(self.compiled().ptx); })
      .def_property_readonly("plan",
                             [](const Kernel &self) { return toDict(self.compiled().plan); })
      .def_property_readonly("remarks",
                             [](const Kernel &self) {
                               py::list remarks;
                               for (const auto &[file, line, name, text] : self.compiled().remarks)
                                 remarks.append(
                                     py::make_tuple(toText(file), line, name, toText(text)));
                               return remarks;
                             })
      .def_property_readonly("is_loaded", &Kernel::isLoaded)
      .def("load", &Kernel::load, WithoutGil())
      .def("resource_use",
           [](const Kernel &self) {
             ResourceUse use = self.resourceUse();
             return std::pair(use.registers, use.localBytes);
           })
      .def("simulate", simulateKernel);
}

} // namespace

void bindDevices(py::module_ &module) {
  bindDevice(module);
  bindCuda(module);
  bindKernel(module);
}

} // namespace tilewright::python
