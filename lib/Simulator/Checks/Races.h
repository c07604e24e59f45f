// Compares each access with the earlier ones in the shadow, and records it there.

#pragma once

#include "Machine/Memory.h"
#include "Machine/Warp.h"

#include <cstring>

namespace tilewright::sim {

/// The accesses of one instruction of a warp to one state space.
class RaceCheck {
public:
  /// For the warp's own threads.
  explicit RaceCheck(Warp &warp, bool isStrong = false);
  /// For the tensor cores or a bulk copy, which start with what `clock` knows and finish when
  /// `agent` reaches `epoch`.
  RaceCheck(Warp &warp, const Clock &clock, Agent agent, Epoch epoch);

  void read(Place place, unsigned bytes, unsigned lane = 0) {
    if (!place.memory->shadow)
      return;
    Record mine = record;
    mine.lane = lane;
    place.memory->shadow->visit(place.offset, bytes, [&](Cell &cell, uint64_t offset, unsigned) {
      bool isPlain = cell.write.actor != 0 && isKnownBefore(cell.write) && !cell.other.isWrite &&
                     !(isAsync && cell.write.needsFence) && !isNonCoherent;
      if (!isPlain)
        checkRead(cell, {place.memory, offset}, lane);
      if (cell.read.actor != 0)
        displace(cell, cell.read, lane);
      cell.read = mine;
    });
  }

  /// Call this before the memory changes. `data` is what will be written, if it is known yet.
  void write(Place place, unsigned bytes, unsigned lane, const std::byte *data) {
    if (!place.memory->shadow)
      return;
    Record mine = record;
    mine.lane = lane;
    mine.isWrite = 1;
    place.memory->shadow->visit(place.offset, bytes, [&](Cell &cell, uint64_t at, unsigned length) {
      if (!mine.isStrong && isKnownBefore(cell.write) && isKnownBefore(cell.read) &&
          isKnownBefore(cell.other) && !(isAsync && cell.read.needsFence)) {
        cell = {mine, {}, {}};
        return;
      }
      bool isSameValue = data != nullptr && std::memcmp(place.memory->data + at,
                                                        data + (at - place.offset), length) == 0;
      checkWrite(cell, {place.memory, at}, mine, isSameValue);
    });
  }

  /// Ends the flight of an asynchronous write, which from now on counts as made by `landed`.
  static void land(Place place, unsigned bytes, Record landed);

  /// The same for the copy's read of its source, which is over for whoever has seen the data.
  static void finishRead(Place source, unsigned bytes, const Record &issued, Record landed);

  /// What each access leaves in the shadow.
  Record record;
  /// Loads go through a cache that stores do not update.
  bool isNonCoherent = false;

private:
  /// A quick test, which errs on the side of no.
  bool isKnownBefore(const Record &earlier) const {
    return earlier.actor == 0 || (earlier.actor == knownActor && earlier.epoch <= knownEpoch);
  }
  bool isBeforeInCluster(const Record &earlier, unsigned lane, Space space);
  bool isBefore(const Record &earlier, unsigned lane, Space space);
  bool conflicts(const Record &earlier, unsigned lane, Space space);
  bool lacksFence(const Record &earlier) const;
  void checkRead(const Cell &cell, Place place, unsigned lane);
  void checkWrite(Cell &cell, Place place, Record mine, bool isSameValue);
  void displace(Cell &cell, const Record &leaving, unsigned lane);
  void reportConflict(const Record &earlier, Place place, bool isWrite);
  void report(FaultKind kind, const Record *earlier, Place place, const std::string &before,
              const std::string &after);

  Warp &warp;
  const Clock &clock;
  bool isAsync = false;
  /// The actor of the last access that was found to be ordered, and how far that order reaches.
  uint32_t knownActor = 0;
  Epoch knownEpoch = 0;
};

/// The `.sem` and `.scope` of an access or a fence.
struct Semantics {
  bool isStrong = false;
  bool acquires = false;
  bool releases = false;
  /// Its scope does not reach other clusters.
  bool isLocal = false;

  static Semantics take(Decoder &decoder);
};

/// The acquiring half of a strong access. It comes before the race check.
void observe(Warp &warp, const void *host, Semantics semantics);
/// What a strong write by this warp publishes. It comes after the race check.
Node prepareRelease(Warp &warp, Semantics semantics);
/// A read-modify-write continues the releases before it, and a store replaces them.
void publish(Warp &warp, const void *host, Node node, bool continues);

} // namespace tilewright::sim
