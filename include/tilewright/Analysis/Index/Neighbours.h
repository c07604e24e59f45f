// Along which bits of a block's index its integers or pointers may be neighbours.
//
// This is a coarse forecast of `StrideInfo`, made before the arguments' divisors are known. It
// tells which of them are worth asking for, so a wrong answer can cost speed and never a result.

#pragma once

#include "tilewright/Dialect/Tile.h"

namespace tilewright {

class Neighbours {
public:
  /// `ones` says for each argument whether it is one. If it is empty, any may be.
  Neighbours(mlir::func::FuncOp kernel, const std::vector<bool> &ones);

  /// The bits of the index that may change `value` by little enough to stay within a vector.
  uint32_t bitsIn(mlir::Value value) const { return known.lookup(value).bits; }

  /// Whether `value` holds consecutive integers, which no fact can give a common divisor.
  bool counts(mlir::Value value) const { return known.lookup(value).counts; }

private:
  struct Info {
    uint32_t bits = 0;
    bool counts = false;

    bool operator==(const Info &) const = default;
  };

  bool mayBeSmall(mlir::Value value) const;
  Info derive(mlir::Value block) const;

  /// The factors that may leave neighbours within one vector.
  llvm::DenseSet<mlir::Value> small;
  llvm::DenseMap<mlir::Value, Info> known;
};

} // namespace tilewright
