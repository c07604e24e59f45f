// A parsed module: decoded instructions, and what the checks know of them before a run.
//
// PTX without recursion needs no stack. Every register of every function has rows of its own, and
// every local variable and call parameter has its own place in one frame for each thread.

#pragma once

#include "Machine/Operation.h"
#include "Numbers.h"

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace tilewright::sim {

/// `Constant` is the module's image: constants, global variables and kernel parameters.
enum class Space : uint8_t { Generic, Global, Shared, Local, Constant };

/// A generic address is a host address, or a space's window plus a 32-bit address in that space.
constexpr uint64_t windowOf(Space space) {
  return space == Space::Generic || space == Space::Global
             ? 0
             : uint64_t{0xFFFF} << 48 | uint64_t{static_cast<uint8_t>(space)} << 40;
}

/// The lowest shared address. The top byte of one is 0 for the block's own memory, or else one
/// more than the rank of a block in the cluster.
constexpr uint32_t kSharedBase = kReservedSharedBytes;
constexpr unsigned kRankShift = 24;

/// The parameters that a 64-bit value was computed from, one bit each, and two marks.
using Origins = uint64_t;
constexpr unsigned kTracedParameters = 62;
/// It may hold a pointer that came from memory. Scaling shows that it was an index.
constexpr Origins kLoaded = Origins{1} << 62;
/// It may hold the distance to such a pointer, which scaling keeps.
constexpr Origins kOpaque = Origins{1} << 63;

constexpr uint32_t kNoWatch = ~uint32_t{0};
constexpr uint32_t kNoFloats = ~uint32_t{0};

struct Instruction {
  Operation operation;
  Slot guard = kNoSlot;
  /// All lanes if the guard is negated.
  Mask guardFlip = 0;
  /// An index into `Code::watches`.
  uint32_t watch = kNoWatch;
};

/// The part of an instruction that only reports and checks need.
struct InstructionInfo {
  unsigned ptxLine = 0;
  /// An index into `Code::locations`.
  uint32_t location = 0;
  /// Of its global address.
  Origins origins = 0;
  bool mayWriteGlobal = false;
  /// Some instruction reads a register that this one writes.
  bool isResultRead = false;
  /// An index into `Code::floatStatements`.
  uint32_t floats = kNoFloats;
};

/// A statement that computes a float in each lane from that lane's operands.
struct FloatStatement {
  struct Register {
    Slot slot;
    Type type;
  };

  Register result;
  /// Without the literals, so that a NaN among those counts as made here.
  std::vector<Register> operands;
  Unit unit = Unit::Single;
  /// In each lane.
  unsigned operations = 0;
  /// Its instructions.
  uint32_t begin = 0;
  uint32_t end = 0;
};

/// A `.loc`. Location 0 is unknown.
struct Location {
  unsigned file = 0;
  unsigned line = 0;
  unsigned column = 0;
  uint32_t inlinedAt = 0;
};

/// The registers of one instruction that may hold the result of an unfinished `wgmma`.
struct Watch {
  std::vector<Slot> reads;
  std::vector<Slot> writes;
  /// The assembler removes copies, so they may move such a result.
  bool isCopy = false;
};

struct Variable {
  Space space = Space::Local;
  uint32_t address = 0;
  uint32_t bytes = 0;
};

/// An index into `Code::labels`.
using Label = uint32_t;

struct Function {
  std::string name;
  bool isEntry = false;
  bool isDefined = false;
  Label start = 0;
  std::vector<Variable> parameters;
  std::vector<Variable> results;
  /// The row that holds each lane's return address.
  Slot returnTo = kNoSlot;
  std::vector<const Function *> callees;
  /// From `.reqntid`, `.maxntid` and `.reqnctapercluster`; 0 if not given.
  uint64_t requiredThreads = 0;
  uint64_t maxThreads = 0;
  uint64_t requiredClusterSize = 0;
  /// From `.maxnreg` and `.minnctapersm`.
  uint64_t maxRegisters = kMaxRegistersPerThread;
  uint64_t minResidentBlocks = 1;
};

/// A special register that keeps its value while a warp lives.
struct SpecialRegister {
  Slot slot;
  uint32_t (*value)(const Warp &, unsigned lane);
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<InstructionInfo> infos;
  /// The instruction that each label stands before.
  std::vector<uint32_t> labels;
  std::deque<Function> functions;

  Slot rows = 0;
  std::vector<std::pair<Slot, uint32_t>> constants;
  std::vector<SpecialRegister> specials;
  std::vector<Watch> watches;
  std::vector<FloatStatement> floatStatements;

  std::vector<std::byte> image;
  uint32_t frameBytes = 0;
  uint32_t staticSharedBytes = 0;
  /// The address of dynamic shared memory.
  uint32_t dynamicShared = kSharedBase;

  std::map<unsigned, std::string> files;
  std::vector<Location> locations = {{}};
  bool marksPrograms = false;

  /// The source line of an instruction, then the calls that it was inlined at.
  std::vector<SourceLine> linesOf(uint32_t pc) const;
};

} // namespace tilewright::sim
