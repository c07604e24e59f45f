// What the checks learn from following values through registers, without regard to control flow:
// which argument each address comes from, which results are read, and where the result of a
// `wgmma` may travel.

#pragma once

#include "Parser/Code.h"

#include <span>

namespace tilewright::sim {

/// The registers of one PTX statement.
struct Flow {
  enum Kind : uint8_t {
    Plain,
    Copy,
    /// Multiplies or shifts all that it reads but `addend`.
    Scale,
    Difference,
    /// Its results owe nothing to the registers that it reads.
    Load,
    WarpgroupMma,
  };
  struct Register {
    Slot slot;
    bool isWide;
  };

  Kind kind = Plain;
  /// Its instructions.
  uint32_t begin = 0;
  uint32_t end = 0;
  std::vector<Register> reads;
  std::vector<Register> writes;
  /// What its results have whatever it reads.
  Origins origins = 0;
  Slot addend = kNoSlot;
  /// The register that holds its global address.
  Slot address = kNoSlot;
  /// Those that hold the coordinates of a tensor copy, whose origins stand in for its address's.
  std::vector<Slot> coordinates;
};

/// Sets `InstructionInfo::origins`.
void traceOrigins(Code &code, std::span<const Flow> flows);

/// Sets `InstructionInfo::isResultRead`.
void findReadResults(Code &code, std::span<const Flow> flows);

/// Sets `Instruction::watch`.
void watchAccumulators(Code &code, std::span<const Flow> flows);

} // namespace tilewright::sim
