#include "tilewright/Transforms/Gradient.h"

#include "Source.h"
#include "tilewright/Analysis/Memory/Footprint.h"
#include "tilewright/Analysis/Memory/MatrixProduct.h"
#include "tilewright/Compiler/Recovery.h"
#include "tilewright/Transforms/Passes.h"

#include "mlir/IR/Verifier.h"

namespace tilewright {
namespace {

std::string verifiedTextOf(const Source &source, const std::string &when) {
  if (mlir::failed(mlir::verify(source.kernel())))
    source.throwInternalError(when);
  std::string text;
  llvm::raw_string_ostream out(text);
  source.kernel()->getParentOp()->print(
      out, mlir::OpPrintingFlags().printGenericOpForm().enableDebugInfo());
  return text;
}

} // namespace

Saving withSaving(std::string_view tileIR, int64_t leastRatio) {
  Saving saving;
  runRecoverably([&] {
    Source source(tileIR);
    saving = saveForBackward(source.kernel(), leastRatio);
    if (saving.elements > 0)
      saving.ir = verifiedTextOf(source, "after adding what it saves");
  });
  return saving;
}

Backward differentiate(std::string_view tileIR, const GradientRequest &request) {
  Backward backward;
  runRecoverably([&] {
    Source source(tileIR);
    prepareForGradient(source.kernel());
    backward = differentiate(source.kernel(), request);
    if (source.hasError())
      source.throwError();
    optimizeBackward(source.kernel(), request, backward);
    backward.ir = verifiedTextOf(source, "after differentiating");
  });
  return backward;
}

Survey survey(std::string_view tileIR, const std::vector<int64_t> &values,
              const std::vector<int64_t> &grid) {
  Survey found;
  runRecoverably([&] {
    Source source(tileIR);
    prepareForGradient(source.kernel());
    found = surveyOf(source.kernel(), values, grid);
    if (!MatrixProduct::of(source.kernel()))
      return;
    // Rows that wrap around, and that no store keeps, have no gradient either.
    Facts facts;
    Options options;
    dropWrapAround(source.kernel(), {facts, options});
    if (std::optional<MatrixProduct> product = MatrixProduct::of(source.kernel()))
      found.product = product->shapeIn(values, grid);
  });
  return found;
}

} // namespace tilewright
