// Which warps run an operation.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright::tile {

enum class Role : uint8_t { Alone, Producer, Consumer };

inline Role roleOf(mlir::Operation *op) {
  auto specialize = op->getParentOfType<SpecializeOp>();
  if (!specialize)
    return Role::Alone;
  return specialize.getProducer().isAncestor(op->getParentRegion()) ? Role::Producer
                                                                    : Role::Consumer;
}

inline Team teamOf(mlir::Operation *op) {
  Schedule schedule = Schedule::of(op->getParentOfType<mlir::func::FuncOp>());
  return roleOf(op) == Role::Producer ? Team{schedule.producerWarps} : schedule.team;
}

} // namespace tilewright::tile
