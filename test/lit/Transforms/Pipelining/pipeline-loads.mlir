// RUN: tilewright-opt --sm=80 --num-stages=3 --select-dots --pipeline-loads %s 2>/dev/null | FileCheck %s
// RUN: tilewright-opt --sm=80 --num-stages=3 --select-dots --pipeline-loads %s 2>&1 >/dev/null | FileCheck %s --check-prefix=REMARK

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// Two steps are started before the loop, and each iteration starts one more, after its dot.
// CHECK-LABEL: @a_plain_loop
// CHECK: tile.ring : !tile.ring<3,
// CHECK: scf.for {{.*}} to %c2_i32
// CHECK: tile.put
// CHECK: tile.commit
// CHECK: scf.for
// CHECK-NEXT: tile.wait_copies 1
// CHECK: tile.get
// CHECK: tile.mma
// CHECK-NOT: scf.if
// CHECK: tile.put
// CHECK: tile.commit
func.func @a_plain_loop(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32) attributes {tile.disjoint} {
  %start = arith.constant 0 : i32
  %step = arith.constant 4096 : i32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> !offsets
  %sum = scf.for %k = %start to %end step %step iter_args(%acc = %zero) -> !single : i32 {
    %corner = tile.addptr %b, %k : !tile.ptr<f16>, i32
    %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
    %at = tile.addptr %corners, %dense : !pointers, !offsets
    %x = tile.load %at, %all, %none : !pointers
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %outs = tile.splat %c : !tile.ptr<f16> -> !pointers
  %out = tile.addptr %outs, %dense : !pointers, !offsets
  %result = arith.truncf %sum : !single to !half
  tile.store %out, %all, %result : !pointers
  return
}

// REMARK: remark: no-pipeline: not prefetched: its rows are not known to be contiguous and aligned
// CHECK-LABEL: @rows_that_start_anywhere
// CHECK-NOT: tile.ring
func.func @rows_that_start_anywhere(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32, %stride: i32 {tile.divisor = 1}) attributes {tile.disjoint} {
  %start = arith.constant 0 : i32
  %step = arith.constant 4096 : i32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> !offsets
  %line = tile.range : tensor<64xi32>
  %row = tile.reshape %line : tensor<64xi32> -> tensor<64x1xi32>
  %column = tile.reshape %line : tensor<64xi32> -> tensor<1x64xi32>
  %rows = tile.broadcast %row : tensor<64x1xi32> -> !offsets
  %columns = tile.broadcast %column : tensor<1x64xi32> -> !offsets
  %strides = tile.splat %stride : i32 -> !offsets
  %row_starts = arith.muli %rows, %strides : !offsets
  %strided = arith.addi %row_starts, %columns : !offsets
  %sum = scf.for %k = %start to %end step %step iter_args(%acc = %zero) -> !single : i32 {
    %shift = arith.muli %k, %step : i32
    %corner = tile.addptr %b, %shift : !tile.ptr<f16>, i32
    %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
    %at = tile.addptr %corners, %strided : !pointers, !offsets
    %x = tile.load %at, %all, %none : !pointers
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %outs = tile.splat %c : !tile.ptr<f16> -> !pointers
  %out = tile.addptr %outs, %dense : !pointers, !offsets
  %result = arith.truncf %sum : !single to !half
  tile.store %out, %all, %result : !pointers
  return
}
