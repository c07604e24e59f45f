// Turns PTX into a cubin with the driver's own compiler, libnvidia-ptxjitcompiler.
//
// libcuda offers two ways to that compiler, and neither will do. `cuModuleLoadData` never hands out
// the cubin, so it could not be cached. `cuLink*` makes relocatable code, in which `setmaxnreg` is
// ignored and calls follow a slower convention. The library also exports NVIDIA's PTX Compiler API,
// which has neither fault and needs no context.

#pragma once

#include <optional>
#include <string>

namespace tilewright::runtime {

/// Nothing if the driver has no such library, or one without that API. `gpuName` is as in "sm_90a".
/// Throws `AssemblerError`.
std::optional<std::string> assembleWithDriver(const std::string &ptx, const std::string &gpuName);

} // namespace tilewright::runtime
