// Works out single elements of formulas, where and when they are needed. Nothing is spent on
// elements that no one asks for, such as all but the first address of a vector.

#pragma once

#include "Emitter.h"

#include "llvm/ADT/ScopedHashTable.h"

#include <map>

namespace tilewright::lowering {

/// The index `map(variable) + constant`, where the two parts share no bit.
struct Position {
  llvm::Value *variable;
  LinearMap map;
  uint32_t constant = 0;
  /// Whether the element is used only where the formula's provisos hold.
  bool trustsProvisos = false;
};

class Formulas {
  /// A formula, and the parts of a position, with the map by its number.
  using Key = std::tuple<mlir::Value, llvm::Value *, unsigned, uint32_t, unsigned>;
  using Table = llvm::ScopedHashTable<Key, llvm::Value *>;

public:
  explicit Formulas(Emitter &emitter) : emitter(emitter) {}

  llvm::Value *at(mlir::Value formula, const Position &position);

  /// Elements that are worked out while this lives are forgotten with it, as code after a branch
  /// or a loop cannot use them.
  class Scope {
  public:
    explicit Scope(Formulas &formulas) : scope(formulas.known) {}

  private:
    Table::ScopeTy scope;
  };

private:
  llvm::Value *compute(mlir::Operation *op, const Position &position);

  Emitter &emitter;
  Table known;
  std::map<LinearMap, unsigned> mapNumbers;
};

/// The formula that a block was converted from, or null.
mlir::Value formulaOf(mlir::Value block);

} // namespace tilewright::lowering
