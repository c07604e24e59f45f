// The memory that a context's kernels may borrow while they run. Launches on one stream never
// overlap, so each stream has one workspace, which it keeps for as long as the context lasts.

#pragma once

#include "tilewright/Runtime/Device.h"

#include <map>
#include <mutex>

namespace tilewright::runtime {

class Workspaces {
public:
  /// Zero if there is none to be had. `bytes` is the same in every call.
  uint64_t of(const Destination &destination, uint64_t bytes);

private:
  std::mutex mutex;
  /// By the stream's context and id, since the driver gives a destroyed stream's handle to a new
  /// one, and every context's default stream has the same handle.
  std::map<std::pair<const Context *, uint64_t>, uint64_t> addresses;
};

} // namespace tilewright::runtime
