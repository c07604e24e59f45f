// PTX text to `Code`: a module's functions and their statements. `Decoder` knows the instructions.

#pragma once

#include "Parser/Code.h"

#include <string_view>

namespace tilewright::sim {

/// Throws `InvalidPtx`.
Code parsePtx(std::string_view text);

} // namespace tilewright::sim
