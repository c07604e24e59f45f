// Running the simulator from Python.

#pragma once

#include "Python.h"
#include "tilewright/Runtime/Kernel.h"

namespace tilewright::python {

/// From the name of a check to "off", "warn" or "error".
using CheckLevels = std::map<std::string, std::string>;

/// Gives the warnings, as `KernelFault`s, the statistics, as dicts, and the work, as a dict.
/// `callHost` takes a call's number and the bytes of each value. `measures` is
/// "traffic" for the statistics, "work", or "work without products" if tensor cores may give zeros.
py::tuple simulateKernel(const runtime::Kernel &kernel, const std::vector<int64_t> &arguments,
                         const runtime::Grid &grid, const std::vector<sim::Region> &regions,
                         const CheckLevels &checks, const py::function &callHost,
                         std::string_view measures);

/// The `KernelFault` for a fault.
py::object toException(const sim::Fault &fault);

void bindSimulator(py::module_ &module);

} // namespace tilewright::python
