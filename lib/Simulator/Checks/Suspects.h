// The values in one run that may spoil its result: elements that nothing wrote, and NaNs.
//
// Most are harmless, as a mask or a `where` drops them. So they are not followed through the
// kernel. They are numbered as they arise, and `Replays.h` runs the launch again with some of them
// changed, to see which one matters.

#pragma once

#include "Checks/Journal.h"
#include "Parser/Code.h"

namespace tilewright::sim {

class Warp;

/// How one run treats the suspects. The defaults are those of the real run.
struct Trial {
  /// A replay prints nothing, and does not call the host.
  bool isReplay = false;
  /// The first so many unwritten elements read as bytes of `filler`, and the others as zero.
  uint64_t filled = 0;
  std::byte filler = {};
  /// The first so many NaNs stay, and the others become one.
  uint64_t nans = ~uint64_t{0};
  /// The run is given up after this many turns of its clusters.
  uint64_t turns = ~uint64_t{0};
};

struct OutOfTurns : std::exception {};

/// Where a suspect arose or was stored. One that arithmetic made has no element.
struct Sighting {
  Site site;
  Element element;
};

class Suspects {
public:
  Suspects(const Checks &checks, const Trial &trial)
      : trial(trial), tracesNans(checks.nan != Severity::Off),
        tracesUnwritten(checks.unwritten != Severity::Off),
        stopsAtNan(checks.nan == Severity::Error) {}

  /// Changes a copy of the bytes at `from`, as the trial asks.
  void noteLoad(const Warp &warp, Element from, std::span<std::byte> data);
  /// Call this before the memory changes.
  void noteStore(const Warp &warp, Element to, std::span<const std::byte> data);

  /// These go around the instructions of a statement.
  void noteOperands(const Warp &warp, const FloatStatement &statement);
  void noteResult(Warp &warp, Mask mask, const FloatStatement &statement);
  /// Counts the NaNs that have just been made in one element of some lanes' register.
  void noteMade(Warp &warp, Mask made, Slot slot, Type type, unsigned element);

  void spendTurn();

  const Trial trial;
  const bool tracesNans;
  Journal journal;
  uint64_t turns = 0;
  uint64_t unwritten = 0;
  uint64_t nans = 0;
  /// The last suspect of each kind that the trial let in.
  Sighting lastFilled;
  Sighting lastNan;
  /// The first NaN that reached memory.
  std::optional<Sighting> storedNan;

private:
  bool keepsNan(const Warp &warp, Element element);

  const bool tracesUnwritten;
  const bool stopsAtNan;
  /// For each element of a pair, the lanes in which an operand of the statement is a NaN.
  std::array<Mask, 2> inherited = {};
};

/// The lanes in which a register, or one element of a pair in it, is a NaN.
Mask findNans(const Row *rows, Type type, unsigned element);

} // namespace tilewright::sim
