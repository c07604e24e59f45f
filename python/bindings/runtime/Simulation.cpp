#include "Simulation.h"

#include "tilewright/Runtime/Arguments.h"
#include "tilewright/Support/Serialization.h"

namespace tilewright::python {
namespace {

constexpr std::array<std::pair<const char *, sim::Severity sim::Checks::*>, 9> kChecks = {{
    {"bounds", &sim::Checks::bounds},
    {"alignment", &sim::Checks::alignment},
    {"races", &sim::Checks::races},
    {"synchronization", &sim::Checks::synchronization},
    {"assertions", &sim::Checks::assertions},
    {"overflow", &sim::Checks::overflow},
    {"unwritten", &sim::Checks::unwritten},
    {"nan", &sim::Checks::nan},
    {"views", &sim::Checks::views},
}};

/// By the short name of a dtype. The simulator takes any other type for an integer.
sim::Format toFormat(std::string_view name) {
  using enum sim::Format;
  static const std::map<std::string_view, sim::Format> formats = {
      {"fp8e4nv", E4M3}, {"fp8e5", E5M2}, {"fp16", F16},
      {"bf16", BF16},    {"fp32", F32},   {"fp64", F64}};
  auto found = formats.find(name);
  return found != formats.end() ? found->second : None;
}

sim::Region makeRegion(std::string name, uint64_t begin, uint64_t bytes, uint64_t address,
                       unsigned elementBytes, bool isReadOnly, std::string_view dtype,
                       const std::optional<std::vector<std::pair<uint64_t, int64_t>>> &axes,
                       int64_t hostOffset) {
  sim::Region region = {std::move(name), begin, bytes, address, elementBytes, isReadOnly};
  region.format = toFormat(dtype);
  region.hostOffset = hostOffset;
  if (axes) {
    region.axes.emplace();
    for (auto [size, stride] : *axes)
      region.axes->push_back({size, stride});
  }
  return region;
}

sim::Checks toChecks(const CheckLevels &levels) {
  sim::Checks checks;
  for (const auto &[name, level] : levels) {
    const auto *check = std::ranges::find(kChecks, name, [](auto &each) { return each.first; });
    if (check == kChecks.end() || (level != "off" && level != "warn" && level != "error"))
      throw py::value_error("there is no setting " + name + "=" + level);
    checks.*check->second = level == "off"    ? sim::Severity::Off
                            : level == "warn" ? sim::Severity::Warn
                                              : sim::Severity::Error;
  }
  return checks;
}

/// The callbacks take the GIL, so the run must not hold it.
sim::Launch prepare(const std::vector<sim::Region> &regions, const CheckLevels &checks) {
  sim::Launch launch;
  launch.regions = regions;
  launch.checks = toChecks(checks);
  launch.collectsStatistics = true;
  launch.isInterrupted = [] {
    py::gil_scoped_acquire acquired;
    checkStatus(PyErr_CheckSignals());
    return false;
  };
  launch.print = [](std::string_view text) {
    py::gil_scoped_acquire acquired;
    py::print(toText(text), "end"_a = "");
  };
  return launch;
}

py::dict toDict(const sim::Site &site) {
  py::list lines;
  for (const sim::SourceLine &line : site.lines)
    lines.append(py::make_tuple(toText(line.file), line.line, line.column));
  return py::dict("lines"_a = lines, "ptx_line"_a = site.ptxLine,
                  "program"_a = py::tuple(py::cast(site.program)));
}

py::tuple toPython(const sim::Report &report) {
  py::list warnings;
  for (const sim::Fault &fault : report.warnings)
    warnings.append(toException(fault));
  py::list statistics;
  for (const sim::LineStatistics &line : report.statistics)
    statistics.append(py::dict(
        "file"_a = toText(line.where.file), "line"_a = line.where.line,
        "bytes_loaded"_a = line.bytesLoaded, "bytes_stored"_a = line.bytesStored,
        "global_requests"_a = line.globalRequests,
        "uncoalesced_requests"_a = line.uncoalescedRequests,
        "shared_requests"_a = line.sharedRequests, "bank_conflicts"_a = line.bankConflicts));
  return py::make_tuple(warnings, statistics);
}

py::dict toDict(const sim::Work &work) {
  constexpr std::array kUnits = {"fp16",    "fp32",     "fp64",    "special",
                                 "tensor8", "tensor16", "tensor32"};
  py::dict operations;
  for (size_t unit = 0; unit < kUnits.size(); ++unit)
    operations[kUnits[unit]] = work.operations.at(unit);
  return py::dict("bytes_loaded"_a = work.bytesLoaded, "bytes_stored"_a = work.bytesStored,
                  "operations"_a = operations);
}

/// The facts of a launch, had its grid been on a device with this many multiprocessors.
py::bytes factsOnDevice(std::string_view known, std::string_view interface,
                        const runtime::Grid &grid, int64_t multiprocessors, bool countsWaves) {
  runtime::Questions questions(deserialize<KernelInterface>(interface));
  runtime::Answers answers = {};
  questions.answer(grid, multiprocessors, countsWaves, answers);
  auto facts = deserialize<Facts>(known);
  Facts ofGrid = questions.decode(answers);
  facts.fitsOneWave = ofGrid.fitsOneWave;
  facts.hasManyPrograms = ofGrid.hasManyPrograms;
  facts.isCrowded = ofGrid.isCrowded;
  return serialize(facts);
}

py::tuple simulatePtx(const std::string &ptx, const std::string &entry,
                      const std::vector<uint32_t> &blocks, unsigned threads, unsigned sharedBytes,
                      std::vector<std::string> parameters, const std::vector<sim::Region> &regions,
                      unsigned clusterSize, const CheckLevels &checks) {
  sim::Launch launch = prepare(regions, checks);
  if (blocks.size() > launch.blocks.size())
    throw py::value_error("a grid has at most three axes");
  std::ranges::copy(blocks, launch.blocks.begin());
  launch.entry = entry;
  launch.threads = threads;
  launch.sharedBytes = sharedBytes;
  launch.clusterSize = clusterSize;

  sim::Report report;
  {
    py::gil_scoped_release released;
    sim::Module module = sim::Module::parse(ptx);
    std::vector<unsigned> sizes = module.parameterBytes(entry);
    if (sizes.size() != parameters.size())
      throw std::invalid_argument("the entry takes " + std::to_string(sizes.size()) +
                                  " parameters, but got " + std::to_string(parameters.size()));
    std::vector<void *> addresses;
    for (size_t index = 0; index < sizes.size(); ++index) {
      if (parameters[index].size() < sizes[index])
        throw std::invalid_argument("parameter " + std::to_string(index) + " is too short");
      addresses.push_back(parameters[index].data());
    }
    launch.parameters = addresses;
    report = module.run(launch);
  }
  return toPython(report);
}

py::bytes encodeTensorMap(uint64_t base, unsigned elementBytes,
                          const std::vector<uint64_t> &extents,
                          const std::vector<uint64_t> &strides, const std::vector<uint32_t> &box,
                          unsigned swizzleBytes) {
  runtime::TensorMap map = {};
  sim::encodeTensorMap(&map, {base, elementBytes, extents, strides, box, swizzleBytes});
  return {reinterpret_cast<const char *>(&map), sizeof map};
}

} // namespace

py::object toException(const sim::Fault &fault) {
  py::object make = py::module_::import("tilewright.runtime.simulator").attr("make_fault");
  return make("kind"_a = sim::nameOf(fault.kind), "message"_a = toText(fault.message),
              "site"_a = toDict(fault.site),
              "other"_a = fault.other ? py::object(toDict(*fault.other)) : py::none(),
              "argument"_a = toText(fault.argument), "offset"_a = fault.offset);
}

py::tuple simulateKernel(const runtime::Kernel &kernel, const std::vector<int64_t> &arguments,
                         const runtime::Grid &grid, const std::vector<sim::Region> &regions,
                         const CheckLevels &checks, const py::function &callHost,
                         std::string_view measures) {
  runtime::Simulation simulation = {prepare(regions, checks)};
  sim::Launch &launch = simulation.launch;
  launch.collectsStatistics = measures == "traffic";
  launch.measuresWork = measures.starts_with("work");
  launch.skipsProducts = measures == "work without products";
  if (launch.measuresWork)
    launch.print = [](std::string_view) {};
  launch.callHost = [&](const sim::HostCall &call) {
    py::gil_scoped_acquire acquired;
    py::list values;
    for (const std::vector<uint64_t> &elements : call.values)
      values.append(py::bytes(reinterpret_cast<const char *>(elements.data()),
                              std::span(elements).size_bytes()));
    callHost(call.number, values);
  };
  {
    py::gil_scoped_release released;
    // The simulator refuses nothing.
    (void)kernel.launch(arguments, grid, {.simulation = &simulation});
  }
  py::tuple reported = toPython(simulation.report);
  return py::make_tuple(reported[0], reported[1], toDict(simulation.report.work));
}

void bindSimulator(py::module_ &module) {
  py::list names;
  for (const auto &check : kChecks)
    names.append(check.first);
  module.attr("CHECKS") = py::tuple(names);
  py::class_<sim::Region>(module, "Region")
      .def(py::init(&makeRegion), "name"_a, "begin"_a, "size"_a, "address"_a, "element_bytes"_a,
           "is_read_only"_a = false, "dtype"_a = "", "axes"_a = py::none(), "host_offset"_a = 0);
  module.def("mark_unwritten", [](uint64_t address, uint64_t bytes) {
    sim::markUnwritten({std::bit_cast<std::byte *>(address), bytes});
  });
  module.def("facts_on_device", factsOnDevice, "facts"_a, "interface"_a, "grid"_a,
             "multiprocessors"_a, "counts_waves"_a);
  module.def("simulate", simulatePtx, "ptx"_a, "entry"_a, "blocks"_a, "threads"_a, "shared"_a,
             "params"_a, "regions"_a, "cluster"_a = 1, "checks"_a = CheckLevels());
  module.def("encode_tensor_map", encodeTensorMap, "base"_a, "element_bytes"_a, "extents"_a,
             "strides"_a, "box"_a, "swizzle"_a);
}

} // namespace tilewright::python
