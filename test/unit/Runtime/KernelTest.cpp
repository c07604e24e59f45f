// Following a launch plan, on the simulator and through the mock driver.

#include "tilewright/Runtime/Kernel.h"
#include "Context.h"
#include "tilewright/Runtime/Cuda/CudaDevice.h"
#include "tilewright/Runtime/SimulatedDevice.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstring>
#include <numeric>
#include <thread>

using namespace tilewright;
using namespace tilewright::runtime;
using Op = Expression::Op;

extern "C" int64_t *mockValue(const char *name);

namespace {

using Kind = Parameter::Kind;

constexpr const char *kHeader = ".version 8.3\n.target sm_90a\n.address_size 64\n";

/// The first thread block stores its parameters and what it knows of its launch.
constexpr const char *kReport = R"(
.visible .entry report(.param .u64 out, .param .u8 flag, .param .s32 number,
                       .param .u32 x, .param .u32 y, .param .u32 z) {
  .reg .pred %p;
  .reg .b32 %r<8>;
  .reg .b64 %out;
  mov.u32 %r0, %tid.x;
  mov.u32 %r1, %ctaid.x;
  or.b32 %r0, %r0, %r1;
  setp.ne.u32 %p, %r0, 0;
  @%p ret;
  ld.param.u64 %out, [out];
  ld.param.u8 %r0, [flag];
  ld.param.s32 %r1, [number];
  ld.param.u32 %r2, [x];
  ld.param.u32 %r3, [z];
  mov.u32 %r4, %nctaid.x;
  mov.u32 %r5, %ntid.x;
  mov.u32 %r6, %cluster_nctarank;
  mov.u32 %r7, %dynamic_smem_size;
  st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};
  st.global.v4.u32 [%out+16], {%r4, %r5, %r6, %r7};
  ret;
})";

/// Copies a box of two rows of four words, from row 1 of a matrix, to the matrix's start.
constexpr const char *kCopyBox = R"(
.extern .shared .align 128 .b8 shared[];
.visible .entry copy(.param .u64 matrix, .param .s32 columns, .param .align 64 .b8 map[128]) {
  .reg .pred %p;
  .reg .b32 %r<4>, %tile, %barrier;
  .reg .b64 %map, %out, %state;
  mov.u32 %r0, %tid.x;
  setp.ne.u32 %p, %r0, 0;
  @%p ret;
  mov.u32 %tile, shared;
  add.u32 %barrier, %tile, 128;
  mov.b64 %map, map;
  cvta.param.u64 %map, %map;
  mbarrier.init.shared.b64 [%barrier], 1;
  fence.proxy.async;
  mbarrier.arrive.expect_tx.shared.b64 %state, [%barrier], 32;
  mov.u32 %r1, 1;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%tile], [%map, {%r0, %r1}], [%barrier];
wait:
  mbarrier.try_wait.parity.shared.b64 %p, [%barrier], 0;
  @!%p bra wait;
  ld.param.u64 %out, [matrix];
  ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%tile];
  st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};
  ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%tile+16];
  st.global.v4.u32 [%out+16], {%r0, %r1, %r2, %r3};
  ret;
})";

Expression constant(int64_t value) { return {{{Op::Constant, value}}}; }
Expression argument(int64_t index) { return {{{Op::Argument, index}}}; }

CompiledKernel reportKernel() {
  Expression persistent = {{{Op::Grid, 0}, {Op::Multiprocessors}, {Op::Minimum}}};
  return {"report",
          std::string(kHeader) + kReport,
          {.threads = 64,
           .sharedBytes = 100000,
           .clusterSize = 2,
           .blocks = {persistent, constant(1), constant(1)},
           .parameters = {{Kind::Argument, 0},
                          {Kind::Argument, 1},
                          {Kind::Argument, 2},
                          {Kind::Grid, 0},
                          {Kind::Grid, 1},
                          {Kind::Grid, 2}},
           .conditions = {{argument(2), -64, 64, 16}}}};
}

/// The parameter says whether the device is a GPU.
class KernelTest : public testing::TestWithParam<bool> {
protected:
  static constexpr size_t kWords = 32;

  Device &device() const { return GetParam() ? CudaDevice::get(1) : simulatedDevice(); }
  int64_t address() const { return int64_t(memory.address()); }
  int32_t *words() const { return std::bit_cast<int32_t *>(address()); }
  std::vector<int32_t> firstWords() const { return {words(), words() + 8}; }

  void launch(Kernel &kernel, const std::vector<int64_t> &arguments, const Grid &grid) const {
    kernel.load(device().assemble(kernel.compiled().ptx));
    Simulation simulation;
    simulation.launch.regions = {{"out", memory.address(), kWords * 4, memory.address()}};
    EXPECT_EQ(kernel.launch(arguments, grid, {.simulation = &simulation}), std::nullopt);
  }

  /// The mock's memory is the host's, so the simulator can use it too.
  Scratch memory{CudaDevice::get(1), kWords * 4};
};

INSTANTIATE_TEST_SUITE_P(, KernelTest, testing::Bool(),
                         [](const auto &info) { return info.param ? "Gpu" : "Simulator"; });

TEST_P(KernelTest, FollowsThePlan) {
  Kernel kernel(reportKernel(), device());
  launch(kernel, {address(), 1, -48}, {1000, 2, 3});
  EXPECT_EQ(firstWords(), (std::vector<int32_t>{1, -48, 1000, 3, 4, 64, 2, 100000}));
}

TEST_P(KernelTest, AnEmptyGridRunsNothingAndAHugeOneIsRefused) {
  Kernel kernel(reportKernel(), device());
  words()[0] = 77;
  launch(kernel, {address(), 1, 0}, {8, 0, 1});
  EXPECT_THROW(launch(kernel, {address(), 1, 0}, {8, 65536, 1}), std::invalid_argument);
  EXPECT_EQ(words()[0], 77);
}

TEST_P(KernelTest, ChecksConditions) {
  Kernel kernel(reportKernel(), device());
  auto accepts = [&](int64_t number) {
    return kernel.accepts(std::vector<int64_t>{0, 0, number}, {1, 1, 1});
  };
  EXPECT_TRUE(accepts(-64) && accepts(0) && accepts(64));
  EXPECT_FALSE(accepts(-80) || accepts(8) || accepts(80));
}

TEST_P(KernelTest, EncodesTensorMapsAtEveryLaunch) {
  Expression rowBytes = {{{Op::Argument, 1}, {Op::Constant, 4}, {Op::Multiply}}};
  TensorMapRecipe recipe = {argument(0), 4, {argument(1), constant(4)}, {rowBytes}, {4, 2}, 0};
  Kernel kernel({"copy",
                 std::string(kHeader) + kCopyBox,
                 {.threads = 32,
                  .sharedBytes = 136,
                  .blocks = {constant(1), constant(1), constant(1)},
                  .parameters = {{Kind::Argument, 0}, {Kind::Argument, 1}, {Kind::TensorMap, 0}},
                  .tensorMaps = {recipe}}},
                device());
  std::iota(words(), words() + kWords, 0);
  launch(kernel, {address(), 8}, {1, 1, 1});
  EXPECT_EQ(firstWords(), (std::vector<int32_t>{8, 9, 10, 11, 16, 17, 18, 19}));
  std::iota(words(), words() + kWords, 0);
  launch(kernel, {address(), 4}, {1, 1, 1});
  EXPECT_EQ(firstWords(), (std::vector<int32_t>{4, 5, 6, 7, 8, 9, 10, 11}));
}

TEST(CudaDevice, LeavesAThreadsContextAsItWas) {
  std::thread([] {
    CudaDevice::get(0).synchronize(nullptr);
    EXPECT_EQ(CudaDevice::current(), std::nullopt);

    ContextScope scope(Context::primary(0).handle());
    Scratch memory(CudaDevice::get(1), 64);
    EXPECT_EQ(CudaDevice::locate(memory.address() + 63), 1);
    EXPECT_EQ(CudaDevice::current(), 0);
  }).join();
}

TEST(CudaDevice, ReportsTheAssemblersLog) {
  try {
    CudaDevice::get(0).assemble(std::string(kHeader) + ".entry k() { frobnicate; }");
    FAIL() << "the PTX was accepted";
  } catch (const AssemblerError &error) {
    EXPECT_NE(std::strstr(error.what(), "frobnicate"), nullptr) << error.what();
  }
}

TEST(CudaDevice, UnloadsDroppedKernelsUnlessAGraphHasThem) {
  CudaDevice &device = CudaDevice::get(0);
  Scratch out(device, 32);
  auto launchAndDrop = [&](int64_t stream) {
    Kernel kernel(reportKernel(), device);
    kernel.load(device.assemble(kernel.compiled().ptx));
    EXPECT_FALSE(kernel.launch(std::vector<int64_t>{int64_t(out.address()), 0, 0}, {2, 1, 1},
                               {.stream = std::bit_cast<void *>(stream)}));
    return *mockValue("modules");
  };
  int64_t loaded = launchAndDrop(0);
  EXPECT_EQ(launchAndDrop(0), loaded);
  *mockValue("capturing") = 8;
  launchAndDrop(8);
  *mockValue("capturing") = 0;
  EXPECT_EQ(launchAndDrop(0), loaded + 1);
}

} // namespace
