// Malformed PTX and bad launches get an error that says what is wrong.

#include "Harness.h"

#include <random>

namespace tilewright::sim::test {
namespace {

std::string errorOf(std::string_view ptx) {
  try {
    Module::parse(ptx);
  } catch (const InvalidPtx &error) {
    return error.what();
  }
  return "";
}

std::string errorOfBody(const std::string &body) {
  return errorOf(".entry k() { .reg .b32 r<2>; .reg .b64 d;\n" + body + "\n}");
}

TEST(Parser, NamesWhatItDoesNotKnow) {
  EXPECT_EQ(errorOfBody("tex.1d r0, r1;"),
            "PTX line 2: 'tex.1d' is not an instruction that the simulator knows");
  EXPECT_EQ(errorOfBody("add.oddly.s32 r0, r0, 1;"),
            "PTX line 2: 'add.oddly.s32' is not an instruction that the simulator knows");
}

TEST(Parser, ChecksOperands) {
  EXPECT_EQ(errorOfBody("add.s32 r0, r1;"), "PTX line 2: 'add.s32' has too few operands");
  EXPECT_EQ(errorOfBody("neg.s32 r0, r1, r1;"), "PTX line 2: 'neg.s32' has too many operands");
  EXPECT_EQ(errorOfBody("mov.b32 r2, 0;"), "PTX line 2: 'r2' is not declared");
  EXPECT_EQ(errorOfBody("mov.b64 d, r0;"),
            "PTX line 2: 'mov.b64' reads a register that is too narrow");
  EXPECT_EQ(errorOfBody("mov.b32 1, r0;"),
            "PTX line 2: 'mov.b32' expects a register for its result");
  EXPECT_EQ(errorOfBody("mov.b32 %tid.x, r0;"),
            "PTX line 2: 'mov.b32' expects a register for its result");
}

TEST(Parser, BracesScopeLabelsAndRegisters) {
  EXPECT_EQ(errorOfBody("{ .reg .pred p; a: @p bra a; @p bra b; } { .reg .pred p; a: bra a; } b:"),
            "");
  EXPECT_EQ(errorOfBody("{ a: ret; } bra a;"), "PTX line 2: the label 'a' is not defined");
  EXPECT_EQ(errorOfBody("a: a:"), "PTX line 2: the label 'a' is defined twice");
}

TEST(Parser, RefusesWhatWouldExhaustTheHost) {
  EXPECT_EQ(errorOfBody(".reg .b64 many<4000000000>; mov.b64 many3999999999, 0;"), "");
  EXPECT_EQ(errorOf(".global .b64 x[4000000000];"), "PTX line 1: a variable is too large");
  EXPECT_EQ(errorOfBody(std::string(100000, '{')), "PTX line 2: braces are nested too deeply");
  EXPECT_EQ(errorOf(".func f() { call f; }"),
            "PTX line 1: the simulator does not run recursive functions");
}

TEST(Parser, ReadsEscapesInFileNames) {
  Kernel kernel(R"(.file 2 "a \"b\"\\\303\251.py" .loc 2 5 0 trap;)");
  kernel.without(" .loc", "\n.loc");
  EXPECT_EQ(kernel.fault().site.lines.at(0).file, "a \"b\"\\\303\251.py");
}

TEST(Parser, DamagedTextParsesOrIsRejected) {
  std::string good = Kernel("a: @!%p0 ld.global.v2.u32 {%r0, _}, [%in+-4]; bra a;").ptx();
  std::mt19937 random(0);
  int rejected = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = good;
    size_t at = random() % text.size();
    text.replace(at, random() % 4, good.substr(random() % good.size(), random() % 4));
    rejected += errorOf(round % 8 == 0 ? text.substr(0, at) : text).empty() ? 0 : 1;
  }
  EXPECT_GT(rejected, 1000);
}

TEST(Launch, IsRefusedWhereTheDriverWouldRefuseIt) {
  auto refuses = [](auto change) {
    Kernel kernel("");
    change(kernel.launch);
    EXPECT_THROW(kernel.run(), std::invalid_argument);
  };
  refuses([](Launch &launch) { launch.entry = "other"; });
  refuses([](Launch &launch) { launch.threads = 1025; });
  refuses([](Launch &launch) { launch.blocks[1] = 65536; });
  refuses([](Launch &launch) { launch.sharedBytes = 228 << 10; });
  refuses([](Launch &launch) { launch.clusterSize = 2; });
}

} // namespace
} // namespace tilewright::sim::test
