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

  /// Has `emit` write its code before the outermost loop under way in which `scalar` does not
  /// change. Null if there is none.
  llvm::Value *beforeLoop(mlir::Value scalar, llvm::function_ref<llvm::Value *()> emit);

  /// Elements that are worked out while this lives are forgotten with it, as code after a branch
  /// or a loop cannot use them.
  class Scope {
  public:
    explicit Scope(Formulas &formulas) : scope(formulas.known) {}

  private:
    Table::ScopeTy scope;
  };

  /// While this lives, costly elements that do not change in `loop` are worked out before it, where
  /// the builder now stands. LLVM would leave them in place, as they might trap.
  class Hoisting;

private:
  llvm::Value *compute(mlir::Operation *op, const Position &position);

  Emitter &emitter;
  Table known;
  std::map<LinearMap, unsigned> mapNumbers;
  /// The outermost first.
  llvm::SmallVector<Hoisting *> loops;
};

class Formulas::Hoisting {
public:
  Hoisting(Formulas &formulas, mlir::Operation *loop);
  ~Hoisting() { inside.loops.pop_back(); }

  /// Null for a formula that may change in the loop.
  llvm::Value *at(mlir::Value formula, const Position &position);

private:
  friend Formulas;

  bool isOutside(mlir::Value value) const;

  Formulas &inside;
  mlir::Operation *loop;
  llvm::BasicBlock *before;
  /// What the loop itself has worked out is of no use before it.
  Formulas outside;
  Scope scope;
};

/// The formula that a block was converted from, or null.
mlir::Value formulaOf(mlir::Value block);

} // namespace tilewright::lowering
