// Good PTX runs clean, and each barrier, wait or fence that is taken out of it is missed.

#include "Harness.h"

namespace tilewright::sim::test {
namespace {

struct Removal {
  const char *text;
  FaultKind kind;
  const char *replacement = "";
};

/// `make` builds a kernel. Its `out[t]` must be `expected(t)` for each thread.
template <class Make, class Expected>
void check(Make make, Expected expected, std::initializer_list<Removal> removals) {
  std::unique_ptr<Kernel> good = make();
  good->run();
  for (unsigned t = 0; t < good->launch.threads; ++t)
    ASSERT_EQ(good->out[t], static_cast<uint32_t>(expected(t))) << "at " << t;
  for (const Removal &removal : removals) {
    SCOPED_TRACE(removal.text);
    EXPECT_NO_THROW(
        EXPECT_EQ(make()->without(removal.text, removal.replacement).fault().kind, removal.kind));
  }
}

auto kernelOf(const char *body, unsigned threads, unsigned cluster = 1) {
  return [=] {
    auto kernel = std::make_unique<Kernel>(body, threads, cluster);
    kernel->launch.clusterSize = cluster;
    return kernel;
  };
}

/// The map shows `in` or `out` as three rows of 26 words, 32 apart, in boxes of 32 x 4.
auto withMap(const char *body, unsigned threads, bool mapsOut, unsigned swizzle = 0,
             unsigned cluster = 1) {
  return [=] {
    std::unique_ptr<Kernel> kernel = kernelOf(body, threads, cluster)();
    auto base = reinterpret_cast<uint64_t>((mapsOut ? kernel->out : kernel->in).data());
    encodeTensorMap(kernel->map.data(),
                    {base, 4, std::array<uint64_t, 2>{26, 3}, std::array<uint64_t, 1>{128},
                     std::array<uint32_t, 2>{32, 4}, swizzle});
    return kernel;
  };
}

TEST(Shared, WarpsNeedABarrierBeforeReadingAndBeforeOverwriting) {
  check(kernelOf(R"(
    st.shared.u32 [%smemAt], 0; bar.sync 1; st.shared.u32 [%smemAt], %t; bar.sync 2;
    xor.b32 %r1, %smemAt, 128; ld.shared.u32 %r0, [%r1]; st.global.u32 [%outAt], %r0;
    bar.sync 3; st.shared.u32 [%smemAt], 99;)",
                 64),
        [](unsigned t) { return t ^ 32; },
        {{"bar.sync 2;", FaultKind::SharedRace},
         {"bar.sync 3;", FaultKind::SharedRace},
         {"128", FaultKind::UninitializedShared, "256"}});
}

TEST(Shared, LanesNeedAWarpBarrier) {
  check(kernelOf(R"(
    st.shared.u32 [%smemAt], %t; bar.warp.sync -1;
    xor.b32 %r1, %smemAt, 4; ld.shared.u32 %r0, [%r1]; st.global.u32 [%outAt], %r0;
    bar.warp.sync 0xFFFFFFFF; st.shared.u32 [%smemAt], 99;)",
                 64),
        [](unsigned t) { return t ^ 1; },
        {{"bar.warp.sync -1;", FaultKind::SharedRace},
         {"bar.warp.sync 0xFFFFFFFF;", FaultKind::SharedRace}});
}

TEST(Shared, ThreadsMayStoreOneValueAndReadItBack) {
  check(kernelOf("st.shared.u32 [%smem], 5; ld.shared.u32 %r0, [%smem]; "
                 "st.global.u32 [%outAt], %r0;",
                 64),
        [](unsigned) { return 5; }, {{"5", FaultKind::SharedRace, "%warpid"}});
}

TEST(Shared, ArrivingOrdersOneWayOnly) {
  check(kernelOf(R"(
    setp.lt.u32 %p0, %t, 32; @%p0 st.shared.u32 [%smem], 3; @%p0 bar.arrive 1, 64;
    @!%p0 bar.sync 1, 64; ld.shared.u32 %r0, [%smem]; st.global.u32 [%outAt], %r0;)",
                 64),
        [](unsigned) { return 3; },
        {{"bar.sync", FaultKind::SharedRace, "bar.arrive"},
         {"@%p0 bar.arrive 1, 64;", FaultKind::Deadlock}});
}

constexpr const char *kAsyncCopy = R"(
    cp.async.ca.shared.global [%smemAt], [%inAt], 4; cp.async.commit_group;
    cp.async.ca.shared.global [%smemAt+256], [%inAt+16384], 4, 0; cp.async.commit_group;
    cp.async.wait_group 1; bar.sync 1;
    xor.b32 %r1, %smemAt, 128; ld.shared.u32 %r0, [%r1]; st.global.u32 [%outAt], %r0;
    bar.sync 2; cp.async.ca.shared.global [%smemAt], [%inAt+4], 4; cp.async.wait_all;)";

TEST(AsyncCopy, NeedsItsWaitAndBothBarriers) {
  check(kernelOf(kAsyncCopy, 64), [](unsigned t) { return t ^ 32; },
        {{"wait_group 1", FaultKind::MissingWait, "wait_group 2"},
         {"cp.async.commit_group;", FaultKind::MissingWait},
         {"wait_group 1; bar.sync 1", FaultKind::SharedRace,
          "wait_group 2; bar.sync 1; cp.async.wait_all; "
          "bar.arrive 5, 64; bar.warp.sync -1; nanosleep.u32 1"},
         {"bar.sync 2;", FaultKind::SharedRace}});
}

TEST(AsyncCopy, WithChecksOffAMissingWaitGivesPoison) {
  Kernel kernel(kAsyncCopy, 64);
  kernel.launch.checks.synchronization = Severity::Off;
  kernel.without("wait_group 1", "wait_group 2").run();
  EXPECT_EQ(kernel.out[0], 0xFFFFFFFFU);
}

TEST(AsyncCopy, ZeroFillsAndSignalsAnMbarrier) {
  check(kernelOf(R"(
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem+1024], 64; bar.sync 0;
    cp.async.ca.shared.global [%smemAt], [%inAt+1024], 4, 1;
    cp.async.mbarrier.arrive.noinc.shared.b64 [%smem+1024];
    wait: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+1024], 0; @!%p1 bra wait;
    xor.b32 %r1, %smemAt, 128; ld.shared.u32 %r0, [%r1]; st.global.u32 [%outAt], %r0;)",
                 64),
        [](unsigned t) { return t ^ 32; },
        {{"1024], 64", FaultKind::UninitializedShared, "1024], 32"},
         {".noinc", FaultKind::Deadlock},
         {"bar.sync 0;", FaultKind::SharedRace}});
}

/// The last warp loads one box twice into the same buffer, and the first four read it.
constexpr const char *kPipeline = R"(
    setp.eq.u32 %p0, %t, 128; @%p0 mbarrier.init.shared.b64 [%smem+1024], 1;
    @%p0 mbarrier.init.shared.b64 [%smem+1032], 128; bar.sync 0;
    mov.u32 %r9, 0; @%p0 bra produce; setp.ge.u32 %p1, %t, 128; @%p1 ret;
    consume: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+1024], %r9; @!%p1 bra consume;
    ld.shared.u32 %r0, [%smemAt]; st.global.u32 [%outAt], %r0;
    fence.proxy.async; mbarrier.arrive.shared.b64 _, [%smem+1032];
    add.u32 %r9, %r9, 1; setp.lt.u32 %p1, %r9, 2; @%p1 bra consume; ret;
    produce: xor.b32 %r8, %r9, 1;
    free: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+1032], %r8; @!%p1 bra free;
    mbarrier.arrive.expect_tx.shared.b64 _, [%smem+1024], 512;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%map, {0, 0}], [%smem+1024];
    add.u32 %r9, %r9, 1; setp.lt.u32 %p1, %r9, 2; @%p1 bra produce;)";

uint32_t clipped(unsigned index) { return index % 32 < 26 && index < 96 ? index : 0; }

TEST(TensorCopy, APipelineNeedsItsFullAndEmptyBarriers) {
  check(withMap(kPipeline, 160, false), clipped,
        {{"@!%p1 bra consume;", FaultKind::MissingWait},
         {"@!%p1 bra free;", FaultKind::MissingWait},
         {"1032], 128", FaultKind::SharedRace, "1032], 96"},
         {"fence.proxy.async;", FaultKind::MissingFence},
         {"512", FaultKind::Deadlock, "1024"},
         {"512", FaultKind::MissingWait, "0"},
         {"mbarrier.arrive.shared.b64 _, [%smem+1032];", FaultKind::Deadlock},
         {"{0, 0}", FaultKind::IllegalInstruction, "{1, 0}"},
         {"bytes [%smem]", FaultKind::Misaligned, "bytes [%smem+16]"}});
}

TEST(TensorCopy, Swizzles) {
  check(withMap(kPipeline, 160, false, 128), [](unsigned t) { return clipped(t ^ t / 32 * 4); },
        {});
}

TEST(TensorCopy, ALoadsBaseMustBeMemoryEvenIfNoRowStartsThere) {
  Kernel kernel(kPipeline, 160);
  kernel.without("{0, 0}", "{0, 1}");
  encodeTensorMap(kernel.map.data(), {reinterpret_cast<uint64_t>(kernel.in.data()) - 128, 4,
                                      std::array<uint64_t, 2>{26, 3}, std::array<uint64_t, 1>{128},
                                      std::array<uint32_t, 2>{32, 4}, 0});
  EXPECT_EQ(kernel.fault().kind, FaultKind::OutOfBounds);
}

TEST(TensorCopy, AStoreNeedsAFenceABarrierAndAWait) {
  check(withMap(R"(
    st.shared.u32 [%smemAt], %t; fence.proxy.async; bar.sync 1; setp.eq.u32 %p0, %t, 96;
    @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%smem];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
    bar.sync 2; st.shared.u32 [%smemAt], 999;)",
                128, true),
        // A row is clipped only to 16 bytes.
        [](unsigned t) { return t % 32 < 28 && t < 96 ? t : 0; },
        {{"fence.proxy.async;", FaultKind::MissingFence},
         {"bar.sync 1;", FaultKind::SharedRace},
         {"cp.async.bulk.wait_group.read 0;", FaultKind::MissingWait},
         {"cp.async.bulk.commit_group;", FaultKind::MissingWait},
         {"999;", FaultKind::MissingWait, "999; ld.global.u32 %r0, [%out];"}});
}

TEST(TensorCopy, TheDriversRulesHold) {
  auto encode = [](uint64_t base, uint64_t stride, uint32_t width, unsigned swizzle) {
    std::array<std::byte, kTensorMapBytes> map;
    encodeTensorMap(map.data(), {base, 2, std::array<uint64_t, 2>{100, 1U << 31},
                                 std::array{stride}, std::array{width, 8U}, swizzle});
  };
  encode(4096, 16, 64, 128);
  EXPECT_THROW(encode(4104, 16, 64, 128), std::invalid_argument);
  EXPECT_THROW(encode(4096, 24, 64, 128), std::invalid_argument);
  EXPECT_THROW(encode(4096, 16, 4, 0), std::invalid_argument);
  EXPECT_THROW(encode(4096, 16, 512, 0), std::invalid_argument);
  EXPECT_THROW(encode(4096, 16, 64, 64), std::invalid_argument);
}

TEST(Cluster, MulticastFillsEveryBlock) {
  check(withMap(R"(
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem+1024], 1;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+1024], 512;
    barrier.cluster.arrive; barrier.cluster.wait; setp.eq.and.u32 %p0, %block, 1, %p0;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%smem], [%map, {0, 0}], [%smem+1024], 3;
    wait: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+1024], 0; @!%p1 bra wait;
    ld.shared.u32 %r0, [%smemAt]; red.global.add.u32 [%outAt], %r0;)",
                128, false, 0, 2),
        [](unsigned t) { return 2 * clipped(t); },
        {{"barrier.cluster.wait;", FaultKind::SharedRace},
         {"1024], 3", FaultKind::Deadlock, "1024], 1"}});
}

TEST(Cluster, BlocksReadEachOthersSharedMemory) {
  check(kernelOf(R"(
    add.u32 %r0, %t, %block; st.shared.u32 [%smemAt], %r0; barrier.cluster.arrive; barrier.cluster.wait;
    xor.b32 %r1, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r2, %smemAt, %r1;
    ld.shared::cluster.u32 %r0, [%r2]; red.global.add.u32 [%outAt], %r0;
    barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;)",
                 64, 2),
        [](unsigned t) { return 2 * t + 1; },
        {{"barrier.cluster.arrive; barrier.cluster.wait;", FaultKind::UninitializedShared},
         {"barrier.cluster.wait.aligned;", FaultKind::SharedRace}});
}

TEST(Cluster, AsynchronousStoresCountOnThePeersBarrier) {
  check(kernelOf(R"(
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem+1024], 1;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+1024], 256;
    barrier.cluster.arrive; barrier.cluster.wait; xor.b32 %r1, %block, 1;
    mapa.shared::cluster.u32 %r2, %smemAt, %r1; mapa.shared::cluster.u32 %r3, %smem, %r1;
    st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %t, [%r3+1024];
    wait: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+1024], 0; @!%p1 bra wait;
    ld.shared.u32 %r0, [%smemAt]; red.global.add.u32 [%outAt], %r0;)",
                 64, 2),
        [](unsigned t) { return 2 * t; },
        {{"256", FaultKind::Deadlock, "260"},
         {"barrier.cluster.wait;", FaultKind::UninitializedShared}});
}

TEST(Cluster, ABlockMustOutliveAccessesToItWhateverTheSchedule) {
  check(kernelOf(R"(
    barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %p0, %block, 1;
    mapa.shared::cluster.u32 %r0, %smemAt, 0; @%p0 st.shared::cluster.u32 [%r0], 1;
    barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;)",
                 32, 2),
        [](unsigned) { return 0; }, {{"barrier.cluster.wait.aligned;", FaultKind::SharedRace}});
}

TEST(Wgmma, WarpgroupsTakeOnlyTheRegistersThatOthersGaveUp) {
  check(kernelOf("setp.ge.u32 %p0, %t, 256; @%p0 setmaxnreg.dec.sync.aligned.u32 24;"
                 "@!%p0 setmaxnreg.inc.sync.aligned.u32 240; st.global.u32 [%outAt], 1;",
                 384),
        [](unsigned) { return 1; },
        {{"24;", FaultKind::Deadlock, "32;"}, {"240", FaultKind::IllegalInstruction, "160"}});
}

TEST(Wgmma, NeedsItsFencesItsBarrierAndItsWait) {
  // Both operands are all ones, so each sum is 16.
  check(kernelOf(R"(
    st.shared.u32 [%smemAt], 0x3C003C00; fence.proxy.async; bar.sync 1;
    shr.u32 %r9, %smem, 4; or.b32 %r9, %r9, 0x100000; mov.b64 %d0, {%r9, 0};
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned; mov.b32 %r4, %r3;
    wgmma.wait_group.sync.aligned 0;
    cvt.rzi.u32.f32 %r5, %r4; st.global.u32 [%outAt], %r5; st.shared.u32 [%smemAt], 0;)",
                 128),
        [](unsigned) { return 16; },
        {{"fence.proxy.async;", FaultKind::MissingFence},
         {"bar.sync 1;", FaultKind::SharedRace},
         {"wgmma.fence.sync.aligned;", FaultKind::MissingFence},
         {"wgmma.commit_group.sync.aligned;", FaultKind::MissingWait},
         {"aligned 0;", FaultKind::MissingWait, "aligned 1;"},
         {"mov.b32 %r4", FaultKind::MissingWait, "st.shared.u32 [%smemAt], 0; mov.b32 %r4"},
         {"{%r9, 0}", FaultKind::IllegalInstruction, "{%r9, %warpid}"}});
}

} // namespace
} // namespace tilewright::sim::test
