// Bounds, alignment, races between programs, and statistics.

#include "Harness.h"

namespace tilewright::sim::test {
namespace {

TEST(Bounds, AFaultNamesTheArgumentTheElementAndTheProgram) {
  Fault fault =
      Kernel("mad.wide.u32 %d0, %block, 8180, %outAt;\nst.global.u32 [%d0], 1;", 32, 3).fault();
  EXPECT_EQ(fault.kind, FaultKind::OutOfBounds);
  EXPECT_EQ(fault.message,
            "out-of-bounds store to out[4096]: its storage holds elements 0 to 4095");
  EXPECT_EQ(fault.argument, "out");
  EXPECT_EQ(fault.offset, 4096);
  EXPECT_EQ(fault.site.program[0], 2U);
  EXPECT_EQ(lineOf(fault.site), 2U);
}

TEST(Bounds, AnotherArgumentsStorageIsOutOfBounds) {
  // `out` lies right behind `in`.
  Fault fault = Kernel("ld.global.u32 %r0, [%inAt+16384];").fault();
  EXPECT_EQ(fault.argument, "in");
  EXPECT_EQ(fault.offset, 4096);
  EXPECT_EQ(Kernel("ld.global.u32 %r0, [%outAt-4];").fault().offset, -1);
}

TEST(Bounds, AnAddressMayComeFromEitherOfTwoArguments) {
  Kernel("setp.lt.u32 %p0, %t, 7; selp.b64 %d0, %in, %out, %p0; ld.global.u32 %r0, [%d0];").run();
  Kernel("sub.s64 %d0, %out, %in; shr.s64 %d0, %d0, 2; mad.lo.s64 %d0, %d0, 4, %in; "
         "ld.global.u32 %r0, [%d0];")
      .run();
}

TEST(Bounds, APointerFromMemoryReachesDeclaredRegionsOnly) {
  uint32_t value = 42;
  auto address = reinterpret_cast<uint64_t>(&value);
  Kernel kernel("ld.global.u64 %d0, [%in]; ld.global.u32 %r0, [%d0]; st.global.u32 [%out], %r0;");
  std::memcpy(kernel.in.data(), &address, sizeof address);
  EXPECT_EQ(kernel.fault().kind, FaultKind::OutOfBounds);
  kernel.launch.regions.push_back({"table", address, 4, address, 4});
  kernel.run();
  EXPECT_EQ(kernel.out[0], 42U);
}

TEST(Bounds, WithAWarningAStrayLoadGivesZero) {
  Kernel kernel("ld.global.u32 %r0, [%inAt+16376]; st.global.u32 [%outAt], %r0;", 64);
  kernel.launch.checks.bounds = Severity::Warn;
  EXPECT_EQ(kernel.run().warnings.size(), 1U);
  EXPECT_EQ(kernel.out[1], 4095U);
  EXPECT_EQ(kernel.out[2], 0U);
  kernel.launch.checks.bounds = Severity::Off;
  EXPECT_TRUE(kernel.run().warnings.empty());
}

TEST(Bounds, OtherFaultsOfAnAddress) {
  EXPECT_EQ(Kernel("st.global.u32 [%inAt], 0;").fault().kind, FaultKind::ReadOnly);
  EXPECT_EQ(Kernel("ld.global.u64 %d0, [%inAt];").fault().message,
            "misaligned load from in[1]: the address must be a multiple of 8 bytes");
  EXPECT_EQ(Kernel("st.shared.u32 [%smemAt+32700], 0;").fault().message,
            "out-of-bounds store to shared memory at byte 32768 of 32768");
  EXPECT_EQ(Kernel("st.shared.u32 [%smem-4], 0;").fault().kind, FaultKind::OutOfBounds);
  EXPECT_EQ(Kernel("ld.local.u32 %r0, [0];").fault().kind, FaultKind::OutOfBounds);
}

TEST(Races, BetweenProgramsNameBothLines) {
  Fault fault = Kernel("ld.global.u32 %r0, [%outAt];\nadd.u32 %r0, %r0, 1;\n"
                       "st.global.u32 [%outAt], %r0;",
                       32, 2)
                    .fault();
  EXPECT_EQ(fault.kind, FaultKind::Race);
  EXPECT_EQ(fault.message, "load from out[0] races with another program's store");
  EXPECT_EQ(lineOf(fault.site), 1U);
  EXPECT_EQ(lineOf(fault.other.value()), 3U);
}

TEST(Races, AReadIsRememberedPastLaterReads) {
  Kernel kernel("ld.global.u32 %r0, [%out]; bar.sync 0; setp.eq.u32 %p0, %block, 1; "
                "@%p0 st.global.u32 [%out], 1;",
                128, 2);
  EXPECT_EQ(kernel.fault().kind, FaultKind::Race);
}

TEST(Races, AreExactToTheByte) {
  Kernel kernel("cvt.u64.u32 %d0, %block; add.u64 %d0, %d0, %out; st.global.u8 [%d0], %block;", 1,
                9);
  kernel.run();
  EXPECT_EQ(kernel.without("st.global", "ld.global.u8 %r0, [%out+3]; st.global").fault().offset, 0);
}

TEST(Races, StoresOfOneValueAreNone) {
  Kernel kernel("st.global.u32 [%out], 7; ld.global.u32 %r0, [%out];", 64, 3);
  kernel.run();
  EXPECT_EQ(kernel.without("7", "%block").fault().kind, FaultKind::Race);
}

TEST(Races, AtomicsRaceOnlyWithPlainAccesses) {
  Kernel kernel("red.global.add.u32 [%out], 1; ld.volatile.global.u32 %r0, [%out];", 1, 3);
  kernel.run();
  EXPECT_EQ(kernel.without("ld.volatile", "ld").fault().kind, FaultKind::Race);
}

/// Thread 0 takes the lock for its block, and every thread adds to its own word.
constexpr const char *kLock = R"(
    setp.ne.u32 %p0, %t, 0; @%p0 bra held;
    spin: atom.acquire.gpu.global.cas.b32 %r0, [%out+4096], 0, 1; setp.ne.u32 %p1, %r0, 0; @%p1 bra spin;
    held: bar.sync 1;
    ld.global.u32 %r1, [%outAt]; add.u32 %r1, %r1, 1; st.global.u32 [%outAt], %r1;
    bar.sync 2;
    @!%p0 atom.release.gpu.global.exch.b32 %r0, [%out+4096], 0;)";

TEST(Races, ALockOrdersProgramsAndEachPartOfItIsNeeded) {
  Kernel kernel(kLock, 64, 500);
  kernel.run();
  EXPECT_EQ(kernel.out[63], 500U);
  for (auto [text, replacement] : {std::pair("acquire", "relaxed"),
                                   {"release", "relaxed"},
                                   {"release.gpu", "release.cta"},
                                   {"bar.sync 1;", ""},
                                   {"bar.sync 2;", ""}})
    EXPECT_EQ(Kernel(kLock, 64, 3).without(text, replacement).fault().kind, FaultKind::Race)
        << text;
}

TEST(Races, FencesOrderRelaxedAtomics) {
  Kernel kernel(kLock, 64, 3);
  kernel.without("acquire", "relaxed").without("held:", "fence.acq_rel.gpu; held:");
  kernel.without("@!%p0 atom.release", "membar.gl; @!%p0 atom.relaxed").run();
  EXPECT_EQ(kernel.without("membar.gl;").fault().kind, FaultKind::Race);
}

TEST(Races, TheLastProgramToCountSeesAllOthers) {
  Kernel kernel(R"(
    mad.wide.u32 %d0, %block, 4, %out; st.global.u32 [%d0+4], 2;
    atom.acq_rel.gpu.global.add.u32 %r0, [%out], 1; setp.ne.u32 %p0, %r0, 1999; @%p0 ret;
    mov.u32 %r1, 0; sum: ld.global.u32 %r2, [%d0+4]; add.u32 %r1, %r1, %r2;
    add.u64 %d0, %d0, -4; setp.ge.u64 %p0, %d0, %out; @%p0 bra sum; st.global.u32 [%out], %r1;)",
                1, 2000);
  kernel.launch.sharedBytes = 0;
  kernel.run();
  EXPECT_EQ(kernel.out[0], 4000U);
}

TEST(Races, ManyProgramsAcquireWhatTheFirstWrote) {
  // Time in the square of the programs would be minutes.
  Kernel kernel(R"(
    setp.eq.u32 %p0, %block, 0; @%p0 st.global.u32 [%out+4], 3; @%p0 red.release.gpu.global.add.u32 [%out], 1;
    spin: atom.acq_rel.gpu.global.add.u32 %r0, [%out], 0; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;
    ld.global.u32 %r1, [%out+4]; red.global.add.u32 [%out+8], %r1;)",
                1, 40000);
  kernel.launch.sharedBytes = 0;
  kernel.run();
  EXPECT_EQ(kernel.out[2], 120000U);
}

TEST(Races, ANonCoherentLoadMustNotFollowAStore) {
  Kernel kernel(
      "ld.global.nc.u32 %r0, [%outAt]; st.global.u32 [%outAt], 1; ld.global.u32 %r1, [%outAt];");
  kernel.run();
  EXPECT_EQ(kernel.without("u32 %r1", "nc.u32 %r1").fault().kind, FaultKind::MissingFence);
}

TEST(Races, ProgramsThatShareABlockAreStillUnordered) {
  Kernel kernel(R"(
    mov.u32 %r0, 5;
    next: // tilewright.program %r0, 1, 0
    st.global.u32 [%outAt], %r0; bar.sync 0;
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 7; @%p0 bra next;)");
  Fault fault = kernel.fault();
  EXPECT_EQ(fault.kind, FaultKind::Race);
  EXPECT_EQ(fault.site.program, (std::array<uint32_t, 3>{6, 1, 0}));
  kernel.without("tilewright.program").run();
}

TEST(Races, ThreadsOfOneProgramNeedABarrier) {
  Kernel kernel("st.global.u32 [%outAt], %t; bar.sync 0; ld.global.u32 %r0, [%outAt+128];", 64);
  kernel.run();
  EXPECT_EQ(kernel.without("bar.sync 0;").fault().kind, FaultKind::MissingBarrier);
  kernel.launch.checks.races = Severity::Off;
  kernel.run();
}

TEST(Statistics, CountBytesSectorsAndBanks) {
  Kernel kernel(R"(
    ld.global.u32 %r0, [%inAt+4];
    mad.wide.u32 %d0, %t, 64, %out; st.global.u32 [%d0], %r0;
    mad.lo.u32 %r1, %t, 16, %smem; st.shared.v4.u32 [%r1], {0, 0, 0, 0}; bar.sync 0;
    ld.shared.u32 %r0, [%r1];
    ld.shared.u32 %r0, [%smem];)");
  kernel.launch.collectsStatistics = true;
  std::vector<LineStatistics> lines = kernel.run().statistics;
  ASSERT_EQ(lines.size(), 5U);
  EXPECT_EQ(lines[0].bytesLoaded, 128U);
  EXPECT_EQ(lines[0].uncoalescedRequests, 0U);
  EXPECT_EQ(lines[1].bytesStored, 128U);
  EXPECT_EQ(lines[1].uncoalescedRequests, 1U);
  EXPECT_EQ(lines[2].bankConflicts, 0U);
  EXPECT_EQ(lines[3].bankConflicts, 3U);
  EXPECT_EQ(lines[4].bankConflicts, 0U);
  EXPECT_EQ(lines[4].sharedRequests, 1U);
}

} // namespace
} // namespace tilewright::sim::test
