// The compiler's product, which is all that the runtime sees of it.

#pragma once

#include "tilewright/Support/LaunchPlan.h"

#include <string>
#include <string_view>

namespace tilewright {

/// What the compiler did with a source line, or why it could not do better.
struct Remark {
  std::string file;
  unsigned line = 0;
  /// Stable, unlike the text. That of a refusal starts with "no-".
  std::string name;
  std::string text;
};

struct CompiledKernel {
  /// The name of the `.entry` in `ptx`.
  std::string entry;
  std::string ptx;
  LaunchPlan plan;
  std::vector<Remark> remarks;
};

} // namespace tilewright
