// Cuts one thread's share of a global access into vectors, with their addresses and masks.

#pragma once

#include "Emitter.h"
#include "tilewright/Analysis/Memory/Access.h"

namespace tilewright::lowering {

/// An address whose constant part goes into the instruction.
struct Address {
  llvm::Value *base;
  int32_t offset = 0;

  /// "[$operand+offset]".
  std::string text(unsigned operand) const;
  /// The low 32 bits, which tell the alignment.
  llvm::Value *lowBits(Builder &builder) const;
};

/// One element by the instruction `opcode`, such as "ld.global", or `other` unless `enabled`.
llvm::Value *loadIf(Builder &builder, const std::string &opcode, llvm::Value *address,
                    llvm::Value *enabled, llvm::Value *other);

/// Elements are named by the thread's part of their index.
class Vectors {
public:
  Vectors(Emitter &emitter, mlir::Value pointer, mlir::Value mask);

  const Layout &layout() const { return held; }
  /// The bits of a vector.
  const Run &run() const { return vector; }
  unsigned elementBytes() const { return access.elementBytes(); }
  /// For the user: how wide the vectors are, and why no wider.
  std::string describe() const;
  /// The first element of each vector.
  llvm::SmallVector<uint32_t> starts() const;

  /// Whether the analysis is right this time. The next seven may be used only where it is.
  llvm::Value *provisosHold() const;
  Address addressOf(uint32_t element) const;
  /// Whether all, or any, of the elements of the vector at `start` are unmasked.
  llvm::Value *allOf(uint32_t start) const;
  llvm::Value *anyOf(uint32_t start) const;
  /// Whether its first is.
  llvm::Value *firstOf(uint32_t start) const;
  /// Whether each vector's last element is masked as its first is.
  llvm::Value *areAllOrNothing() const;
  /// How many elements are unmasked, times `weight`.
  llvm::Value *countOf(uint32_t start, unsigned weight) const;

  // The rest rely on no proviso.
  /// Whether one instruction can move the vector at `start`.
  llvm::Value *movesWhole(uint32_t start) const;
  /// Whether it cannot, although some elements may be unmasked.
  llvm::Value *isRagged(uint32_t start) const;
  bool mayBeRagged() const;
  bool areKnownAligned() const { return access.isAligned(vector); }
  /// Whether each of this thread's vectors is in one piece, and masked off only from some element
  /// on.
  llvm::Value *areUnbroken() const;
  /// Whether all of this thread's elements are unmasked. It may err toward false.
  llvm::Value *allUnmasked() const;
  /// Whether the elements of every vector follow each other in memory, whatever happens.
  bool runsAreCertain() const;
  /// The index bits that change neither the address nor the mask.
  uint32_t repeatingBits() const;
  Address exactAddressOf(uint32_t element) const;
  llvm::Value *maskOf(uint32_t element) const;

  /// For narrow vectors that start anywhere: the index bits that lead from one of a warp's requests
  /// to those that follow it in memory. Empty if there are none, or if requests are aligned.
  Run misalignedRequests() const;

private:
  /// One of the formulas that all hold where the mask does, with the way from the mask's index to
  /// its own. Apart, those of rows and those of columns are each worked out once.
  struct Term {
    mlir::Value formula;
    LinearMap index;
    /// Whether it is the same throughout each vector.
    bool isEven;
  };

  void addTerms(mlir::Value formula, const LinearMap &index, unsigned depth = 0);
  /// Where the mask is no formula, all of it counts as uneven.
  llvm::Value *termsAt(uint32_t element, bool even) const;
  llvm::Value *hasNoHoles(uint32_t start) const;
  /// The same as `provisosHold` for one vector, which in a rotated row must lie past the seam.
  llvm::Value *isAsAnalysed(uint32_t start) const;
  /// The bits of a vector along which the mask may change.
  uint32_t unevenBits() const { return vector.mask() & ~access.evenlyMaskedBits(); }
  uint32_t pastSeam() const { return access.addresses().pastSeam | access.mask().pastSeam; }
  llvm::Value *combineMasks(uint32_t start, uint32_t bits, bool needsAll) const;

  Emitter &emitter;
  mlir::Value pointer;
  mlir::Value mask;
  Access access;
  Layout held;
  Run vector;
  llvm::SmallVector<Term, 2> terms;
};

} // namespace tilewright::lowering
