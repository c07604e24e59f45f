// The memory that each program of a backward kernel has to itself.

#pragma once

#include "Utils/Build.h"
#include "tilewright/Transforms/Gradient.h"

namespace tilewright::gradient {

class Tape {
public:
  /// Adds the arguments that `Backward` lists.
  explicit Tape(Kernel kernel);

  /// Room for a value of this type in every slot.
  struct Entry {
    mlir::Type type;
    int64_t offset;
  };
  Entry addEntry(mlir::Type type);
  void write(LocatedBuilder &builder, Entry entry, mlir::Value slot, mlir::Value value);
  mlir::Value read(LocatedBuilder &builder, Entry entry, mlir::Value slot);
  /// An `i32` that is one or more.
  mlir::Value slots() const { return argument(Slots); }

  /// Each element of the result is the sum of the `values` whose `indices` name its position
  /// along `axis`.
  mlir::Value scatterSum(LocatedBuilder &builder, mlir::Type result, mlir::Value values,
                         mlir::Value indices, unsigned axis);

  /// Takes the arguments off again if they were not needed. If they were, a launch may run any
  /// part of the forward grid, so that a tape for that part is enough.
  Backward finish();

private:
  enum Argument : uint8_t { Memory, Scratch, Slots, GridX, GridY, GridZ, FirstProgram, Count };

  mlir::Value argument(unsigned which) const { return block.getArgument(first + which); }
  /// Pointers to the elements of one of `copies` values of this type, in this program's share of
  /// what starts `offset` bytes into each copy.
  mlir::Value pointersTo(LocatedBuilder &builder, Argument memory, Entry entry, mlir::Value copy,
                         mlir::Value copies);
  void renumberPrograms();

  Kernel kernel;
  mlir::Block &block;
  unsigned first;
  Backward sizes;
};

} // namespace tilewright::gradient
