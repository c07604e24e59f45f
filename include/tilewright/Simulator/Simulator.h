// Runs PTX text on host memory, and checks what a GPU would let pass in silence.
//
// The simulator knows nothing of the compiler but five comments, its *marks*, which a warp executes
// like instructions:
//
//     // tilewright.program %r1, %r2, 0    Sets the program id of the warp's faults and races. The
//                                          default is %ctaid.
//     // tilewright.value 0, %r1, %rd2     Gives element %r1 of value 0 to the program's next call.
//     // tilewright.host 7, 4              Waits for 4 warps, and makes call 7 of the host.
//     // tilewright.rebase %rd1            Moves an address to where its storage would be as
//                                          aligned as a GPU's allocation.
//     // tilewright.reaches %p1, %rd1      Clears the predicate unless the word at the address lies
//                                          within a storage, as an aligned one does on a GPU.

#pragma once

#include "tilewright/Simulator/Fault.h"
#include "tilewright/Support/LaunchPlan.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::sim {

/// How many multiprocessors the simulated device reports. Few, so that persistent kernels loop.
constexpr unsigned kMultiprocessors = 4;

/// Of a floating-point number.
enum class Format : uint8_t { None, E4M3, E5M2, F16, BF16, TF32, F32, F64 };

/// Memory that a kernel may touch. Regions may overlap, as views of one storage do.
struct Region {
  struct Axis {
    uint64_t size;
    /// In bytes.
    int64_t stride;
  };

  /// The argument's name, for reports.
  std::string name;
  /// The whole storage behind the argument.
  uint64_t begin = 0;
  uint64_t bytes = 0;
  /// The argument's own address, from which reports count elements. An access that is computed
  /// from a parameter with this value must stay in this storage, whatever lies beside it.
  uint64_t address = 0;
  unsigned elementBytes = 1;
  bool isReadOnly = false;
  /// What it holds after the launch is no result.
  bool isScratch = false;
  Format format = Format::None;
  /// The elements that the argument itself has, if they are known.
  std::optional<std::vector<Axis>> axes;
  /// From an address to the host's copy of that byte, for a storage that is on a GPU. It is a
  /// multiple of 16, and the same for regions that overlap.
  uint64_t hostOffset = 0;

  std::byte *host(uint64_t at) const { return reinterpret_cast<std::byte *>(at + hostOffset); }
};

enum class Severity : uint8_t { Off, Warn, Error };

/// Deadlocks, traps and illegal instructions are always errors.
struct Checks {
  /// When this is no error, a stray load gives zero and a stray store is dropped.
  Severity bounds = Severity::Error;
  Severity alignment = Severity::Error;
  /// Races in global memory between programs.
  Severity races = Severity::Error;
  /// Missing barriers, waits and fences inside a program, and shared memory that nothing wrote.
  Severity synchronization = Severity::Error;
  /// Calls of `__assertfail`. When this is no error, the call returns.
  Severity assertions = Severity::Error;
  /// Calls of `__assertfail` whose function name is "overflow".
  Severity overflow = Severity::Error;
  /// Accesses in an argument's storage but outside its own elements.
  Severity views = Severity::Off;
  /// A NaN that reaches memory, at the instruction that made or loaded it.
  Severity nan = Severity::Off;
  /// A result that depends on memory which still is as `markUnwritten` left it. Such memory reads
  /// as zero unless this is off.
  Severity unwritten = Severity::Off;
};

/// Fills memory with the pattern that the check `unwritten` looks for.
void markUnwritten(std::span<std::byte> memory);

/// What a program hands to the host at a mark `host`.
struct HostCall {
  uint64_t number = 0;
  /// The bits of each element of each value.
  std::vector<std::vector<uint64_t>> values;
};

struct Launch {
  std::string entry;
  std::array<uint32_t, 3> blocks = {1, 1, 1};
  /// Threads in a block, along x.
  unsigned threads = 32;
  /// Thread blocks in a cluster, along x.
  unsigned clusterSize = 1;
  unsigned sharedBytes = 0;
  /// The address of each parameter's value, as for `cuLaunchKernel`.
  std::span<void *const> parameters;
  std::vector<Region> regions;
  Checks checks;
  /// Polled many times a second. Returning true ends the run with `Interrupted`; an exception
  /// that it throws passes through.
  std::function<bool()> isInterrupted;
  /// Takes the text of each `printf`. The default is standard output.
  std::function<void(std::string_view)> print;
  /// An exception that it throws passes through.
  std::function<void(const HostCall &)> callHost;
  bool collectsStatistics = false;
  bool measuresWork = false;
  /// Tensor cores give zeros at once, for a run that only measures.
  bool skipsProducts = false;
};

/// The memory traffic of one source line. A request is one instruction of one warp.
struct LineStatistics {
  SourceLine where;
  uint64_t bytesLoaded = 0;
  uint64_t bytesStored = 0;
  uint64_t globalRequests = 0;
  /// Requests that touched at least twice the sectors that their bytes need, and two more.
  uint64_t uncoalescedRequests = 0;
  uint64_t sharedRequests = 0;
  /// Passes over the banks beyond those that the bytes need.
  uint64_t bankConflicts = 0;
};

/// The parts of a multiprocessor that do floating-point work. Tensor cores go by their operands.
enum class Unit : uint8_t { Half, Single, Double, Special, Tensor8, Tensor16, Tensor32 };

struct Work {
  /// In whole sectors, each counted once however often it is accessed.
  uint64_t bytesLoaded = 0;
  uint64_t bytesStored = 0;
  /// By `Unit`. A multiply-add is two.
  std::array<uint64_t, static_cast<size_t>(Unit::Tensor32) + 1> operations = {};
};

struct Report {
  /// Faults whose check is set to warn: the first of each kind on each line.
  std::vector<Fault> warnings;
  /// By file and line, if the launch asked for them.
  std::vector<LineStatistics> statistics;
  /// If the launch asked for it.
  Work work;
};

struct Code;

/// Parsed PTX. It is immutable and cheap to copy, and any number of threads may run it at once.
/// Each run starts with fresh copies of the module's `.global` variables.
class Module {
public:
  /// Throws `InvalidPtx`.
  static Module parse(std::string_view ptx);

  /// The size of each parameter of an entry. Throws `std::invalid_argument` if there is none.
  std::vector<unsigned> parameterBytes(std::string_view entry) const;

  /// Throws `Fault`, `Interrupted`, or `std::invalid_argument` for a launch that the driver would
  /// refuse.
  Report run(const Launch &launch) const;

private:
  std::shared_ptr<const Code> code;
};

/// The arguments of `cuTensorMapEncodeTiled`, for no interleave, unit element steps and zero
/// fill. Axes are listed innermost first.
struct TensorMapArguments {
  uint64_t base = 0;
  unsigned elementBytes = 0;
  std::span<const uint64_t> extents;
  /// In bytes, for every axis but the innermost.
  std::span<const uint64_t> strides;
  std::span<const uint32_t> box;
  /// 0, 32, 64 or 128.
  unsigned swizzleBytes = 0;
  ElementKind kind = ElementKind::Unsigned;
};

/// Writes `kTensorMapBytes` bytes in the simulator's own format. Throws `std::invalid_argument`
/// where the driver would refuse.
void encodeTensorMap(void *map, const TensorMapArguments &arguments);

} // namespace tilewright::sim
