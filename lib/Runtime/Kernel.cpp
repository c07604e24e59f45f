#include "tilewright/Runtime/Kernel.h"

#include "tilewright/Runtime/Arguments.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace tilewright::runtime {
namespace {

/// As many as fit in a GPU's 4 KiB of parameters.
constexpr unsigned kMaxTensorMaps = 32;
constexpr unsigned kMaxTensorRank = 5;
constexpr Grid kMaxBlocks = {INT32_MAX, UINT16_MAX, UINT16_MAX};

bool isWellFormed(const TensorMapRecipe &recipe) {
  size_t rank = recipe.extents.size();
  return rank <= kMaxTensorRank && recipe.strides.size() + 1 == rank && recipe.box.size() == rank;
}

bool holds(const Condition &condition, const LaunchValues &values) {
  int64_t value = condition.value.evaluate(values);
  return condition.least <= value && value <= condition.most &&
         (condition.divisor <= 1 || value % condition.divisor == 0);
}

std::array<uint32_t, 3> countBlocks(const LaunchPlan &plan, const LaunchValues &values) {
  std::array<uint32_t, 3> blocks;
  for (unsigned axis = 0; axis < blocks.size(); ++axis) {
    int64_t count = plan.blocks[axis].evaluate(values);
    // The grid itself is held to the limit too, so that no launch works with only some plans.
    if (count < 0 || std::max(count, values.grid[axis]) > kMaxBlocks[axis])
      throw std::invalid_argument("axis " + std::to_string(axis) + " of the grid is too large: " +
                                  std::to_string(values.grid[axis]) +
                                  " programs, and a GPU takes " + std::to_string(kMaxBlocks[axis]) +
                                  " thread blocks along it");
    blocks[axis] = uint32_t(count);
  }
  return blocks;
}

bool encode(Device &device, const TensorMapRecipe &recipe, const LaunchValues &values,
            const Destination &destination, TensorMap &map) {
  std::array<uint64_t, kMaxTensorRank> extents = {};
  std::array<uint64_t, kMaxTensorRank> strides = {};
  auto evaluate = [&](const Expression &expression) { return expression.evaluate(values); };
  std::ranges::transform(recipe.extents, extents.begin(), evaluate);
  std::ranges::transform(recipe.strides, strides.begin(), evaluate);
  return device.encode(map,
                       {.base = uint64_t(evaluate(recipe.base)),
                        .elementBytes = recipe.elementBytes,
                        .extents = {extents.data(), recipe.extents.size()},
                        .strides = {strides.data(), recipe.strides.size()},
                        .box = recipe.box,
                        .swizzleBytes = recipe.swizzleBytes,
                        .kind = recipe.kind},
                       destination);
}

/// Beside the arguments and the maps, the grid's three axes and the workspace.
constexpr size_t kMaxParameters = kMaxArguments + kMaxTensorMaps + 4;

} // namespace

Kernel::Kernel(CompiledKernel compiled, Device &device) : code(std::move(compiled)), home(device) {
  const std::vector<TensorMapRecipe> &recipes = code.plan.tensorMaps;
  if (recipes.size() > kMaxTensorMaps || !std::ranges::all_of(recipes, isWellFormed))
    throw std::logic_error("a launch plan holds too many tensor maps, or a malformed one");
  if (code.plan.parameters.size() > kMaxParameters)
    throw std::logic_error("a launch plan holds too many parameters");
  code.plan.simplify();
}

void Kernel::load(const std::string &image) {
  std::scoped_lock lock(loading);
  if (function)
    return;
  function = home.load(code, image);
  loaded.store(true, std::memory_order_release);
}

Function &Kernel::loadedFunction() const {
  if (!isLoaded())
    throw std::logic_error("the kernel is not loaded");
  return *function;
}

ResourceUse Kernel::resourceUse() const { return loadedFunction().resourceUse(); }

bool Kernel::accepts(std::span<const int64_t> arguments, const Grid &grid) const {
  LaunchValues values = {arguments, grid, home.properties().multiprocessors};
  return std::ranges::all_of(code.plan.conditions,
                             [&](const Condition &condition) { return holds(condition, values); });
}

std::optional<Refusal> Kernel::launch(std::span<const int64_t> arguments, const Grid &grid,
                                      const Queue &queue) const {
  if (arguments.size() > kMaxArguments)
    throw std::invalid_argument("the launch has too many arguments");
  if (isEmpty(grid))
    return std::nullopt;
  Destination destination = home.resolve(queue);
  LaunchValues values = {arguments, grid, destination.multiprocessors};
  std::array<uint32_t, 3> blocks = countBlocks(code.plan, values);

  std::array<void *, kMaxParameters> parameters;
  std::array<TensorMap, kMaxTensorMaps> maps;
  uint64_t workspace = 0;
  size_t count = 0;
  // A narrow parameter is the first bytes of its 64-bit value, as hosts are little-endian.
  for (auto [kind, index] : code.plan.parameters) {
    void *&address = parameters[count++];
    switch (kind) {
    case Parameter::Kind::Argument:
      if (index >= arguments.size())
        throw std::invalid_argument("the launch has too few arguments");
      address = const_cast<int64_t *>(&arguments[index]);
      break;
    case Parameter::Kind::Grid:
      address = &values.grid.at(index);
      break;
    case Parameter::Kind::Workspace:
      if (code.plan.wantsWorkspace.evaluate(values) > 0)
        workspace = home.workspace(destination);
      address = &workspace;
      break;
    case Parameter::Kind::TensorMap:
      if (!encode(home, code.plan.tensorMaps.at(index), values, destination, maps[index]))
        return Refusal::TensorMaps;
      address = &maps[index];
    }
  }
  if (!loadedFunction().launch(blocks, {parameters.data(), count}, destination))
    return Refusal::Clusters;
  return std::nullopt;
}

} // namespace tilewright::runtime
