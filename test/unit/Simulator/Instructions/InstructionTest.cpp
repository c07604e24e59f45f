// The values of single instructions, worked out from the PTX manual.

#include "Harness.h"

namespace tilewright::sim::test {
namespace {

/// Code that leaves its result in `%r0`, `%h0`, `%d0` or `%p0`, whichever it names last.
struct Case {
  std::string code;
  uint64_t expected;
};

void check(std::initializer_list<Case> cases) {
  for (const auto &[code, expected] : cases) {
    std::string store;
    size_t latest = 0;
    for (auto [name, text] : {std::pair("%r0", "st.global.u32 [%out], %r0;"),
                              {"%h0", "st.global.u16 [%out], %h0;"},
                              {"%d0", "st.global.u64 [%out], %d0;"},
                              {"%p0", "@%p0 st.global.u32 [%out], 1;"}}) {
      if (size_t at = code.rfind(name); at != std::string::npos && at >= latest) {
        latest = at;
        store = text;
      }
    }
    Kernel kernel(code + ";" + store, 1);
    kernel.run();
    EXPECT_EQ(uint64_t{kernel.out[1]} << 32 | kernel.out[0], expected) << code;
  }
}

TEST(Instruction, IntegerArithmetic) {
  check({{"add.s32 %r0, 0x7FFFFFFF, 1", 0x80000000},
         {"add.sat.s32 %r0, 0x7FFFFFFF, 1", 0x7FFFFFFF},
         {"sub.s64 %d0, 0x100000000, 1", 0xFFFFFFFF},
         {"mul.hi.s32 %r0, -2, 0x40000000", 0xFFFFFFFF},
         {"mul.hi.u64 %d0, -1, 3", 2},
         {"mul.hi.s16 %h0, -300, 300", 0xFFFE},
         {"mul.wide.s32 %d0, -2, 3", static_cast<uint64_t>(-6)},
         {"mul.wide.u16 %r0, 0xFFFF, 2", 0x1FFFE},
         {"mad.wide.u32 %d0, -1, 2, 5", 0x200000003},
         {"div.s32 %r0, -7, 2", 0xFFFFFFFD},
         {"rem.s32 %r0, -7, 2", 0xFFFFFFFF},
         {"div.s32 %r0, 0x80000000, -1", 0x80000000},
         {"div.u32 %r0, 5, 0", 0xFFFFFFFF},
         {"min.s16 %h0, 0x8000, 1", 0x8000},
         {"max.u16 %h0, 0x8000, 1", 0x8000},
         {"abs.s16 %h0, -5", 5},
         {"min.s16x2 %r0, 0x0001FFFF, 0x00020003", 0x0001FFFF},
         {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 2, 3", 6},
         {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 3", 1},
         {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 2, 0", 2},
         {"dp4a.s32.u32 %r0, 0x01FF0203, 0x02FF0101, 10", static_cast<uint32_t>(-238)},
         {"mul24.lo.s32 %r0, 0xFFFFFF, 2", 0xFFFFFFFE},
         {"sad.s32 %r0, -3, 4, 1", 8}});
}

TEST(Instruction, Bits) {
  check({{"shl.b32 %r0, 1, 32", 0},
         {"shr.s32 %r0, -8, 40", 0xFFFFFFFF},
         {"shr.u16 %h0, 0x8000, 15", 1},
         {"shr.s16 %h0, 0x8000, 15", 0xFFFF},
         {"shl.b64 %d0, 3, 31", 0x180000000},
         {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
         {"shf.r.clamp.b32 %r0, 1, 7, 40", 7},
         {"bfe.s32 %r0, 0xF0, 4, 4", 0xFFFFFFFF},
         {"bfe.u32 %r0, 0xF0000000, 28, 8", 15},
         {"bfe.s32 %r0, 0x80000000, 40, 4", 0xFFFFFFFF},
         {"bfi.b32 %r0, 0xFF, 0x1000, 4, 4", 0x10F0},
         {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8740", 0xFF774480},
         {"prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1", 0x44332211},
         {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x68", 0x68},
         {"popc.b64 %r0, -1", 64},
         {"clz.b32 %r0, 0", 32},
         {"brev.b32 %r0, 6", 0x60000000},
         {"bfind.s32 %r0, -4", 1},
         {"bfind.u32 %r0, 0", 0xFFFFFFFF},
         {"szext.clamp.s32 %r0, 0x14, 3", 0xFFFFFFFC},
         {"bmsk.clamp.b32 %r0, 1, 2", 6},
         {"not.b64 %d0, 1", ~uint64_t{1}},
         {"mov.b16 %h1, -1; mov.b32 %r0, {%h1, 2}", 0x2FFFF},
         {"mov.b64 %d1, 0x4000300020001; mov.b64 {_, _, _, %h0}, %d1", 4}});
}

TEST(Instruction, Floats) {
  check({{"add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3F800000},
         {"add.rp.f32 %r0, 0f3F800000, 0f00000001", 0x3F800001},
         {"add.rz.f32 %r0, 0f3F800000, 0f80000001", 0x3F7FFFFF},
         {"add.f32 %r0, 0f7F800000, 0fFF800000", 0x7FFFFFFF},
         {"mul.ftz.f32 %r0, 0f80800000, 0.5", 0x80000000},
         {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
         {"add.sat.f32 %r0, 0.75, 0.75", 0x3F800000},
         {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
         {"fma.rm.f64 %d0, 1.0, 1.0, 0d8000000000000001", 0x3FEFFFFFFFFFFFFF},
         {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
         {"max.f32 %r0, 0f7FC00000, -2.0", 0xC0000000},
         {"max.NaN.f32 %r0, 0f7FC00000, -2.0", 0x7FFFFFFF},
         {"max.xorsign.abs.f32 %r0, 4.0, -2.0", 0xC0800000},
         {"min.xorsign.abs.f32 %r0, -4.0, -2.0", 0x40000000},
         {"max.NaN.xorsign.abs.f32 %r0, 0f7FC00000, -2.0", 0x7FFFFFFF},
         {"max.f32 %r0, 1.0, 2.0, 4.0", 0x40800000},
         {"div.approx.f32 %r0, 1.0, 0f7F000000", 0},
         {"ex2.approx.f32 %r0, 0.5", 0x3FB504F3},
         {"ex2.approx.f32 %r0, -149.0", 1},
         {"ex2.approx.ftz.f32 %r0, -149.0", 0},
         {"ex2.approx.f32 %r0, 0f7F800000", 0x7F800000},
         {"copysign.f32 %r0, -1.0, 2.0", 0xC0000000},
         {"add.rn.f32x2 %d0, 0x3F80000040000000, 0x3F80000040000000", 0x4000000040800000},
         {"add.f16x2 %r0, 0x7BFF3C00, 0x7BFF1000", 0x7C003C00},
         {"fma.rn.f32.f16 %r0, 0x4000, 0x4200, 2.0", 0x41000000},
         {"mul.f16 %h0, 0x0003, 0x3800", 2},
         {"fma.rn.relu.f16 %h0, 0xBC00, 0x3C00, 0", 0},
         // The product lies halfway between two values, and the tiny addend decides.
         {"fma.rn.bf16 %h0, 0x3F88, 0x3F88, 0x0080", 0x3F91},
         {"fma.rn.bf16 %h0, 0x3F88, 0x3F88, 0", 0x3F90},
         {"min.bf16x2 %r0, 0x7FC03F80, 0x40000000", 0x40000000}});
}

TEST(Instruction, Comparisons) {
  check({{"setp.lt.s16 %p0, 0x8000, 0", 1},
         {"setp.lo.u32 %p0, -1, 0", 0},
         {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
         {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
         {"setp.gt.f16x2 %p1|%p0, 0x3C000000, 0x00003C00", 1},
         {"setp.eq.s32 %p1, 1, 1; setp.lt.and.s64 %p2|%p0, 2, 1, %p1", 1},
         {"setp.eq.s32 %p1, 1, 1; setp.lt.and.s32 %p0, 1, 2, !%p1", 0},
         {"set.lt.f32.s32 %r0, 1, 2", 0x3F800000},
         {"set.lt.u32.f16x2 %r0, 0x3C000000, 0x00003C00", 0xFFFF},
         {"mov.pred %p1, 0; selp.b64 %d0, 1, -1, %p1", ~uint64_t{0}},
         {"slct.b32.s32 %r0, 1, 2, -1", 2},
         {"testp.subnormal.f32 %p0, 0f00000001", 1}});
}

TEST(Instruction, Conversions) {
  check({{"cvt.s64.s8 %d0, 0x80", static_cast<uint64_t>(-128)},
         {"cvt.u32.u16 %r0, 0x12345", 0x2345},
         {"cvt.sat.u8.s32 %r0, 300", 255},
         {"cvt.sat.s16.s64 %r0, -100000", 0xFFFF8000},
         {"cvt.rzi.s32.f32 %r0, -1.9", 0xFFFFFFFF},
         {"cvt.rni.s32.f32 %r0, 2.5", 2},
         {"cvt.rzi.u32.f32 %r0, -5.0", 0},
         {"cvt.rzi.s64.f32 %d0, 1e30", INT64_MAX},
         {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
         {"cvt.rmi.f64.f64 %d0, -0.5", 0xBFF0000000000000},
         {"cvt.rn.f32.s64 %r0, 0x4000004000000001", 0x5E800001},
         {"cvt.rz.f32.u32 %r0, -1", 0x4F7FFFFF},
         {"cvt.rp.f64.u64 %d0, 0x8000000000000001", 0x43E0000000000001},
         {"cvt.rn.f16.f32 %h0, 65520.0", 0x7C00},
         {"cvt.rz.f16.f32 %h0, 1e6", 0x7BFF},
         {"cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3C01},
         {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3F804000},
         {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000},
         {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1e9, 0f3B000000", 0x7E01},
         {"cvt.rn.satfinite.e5m2x2.f32 %h0, 0fFF800000, 0f7FC00000", 0xFB7F},
         {"cvt.rn.f16x2.e4m3x2 %r0, 0x7E01", 0x5F001800}});
}

TEST(Instruction, QuickHalfConversionsAgreeWithTheGeneralOnes) {
  // `.relu` takes the general path and changes no positive value. Each thread tries 2^12 floats
  // at and beside the ties of both formats.
  Kernel kernel(R"(
    shl.b32 %r1, %t, 26; add.u32 %r2, %r1, 0x4000000;
    loop: mov.b32 %r3, -1;
    near: add.u32 %r4, %r1, %r3; and.b32 %r4, %r4, 0x7FFFFFFF;
    cvt.rn.f16.f32 %h0, %r4; cvt.rn.relu.f16.f32 %h1, %r4; setp.ne.b16 %p0, %h0, %h1;
    cvt.rn.bf16.f32 %h0, %r4; cvt.rn.relu.bf16.f32 %h1, %r4; setp.ne.or.b16 %p0, %h0, %h1, %p0;
    @%p0 st.global.u32 [%outAt], %r4;
    add.s32 %r3, %r3, 1; setp.le.s32 %p1, %r3, 1; @%p1 bra near;
    add.u32 %r1, %r1, 0x3000; setp.lt.u32 %p1, %r1, %r2; @%p1 bra loop;)");
  kernel.run();
  for (unsigned t = 0; t < 32; ++t)
    EXPECT_EQ(kernel.out[t], 0U);
}

TEST(Instruction, LoadsExtend) {
  check({{"st.shared.u16 [%smem], 0x8001; ld.shared.s16 %d0, [%smem]", 0xFFFFFFFFFFFF8001},
         {"st.shared.u16 [%smem], 0x8001; ld.shared.u8 %r0, [%smem+1]", 0x80},
         {"ld.global.nc.L1::evict_last.v2.u64 {_, %d0}, [%in+16]", 0x700000006},
         {"cvt.u64.u32 %d1, %smem; cvta.shared.u64 %d1, %d1; st.u32 [%d1], 9; "
          "ld.shared.u32 %r0, [dynamic]",
          9}});
}

TEST(Instruction, Atomics) {
  auto after = [](const char *old, const char *atomic) {
    return std::string("st.global.u32 [%out+8], ") + old + "; " + atomic +
           "; ld.global.u32 %r0, [%out+8]";
  };
  check({{after("5", "atom.global.min.s32 %r1, [%out+8], -1"), 0xFFFFFFFF},
         {after("5", "red.relaxed.gpu.global.min.u32 [%out+8], -1"), 5},
         {after("5", "atom.inc.u32 %r1, [%out+8], 5"), 0},
         {after("0x50006", "atom.cas.b16 %h1, [%out+10], 5, 9"), 0x90006},
         {after("0x3C003C00", "red.global.add.noftz.f16x2 [%out+8], 0x40003C00"), 0x42004000},
         {after("0x3F803F80", "red.global.add.noftz.v2.bf16 [%out+8], {0x3F80, 0}"), 0x3F804000},
         {after("1", "red.global.add.f32 [%out+8], 0f00000001"), 0},
         {"st.shared.u64 [%smem], 7; atom.shared.exch.b64 %d0, [%smem], 1", 7}});
}

} // namespace
} // namespace tilewright::sim::test
