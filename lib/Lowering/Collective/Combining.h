// What reductions and scans have in common. Both work on several blocks of one layout at once.

#pragma once

#include "Emitter.h"
#include "tilewright/Layout/Exchange.h"

namespace tilewright::lowering {

/// One element of each source.
using Tuple = Values;

/// The sources of a reduction or scan, or what has become of them.
struct Tuples {
  static Tuples ofOperands(Emitter &emitter, mlir::Operation *op);
  /// From the registers of each source.
  static Tuples ofBlocks(Layout layout, llvm::ArrayRef<Values> blocks);

  unsigned numSources() const { return registers[0].size(); }
  /// The registers of one source.
  Values block(unsigned source) const;
  /// The tuple in the register that holds `index`.
  const Tuple &at(uint32_t index) const { return registers[layout.registerOf(index)]; }
  Tuple &at(uint32_t index) { return registers[layout.registerOf(index)]; }
  /// Applies `move`, such as a shuffle, to the registers of each source.
  Tuples moved(Layout target, llvm::function_ref<Values(ValuesRef)> move) const;
  void defineResultsOf(Emitter &emitter, mlir::Operation *op) const;

  Layout layout;
  std::vector<Tuple> registers;
};

/// Applies the operation's combiner.
Tuple combine(Emitter &emitter, mlir::Operation *op, const Tuple &earlier, const Tuple &later);

Tuple select(Builder &builder, llvm::Value *condition, const Tuple &then, const Tuple &otherwise);

/// Takes tuples from `partials.scattered` to `partials.gathered`, with one barrier.
Tuples gatherPartials(Emitter &emitter, mlir::Operation *op, const Partials &partials,
                      const Tuples &scattered);

} // namespace tilewright::lowering
