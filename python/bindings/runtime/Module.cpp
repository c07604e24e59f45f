// tilewright._runtime: launching, devices and the disk cache. It holds nothing of the compiler.

#include "Simulation.h"
#include "tilewright/Runtime/Arguments.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"
#include "tilewright/Runtime/DiskCache.h"
#include "tilewright/Support/Serialization.h"

#include <algorithm>
#include <bit>

namespace tilewright::python {
namespace {

using runtime::DiskCache;

void raise(const char *name, const std::exception &error) {
  py::set_error(py::module_::import("tilewright.errors").attr(name), toText(error.what()));
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const sim::Fault &fault) {
    py::object exception = toException(fault);
    py::set_error(py::type::of(exception), exception);
  } catch (const sim::InvalidPtx &error) {
    raise("AssemblerError", error);
  } catch (const runtime::AssemblerError &error) {
    raise("AssemblerError", error);
  } catch (const runtime::DriverError &error) {
    raise("DriverError", error);
  } catch (const FormatError &error) {
    py::set_error(PyExc_ValueError, error.what());
  }
}

void connect(py::object constexprType, py::object kernelType, py::object descriptorType,
             py::object exchangeApiOf, py::object describe, py::object defaultPlace,
             py::object callUntraced) {
  package = {constexprType.release().ptr(),  kernelType.release().ptr(),
             descriptorType.release().ptr(), exchangeApiOf.release().ptr(),
             describe.release().ptr(),       defaultPlace.release().ptr(),
             callUntraced.release().ptr()};
}

/// The facts that the launcher would find for arguments like these, of any size.
py::bytes factsFor(std::string_view interface, const std::vector<int64_t> &values,
                   bool areDisjoint) {
  runtime::Arguments arguments;
  for (int64_t value : values)
    arguments.add(value, {.usableFacts = runtime::kAllFacts & ~runtime::kRange});
  runtime::Questions questions(deserialize<KernelInterface>(interface));
  runtime::Answers answers;
  questions.answer(arguments, answers);
  Facts facts = questions.decode(answers);
  facts.disjoint &= areDisjoint;
  return serialize(facts);
}

/// The facts, less the divisors that `interface` does not ask about.
py::bytes narrowFacts(std::string_view bytes, std::string_view interface) {
  auto facts = deserialize<Facts>(bytes);
  std::vector<ArgumentUse> uses = deserialize<KernelInterface>(interface).arguments;
  for (size_t index = 0; index < facts.arguments.size(); ++index) {
    unsigned &divisor = facts.arguments[index].divisor;
    divisor = std::bit_floor((uses.at(index).wanted.divisor | 1) & (2 * divisor - 1));
  }
  return serialize(facts);
}

void bindCompilerInputs(py::module_ &module) {
  py::class_<Gpu>(module, "Target")
      .def(py::init(&Gpu::forDevice), "capability"_a, "driver_version"_a)
      .def("for_assembly", &Gpu::forAssembly, "device_capability"_a, "driver_version"_a)
      .def_readonly("capability", &Gpu::capability)
      .def_property_readonly("has_tensor_maps",
                             [](const Gpu &gpu) { return gpu.has(Feature::TensorMaps); })
      .def_readonly("ptx_version", &Gpu::ptxVersion)
      .def_property_readonly("name", &Gpu::name)
      .def_property_readonly("max_shared_bytes",
                             [](const Gpu &gpu) { return gpu.maxSharedBytes(); });
  module.def(
      "pack_options",
      [](const Gpu &gpu, unsigned warps, unsigned stages, unsigned registers, bool cooperative,
         bool fuses, bool flushes, bool checked, bool verifies, const std::string &libdevice) {
        return py::bytes(serialize(Options{gpu, warps, stages, registers, cooperative, fuses,
                                           flushes, checked, verifies, libdevice}));
      },
      "target"_a, "num_warps"_a, "num_stages"_a, "max_registers"_a, "cooperative"_a, "fuses"_a,
      "flushes"_a, "checked"_a, "verifies"_a, "libdevice"_a);
  module.def("unpack_interface", [](std::string_view bytes) {
    py::list arguments;
    for (const ArgumentUse &use : deserialize<KernelInterface>(bytes).arguments)
      arguments.append(py::make_tuple(use.isRead, use.isWritten));
    return arguments;
  });
  module.def("accesses_elsewhere", [](std::string_view bytes) {
    auto interface = deserialize<KernelInterface>(bytes);
    return std::pair(interface.readsElsewhere, interface.writesElsewhere);
  });
  module.attr("MANY_PROGRAMS") = kManyPrograms;
  module.def("facts_for", factsFor, "interface"_a, "values"_a, "disjoint"_a);
  module.def("narrow_facts", narrowFacts, "facts"_a, "interface"_a);
  module.def("asks_for_ones", [](std::string_view bytes) {
    return std::ranges::any_of(deserialize<KernelInterface>(bytes).arguments,
                               [](const ArgumentUse &use) { return use.wanted.isOne; });
  });
  module.def("unpack_facts", [](std::string_view bytes) {
    auto facts = deserialize<Facts>(bytes);
    py::list arguments;
    for (const ArgumentFacts &each : facts.arguments)
      arguments.append(
          py::make_tuple(each.divisor, each.isOne, each.isNonNegative, each.least,
                         each.most == kUnbounded ? std::nullopt : std::optional(each.most)));
    return py::dict("arguments"_a = arguments, "disjoint"_a = facts.disjoint,
                    "has_huge_tensor"_a = facts.hasHugeTensor,
                    "has_many_programs"_a = facts.hasManyPrograms,
                    "fits_one_wave"_a = facts.fitsOneWave, "is_crowded"_a = facts.isCrowded,
                    "allows_conditions"_a = facts.allowsConditions);
  });
}

void bindDiskCache(py::module_ &module) {
  py::class_<DiskCache>(module, "DiskCache")
      .def(py::init<std::string, uint64_t>(), "directory"_a, "capacity"_a)
      .def("get",
           [](const DiskCache &self, const std::string &key) -> std::optional<py::bytes> {
             std::optional<std::string> value = (py::gil_scoped_release(), self.get(key));
             return value ? std::optional<py::bytes>(*value) : std::nullopt;
           })
      .def("put", &DiskCache::put, py::call_guard<py::gil_scoped_release>())
      .def("trim", &DiskCache::trim)
      .def("usage", [](const DiskCache &self) {
        DiskCache::Usage usage = self.usage();
        return std::pair(usage.entries, usage.bytes);
      });
}

} // namespace
} // namespace tilewright::python

PYBIND11_MODULE(_runtime, module) {
  using namespace tilewright::python;
  py::register_local_exception_translator(translate);
  module.def("connect", connect, "constexpr_type"_a, "kernel_type"_a, "descriptor_type"_a,
             "exchange_api_of"_a, "describe"_a, "default_place"_a, "call_untraced"_a);
  bindCompilerInputs(module);
  bindDiskCache(module);
  bindDevices(module);
  bindSimulator(module);
  bindTensors(module);
  bindLaunchable(module);
  bindLauncher(module);
  bindDecorators(module);
  bindXlaHandler(module);
}
