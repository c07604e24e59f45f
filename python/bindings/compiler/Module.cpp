// tilewright._compiler: the compiler's interface, on serialised bytes and without the GIL.

#include "tilewright/Compiler/Compiler.h"
#include "tilewright/Support/Serialization.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>
#include <utility>

namespace py = pybind11;
using namespace py::literals;
using namespace tilewright;

namespace {

/// Messages and listings quote the user's text, which need not be valid UTF-8.
py::object toText(const std::string &bytes) {
  return py::bytes(bytes).attr("decode")("utf-8", "replace");
}

void raise(const char *name, const py::tuple &arguments) {
  py::object type = py::module_::import("tilewright.errors").attr(name);
  py::set_error(type, type(*arguments));
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const CompileError &error) {
    py::list calls;
    for (const SourcePosition &call : error.calls)
      calls.append(py::make_tuple(toText(call.file), call.line, call.column));
    raise("CompilationError", py::make_tuple(toText(error.what()), calls));
  } catch (const ResourceError &error) {
    raise("OutOfResources", py::make_tuple(error.required, error.limit, error.what()));
  }
}

py::bytes inspectKernel(const std::string &ir, const std::vector<bool> &ones) {
  std::string interface;
  {
    py::gil_scoped_release released;
    interface = serialize(inspect(ir, ones));
  }
  return interface;
}

CompiledKernel run(const std::string &ir, const std::string &facts, const std::string &options,
                   Trace *trace) {
  py::gil_scoped_release released;
  return compile(ir, deserialize<Facts>(facts), deserialize<Options>(options), trace);
}

py::bytes compileKernel(const std::string &ir, const std::string &facts,
                        const std::string &options) {
  return serialize(run(ir, facts, options, nullptr));
}

py::list traceKernel(const std::string &ir, const std::string &facts, const std::string &options,
                     std::vector<std::string> listed) {
  Trace trace{std::move(listed)};
  run(ir, facts, options, &trace);
  py::list steps;
  for (const auto &[name, seconds, listing] : trace.steps)
    steps.append(py::make_tuple(name, seconds, toText(listing)));
  return steps;
}

py::tuple differentiateKernel(const std::string &ir, const std::vector<unsigned> &shadows,
                              std::vector<bool> overwritten, std::vector<int64_t> iterations,
                              std::vector<bool> alwaysHolds, std::vector<unsigned> foldableAxes,
                              bool storesProduct, bool tapeHoldsAll, bool hasSaved) {
  GradientRequest request{{},
                          std::move(overwritten),
                          std::move(iterations),
                          std::move(alwaysHolds),
                          std::move(foldableAxes),
                          storesProduct,
                          tapeHoldsAll,
                          hasSaved};
  for (unsigned shadow : shadows)
    request.shadows.push_back(static_cast<Shadow>(shadow));
  Backward backward;
  {
    py::gil_scoped_release released;
    backward = differentiate(ir, request);
  }
  return py::make_tuple(backward.ir, backward.slotBytes, backward.scratchBytes, backward.foldedAxis,
                        backward.warps, backward.registers);
}

py::tuple addSaving(const std::string &ir, int64_t leastRatio) {
  Saving saving = withSaving(ir, leastRatio);
  return py::make_tuple(saving.ir, saving.elements, saving.sources);
}

py::tuple tupleOf(const ProductShape &product) {
  auto matrix = [](const ProductShape::Matrix &each) {
    return py::make_tuple(each.argument, each.offset, each.sizes, each.strides);
  };
  return py::make_tuple(matrix(product.a), matrix(product.b), matrix(product.c), product.precision,
                        product.isPlain);
}

py::tuple surveyLaunch(const std::string &ir, const std::vector<int64_t> &values,
                       const std::vector<int64_t> &grid) {
  Survey found = survey(ir, values, grid);
  py::list footprints;
  for (const Footprint &each : found.footprints)
    footprints.append(py::make_tuple(each.range, each.isDistinct, each.isDense, each.isOnlyAddedTo,
                                     each.isReread, each.hasPick));
  py::object product = found.product ? py::object(tupleOf(*found.product)) : py::none();
  return py::make_tuple(footprints, found.mostIterations, found.iterations, found.alwaysHolds,
                        product);
}

} // namespace

PYBIND11_MODULE(_compiler, module) {
  py::register_local_exception_translator(translate);
  module.def("inspect", inspectKernel, "ir"_a, "ones"_a = std::vector<bool>());
  module.def("compile", compileKernel, "ir"_a, "facts"_a, "options"_a);
  module.def("trace", traceKernel, "ir"_a, "facts"_a, "options"_a, "listed"_a);
  module.def("differentiate", differentiateKernel, "ir"_a, "shadows"_a, "overwritten"_a,
             "iterations"_a, "always_holds"_a, "foldable_axes"_a, "stores_product"_a,
             "tape_holds_all"_a, "has_saved"_a);
  module.def("with_saving", addSaving, "ir"_a, "least_ratio"_a);
  module.def("survey", surveyLaunch, "ir"_a, "values"_a, "grid"_a);
}
