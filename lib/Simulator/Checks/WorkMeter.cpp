#include "Checks/WorkMeter.h"

namespace tilewright::sim {

bool WorkMeter::Sectors::add(uint64_t sector) {
  uint64_t number = sector / kSectorsPerPage;
  if (std::exchange(lastNumber, number) != number || last == nullptr)
    last = &pages[number];
  bool isNew = !last->test(sector % kSectorsPerPage);
  last->set(sector % kSectorsPerPage);
  return isNew;
}

void WorkMeter::count(Element start, unsigned bytes, Direction direction) {
  if (start.region == nullptr || start.region->isScratch)
    return;
  bool loads = direction == Direction::Load;
  uint64_t end = start.address + bytes;
  for (uint64_t sector = start.address / kSectorBytes; sector * kSectorBytes < end; ++sector)
    if ((loads ? loaded : stored).add(sector))
      (loads ? work.bytesLoaded : work.bytesStored) += kSectorBytes;
}

} // namespace tilewright::sim
