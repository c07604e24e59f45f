// Divergence, calls, collectives and the scheduler.

#include "Harness.h"

#include <thread>

namespace tilewright::sim::test {
namespace {

template <class F>
void expectEach(Kernel &kernel, unsigned count, F expected) {
  kernel.run();
  for (unsigned i = 0; i < count; ++i)
    ASSERT_EQ(kernel.out[i], static_cast<uint32_t>(expected(i))) << "at " << i;
}

TEST(Marks, TheHostGetsWholeValuesOnceAllWarpsHaveArrived) {
  Kernel kernel(R"(
    mul.wide.u32 %d1, %t, 3;
    // tilewright.value 0, %t, %d1
    st.global.u32 [%outAt], 1;
    // tilewright.host 7, 2
    st.global.u32 [%outAt], 2;
  )",
                64);
  std::vector<HostCall> calls;
  kernel.launch.callHost = [&](const HostCall &call) {
    calls.push_back(call);
    EXPECT_EQ(std::accumulate(kernel.out.begin(), kernel.out.end(), 0U), 64U);
  };
  kernel.run();
  ASSERT_EQ(calls.size(), 1U);
  EXPECT_EQ(calls[0].number, 7U);
  EXPECT_EQ(calls[0].values.at(0).at(63), 189U);
}

TEST(Marks, ACallOfTheHostIsNoBarrier) {
  Kernel kernel(R"(
    st.shared.u32 [%smemAt], %t;
    // tilewright.host 0, 2
    ld.shared.u32 %r1, [%smem];
  )",
                64);
  EXPECT_EQ(kernel.fault().kind, FaultKind::SharedRace);
}

TEST(Control, LanesLoopDifferentNumbersOfTimes) {
  Kernel kernel(R"(
    mov.u32 %r0, 0; mov.u32 %r1, 0;
    loop: setp.ge.u32 %p0, %r1, %t; @%p0 bra done;
    add.u32 %r1, %r1, 1; add.u32 %r0, %r0, %r1; bra loop;
    done: st.global.u32 [%outAt], %r0;)",
                45);
  expectEach(kernel, 46, [](unsigned t) { return t < 45 ? t * (t + 1) / 2 : 0; });
}

TEST(Control, AShuffleWaitsForLanesInABlockPlacedAfterIt) {
  Kernel kernel(R"(
    mov.u32 %r0, %t; setp.lt.u32 %p0, %t, 16; @%p0 bra rare;
    join: shfl.sync.bfly.b32 %r1, %r0, 16, 31, -1; st.global.u32 [%outAt], %r1; ret;
    rare: add.u32 %r0, %r0, 100; bra join;)");
  expectEach(kernel, 32, [](unsigned t) { return t < 16 ? t + 16 : t + 84; });
}

TEST(Control, LanesOfOneWarpTakeALockInTurn) {
  Kernel kernel(R"(
    spin: atom.acquire.gpu.global.cas.b32 %r0, [%out+4], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
    ld.global.u32 %r1, [%out]; add.u32 %r1, %r1, 1; st.global.u32 [%out], %r1;
    atom.release.gpu.global.exch.b32 %r0, [%out+4], 0;)",
                64, 3);
  expectEach(kernel, 1, [](unsigned) { return 192; });
}

TEST(Control, Collectives) {
  auto each = [](const std::string &code, auto expected) {
    Kernel kernel(code + "; st.global.u32 [%outAt], %r0;");
    SCOPED_TRACE(code);
    expectEach(kernel, 32, expected);
  };
  each("shfl.sync.up.b32 %r0, %t, 3, 0, -1", [](unsigned t) { return t < 3 ? t : t - 3; });
  each("shfl.sync.down.b32 %r0, %t, 2, 0x181F, -1",
       [](unsigned t) { return t % 8 < 6 ? t + 2 : t; });
  each("shfl.sync.idx.b32 %r0, %t, 1, 0x1C1F, -1", [](unsigned t) { return t / 4 * 4 + 1; });
  each("setp.lt.u32 %p0, %t, 5; vote.sync.ballot.b32 %r0, !%p0, -1", [](unsigned) { return ~31U; });
  each("redux.sync.add.u32 %r0, %t, -1", [](unsigned) { return 496; });
  each("sub.s32 %r1, 3, %t; redux.sync.min.s32 %r0, %r1, -1", [](unsigned) { return -28; });
  each("shr.u32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1",
       [](unsigned t) { return 0xFFU << t / 8 * 8; });
  each("elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0", [](unsigned t) { return t == 0; });
}

TEST(Control, BarriersReduceAndDoNotWaitForWarpsThatExited) {
  Kernel kernel(R"(
    setp.ge.u32 %p0, %t, 64; @%p0 ret;
    setp.lt.u32 %p1, %t, 40; bar.red.popc.u32 %r0, 0, %p1; st.global.u32 [%outAt], %r0;)",
                96);
  expectEach(kernel, 64, [](unsigned) { return 40; });
}

TEST(Control, CallsTablesAndLocalMemory) {
  Kernel kernel(R"(
    and.b32 %r1, %t, 1; table: .branchtargets even, odd; brx.idx %r1, table;
    even: { .param .b32 a; .param .b32 r; st.param.b32 [a], 0; call (r), lookup, (a); ld.param.b32 %r0, [r]; }
    bra done;
    odd: { .param .b32 a; .param .b32 r; st.param.b32 [a], 2; call (r), lookup, (a); ld.param.b32 %r0, [r]; }
    done: st.global.u32 [%outAt], %r0;)");
  kernel.preamble = R"(
    .const .align 4 .u32 values[3] = {100, 200, 300};
    .func (.param .b32 result) lookup(.param .b32 index) {
      .local .align 4 .b8 depot[8];
      .reg .b32 %a<3>; .reg .b64 %x<2>;
      mov.u64 %x1, depot; cvta.local.u64 %x1, %x1; st.u32 [%x1+4], %tid.x;
      ld.param.b32 %a0, [index]; mov.u64 %x0, values; mad.wide.u32 %x0, %a0, 4, %x0;
      ld.const.u32 %a1, [%x0]; ld.local.u32 %a2, [depot+4]; add.u32 %a1, %a1, %a2;
      st.param.b32 [result], %a1; ret;
    })";
  expectEach(kernel, 32, [](unsigned t) { return t + (t % 2 == 0 ? 100 : 300); });
}

std::string global(const char *name, std::string_view text) {
  std::string bytes;
  for (char c : text)
    bytes += std::to_string(c) + ", ";
  return std::string(".global .b8 ") + name + "[] = {" + bytes + "0};\n";
}

TEST(Control, Prints) {
  Kernel kernel(R"(
    { .local .align 8 .b8 values[32]; .param .b64 f; .param .b64 v; .param .b32 r;
    st.local.u32 [values], %t; st.local.f64 [values+8], 1.5; st.local.u64 [values+16], -2;
    cvta.global.u64 %d0, word; st.local.u64 [values+24], %d0;
    cvta.global.u64 %d0, format; st.param.b64 [f], %d0;
    cvta.local.u64 %d0, values; st.param.b64 [v], %d0; call (r), vprintf, (f, v); })",
                2);
  kernel.preamble = ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);\n" +
                    global("format", "%02u %.2f %lli %s 5%% %n\n") + global("word", "%s");
  std::string text;
  kernel.launch.print = [&](std::string_view piece) { text += piece; };
  kernel.run();
  EXPECT_EQ(text, "00 1.50 -2 %s 5% %n\n01 1.50 -2 %s 5% %n\n");
}

Kernel asserting(std::string_view function) {
  Kernel kernel(R"(
    { .param .b64 m; .param .b64 f; .param .b32 l; .param .b64 n; .param .b64 s;
    st.param.b64 [m], message; st.param.b64 [f], file; st.param.b32 [l], 77; st.param.b64 [n], name;
    call __assertfail, (m, f, l, n, s); } st.global.u32 [%out], 1;)");
  kernel.preamble = ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, "
                    ".param .b64 d, .param .b64 e);\n" +
                    global("message", "x < 3") + global("file", "a.py") + global("name", function);
  return kernel;
}

TEST(Control, AFailedAssertionNamesItsLine) {
  Fault fault = asserting("f").fault();
  EXPECT_EQ(fault.kind, FaultKind::Assertion);
  EXPECT_EQ(fault.message, "x < 3");
  EXPECT_EQ(fault.site.lines.at(0).file, "a.py");
  EXPECT_EQ(lineOf(fault.site), 77U);

  Kernel overflow = asserting("overflow");
  overflow.launch.checks.overflow = Severity::Warn;
  EXPECT_EQ(overflow.run().warnings.at(0).kind, FaultKind::Overflow);
  EXPECT_EQ(overflow.out[0], 1U);
}

TEST(Control, ATrapNamesTheCallsItWasInlinedAt) {
  Fault fault = Kernel(".loc 1 30 1 .loc 1 20 1, function_name f, inlined_at 1 30 1 "
                       ".loc 1 10 1, function_name g, inlined_at 1 20 1 trap;")
                    .fault();
  EXPECT_EQ(fault.kind, FaultKind::Trap);
  EXPECT_NE(fault.text.find("kernel.py:10, called from kernel.py:20, called from kernel.py:30"),
            std::string::npos);
}

constexpr const char *kGridBarrier = R"(
    red.release.gpu.global.add.u32 [%out], 1;
    spin: ld.acquire.gpu.global.u32 %r0, [%out];
    setp.lt.u32 %p0, %r0, %nctaid.x; @%p0 bra spin;)";

TEST(Scheduler, ProgramsThatWaitForEachOtherFinish) {
  Kernel kernel(kGridBarrier, 1, 200);
  kernel.launch.sharedBytes = 0;
  expectEach(kernel, 1, [](unsigned) { return 200; });
}

TEST(Scheduler, ASpinWithNoProgressIsADeadlock) {
  for (const char *counter : {"", "add.u32 %r5, %r5, 1;"}) {
    Kernel kernel(kGridBarrier, 1, 5);
    kernel.without("[%out], 1", "[%out], 0").without("setp", std::string(counter) + "setp");
    Fault fault = kernel.fault();
    EXPECT_EQ(fault.kind, FaultKind::Deadlock);
    EXPECT_EQ(lineOf(fault.site), 2U);
  }
}

TEST(Scheduler, ALoopThatChangesNothingIsADeadlock) {
  EXPECT_EQ(Kernel("loop: st.global.u32 [%outAt], 1; bar.sync 0; bra loop;", 64).fault().kind,
            FaultKind::Deadlock);
}

TEST(Scheduler, ALongLoopIsNone) {
  Kernel kernel(R"(
    mov.u32 %r0, 0; loop: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100000; @%p0 bra loop;
    st.global.u32 [%out], %r0;)");
  expectEach(kernel, 1, [](unsigned) { return 100000; });
}

TEST(Scheduler, WarpsAtDifferentBarriersAreADeadlock) {
  Fault fault =
      Kernel("setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 1, 64;\n@!%p0 bar.sync 2, 64;", 64).fault();
  EXPECT_EQ(fault.kind, FaultKind::Deadlock);
  EXPECT_EQ(lineOf(fault.site), 1U);
  EXPECT_EQ(lineOf(fault.other.value()), 2U);
}

TEST(Scheduler, AnInterruptEndsARun) {
  Kernel kernel("loop: add.u64 %d0, %d0, 1; bra loop;");
  kernel.launch.isInterrupted = [] { return true; };
  EXPECT_THROW(kernel.run(), Interrupted);
}

TEST(Scheduler, ThreadsShareAModule) {
  Module module = Module::parse(".entry k(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; "
                                "red.global.add.u32 [a], 1; }");
  std::array<uint32_t, 2> counts = {};
  auto count = [&](uint32_t &total) {
    auto address = reinterpret_cast<uint64_t>(&total);
    std::array<void *, 1> parameters = {&address};
    module.run({.entry = "k",
                .blocks = {50, 3, 2},
                .parameters = parameters,
                .regions = {{"p", address, 4, address, 4}}});
  };
  std::thread other(count, std::ref(counts[0]));
  count(counts[1]);
  other.join();
  EXPECT_EQ(counts, (std::array<uint32_t, 2>{9600, 9600}));
}

} // namespace
} // namespace tilewright::sim::test
