// Tensor maps that a producer changes. TMA reads a map only from global or constant memory, so each
// thread block claims a *place* for its own in a pool that the module holds. That needs nothing of
// the launcher, and so works on any stream and in a CUDA graph.

#pragma once

#include "Emitter.h"

namespace tilewright::lowering {

/// All of this runs in the producer's first warp.
class ResizedMaps {
public:
  explicit ResizedMaps(Emitter &emitter) : emitter(emitter) {}

  /// Claims a place, if the producer needs one, for as long as `body` runs.
  void claimFor(tile::SpecializeOp op, llvm::function_ref<void()> body);
  void resize(tile::ResizeMapOp op);
  /// The address of the ring's own map, or null if it has none.
  llvm::Value *mapOf(mlir::Value ring) const;

private:
  /// Takes the first free place from the present one on, and reads the maps that were left there.
  void claim();
  unsigned places() const;
  llvm::Value *currentPlace() const;
  llvm::Value *wordOf(llvm::Value *map) const;

  Emitter &emitter;
  llvm::SmallVector<mlir::Value> rings;
  /// Those whose maps were written since the last fence.
  llvm::SmallVector<mlir::Value> unfenced;
  llvm::Value *maps = nullptr;
  llvm::Value *owners = nullptr;
  /// The addresses of local variables. Each lane has one word of the map that the place holds.
  llvm::Value *place = nullptr;
  llvm::Value *hasWritten = nullptr;
  llvm::DenseMap<mlir::Value, llvm::Value *> published;
};

} // namespace tilewright::lowering
