// RUN: tilewright-opt --select-dots --skip-masks %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!numbers = tensor<64x64xi32>

// CHECK-LABEL: @a_mask_that_is_mostly_true
// CHECK: %[[SCORES:.*]] = tile.mma
// CHECK: scf.if
// CHECK-NEXT: scf.yield %[[SCORES]]
// CHECK-NEXT: else
// CHECK-NEXT: arith.select
func.func @a_mask_that_is_mostly_true(%value: f16, %n: i32) -> !single {
  %x = tile.splat %value : f16 -> !half
  %start = arith.constant dense<0.0> : !single
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %filler = arith.constant dense<-1.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %places = tile.reshape %flat : tensor<4096xi32> -> !numbers
  %last = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !single : i32 {
    %scores = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    %bound = tile.splat %i : i32 -> !numbers
    %inside = arith.cmpi slt, %places, %bound : !numbers
    %masked = arith.select %inside, %scores, %filler : tensor<64x64xi1>, !single
    scf.yield %masked : !single
  }
  return %last : !single
}
