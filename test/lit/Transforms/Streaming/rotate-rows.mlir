// RUN: tilewright-opt --rotate-rows %s 2>/dev/null | FileCheck %s

!row = tensor<1024xf16>
!pointers = tensor<1024x!tile.ptr<f16>>

// CHECK-LABEL: @a_row_that_starts_anywhere
// CHECK: %[[PHASE:.*]] = arith.andi %{{.*}}, %c7_i32
// CHECK: %[[PHASES:.*]] = tile.splat %[[PHASE]]
// CHECK: %[[SHIFTED:.*]] = arith.subi %{{.*}}, %[[PHASES]]
// CHECK: %[[COLUMN:.*]] = tile.cycle %[[SHIFTED]] {period = 1024 : i32, seam = 8 : i32}
// CHECK: tile.addptr %{{.*}}, %[[COLUMN]]
func.func @a_row_that_starts_anywhere(%p: !tile.ptr<f16>) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : !row
  %column = tile.range : tensor<1024xi32>
  %start = tile.splat %p : !tile.ptr<f16> -> !pointers
  %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
  tile.store %at, %all, %zero : !pointers
  return
}

// CHECK-LABEL: @an_aligned_row
// CHECK-NOT: tile.cycle
func.func @an_aligned_row(%p: !tile.ptr<f16> {tile.divisor = 16}) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : !row
  %column = tile.range : tensor<1024xi32>
  %start = tile.splat %p : !tile.ptr<f16> -> !pointers
  %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
  tile.store %at, %all, %zero : !pointers
  return
}
