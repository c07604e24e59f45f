// Text from a kernel's memory.

#pragma once

#include <cstdint>
#include <string>

namespace tilewright::sim {

class Warp;

/// The C string at a generic address.
std::string readString(Warp &warp, unsigned lane, uint64_t address);

/// What `vprintf` prints for the generic addresses of a format and of its packed arguments.
std::string formatPrintf(Warp &warp, unsigned lane, uint64_t format, uint64_t arguments);

} // namespace tilewright::sim
