// Debian 12's LLVM uses three things that glibc 2.28 lacks. The linker sends those uses here, so
// that the wheel can hold the very LLVM that the tests run on.

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// Since 2.32. Zero is always safe: it makes reference counts atomic.
char __wrap___libc_single_threaded = 0;

// Since 2.33. LLVM reads it only for the memory column of its timers, which nothing here turns on.
struct HeapStatistics {
  size_t counters[10];
};
struct HeapStatistics __wrap_mallinfo2(void) { return (struct HeapStatistics){0}; }

// Since 2.36.
uint32_t __wrap_arc4random(void) {
  uint32_t value;
  while (getrandom(&value, sizeof value, 0) != sizeof value)
    if (errno != EINTR)
      abort(); // As glibc's does: the caller has no way to hear of a failure.
  return value;
}
