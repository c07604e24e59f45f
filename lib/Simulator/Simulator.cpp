#include "tilewright/Simulator/Simulator.h"

#include "Checks/Replays.h"
#include "Machine/Machine.h"
#include "Parser/Parser.h"

#include <cfenv>

namespace tilewright::sim {

namespace {

constexpr unsigned kMaxClusterSize = 16;
constexpr unsigned kMaxSharedBytes = 227 << 10;
constexpr uint32_t kMaxBlocksAlongX = (1U << 31) - 1;
constexpr uint32_t kMaxBlocksAlongYZ = 65535;

/// The host's own floating-point mode may flush subnormals, as some libraries set it to.
class DefaultFloatMode {
public:
  DefaultFloatMode() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode &) = delete;
  DefaultFloatMode &operator=(const DefaultFloatMode &) = delete;
  ~DefaultFloatMode() { std::fesetenv(&saved); }

private:
  std::fenv_t saved = {};
};

const Function &findEntry(const Code *code, std::string_view name) {
  if (code != nullptr)
    for (const Function &function : code->functions)
      if (function.isEntry && function.isDefined && function.name == name)
        return function;
  throw std::invalid_argument("the PTX has no entry named '" + std::string(name) + "'");
}

void checkLaunch(const Code &code, const Function &entry, const Launch &launch) {
  auto within = [](const char *what, uint64_t value, uint64_t least, uint64_t most) {
    if (value < least || value > most)
      throw std::invalid_argument(std::string(what) + " must be " +
                                  (least == most ? "" : "from " + std::to_string(least) + " to ") +
                                  std::to_string(most) + ", found " + std::to_string(value));
  };
  within("the number of parameters", launch.parameters.size(), entry.parameters.size(),
         entry.parameters.size());
  within("the threads of a block", launch.threads, 1, uint64_t{kMaxWarpsPerBlock} * kWarpSize);
  if (entry.requiredThreads != 0)
    within("the threads of a block", launch.threads, entry.requiredThreads, entry.requiredThreads);
  if (entry.maxThreads != 0)
    within("the threads of a block", launch.threads, 1, entry.maxThreads);
  within("the blocks along x", launch.blocks[0], 0, kMaxBlocksAlongX);
  within("the blocks along y", launch.blocks[1], 0, kMaxBlocksAlongYZ);
  within("the blocks along z", launch.blocks[2], 0, kMaxBlocksAlongYZ);
  within("the bytes of shared memory", uint64_t{launch.sharedBytes} + code.staticSharedBytes, 0,
         kMaxSharedBytes);
  within("the blocks of a cluster", launch.clusterSize, 1, kMaxClusterSize);
  if (entry.requiredClusterSize != 0)
    within("the blocks of a cluster", launch.clusterSize, entry.requiredClusterSize,
           entry.requiredClusterSize);
  if (launch.blocks[0] % launch.clusterSize != 0)
    throw std::invalid_argument("the cluster size must divide the blocks along x");
}

} // namespace

Module Module::parse(std::string_view ptx) {
  Module module;
  module.code = std::make_shared<const Code>(parsePtx(ptx));
  return module;
}

std::vector<unsigned> Module::parameterBytes(std::string_view entry) const {
  std::vector<unsigned> sizes;
  for (const Variable &parameter : findEntry(code.get(), entry).parameters)
    sizes.push_back(parameter.bytes);
  return sizes;
}

Report Module::run(const Launch &launch) const {
  const Function &entry = findEntry(code.get(), launch.entry);
  checkLaunch(*code, entry, launch);
  DefaultFloatMode mode;
  if (launch.checks.nan != Severity::Off || launch.checks.unwritten != Severity::Off)
    return runAndInvestigate(*code, entry, launch);
  return runMachine(*code, entry, launch, nullptr);
}

} // namespace tilewright::sim
