// RUN: tilewright-opt --select-dots --specialize-warps %s 2>/dev/null | FileCheck %s
// RUN: tilewright-opt --select-dots --specialize-warps %s 2>&1 >/dev/null | FileCheck %s --check-prefix=REMARK

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// CHECK-LABEL: @a_plain_loop
// CHECK-SAME: producer, occupancy = 2, persistent>
// CHECK: tile.ring : !tile.ring<8,
// CHECK: tile.specialize producer
// CHECK: scf.for
// CHECK: tile.put_box
// CHECK-NOT: tile.mma
// CHECK: consumer
// CHECK-NOT: tile.load
// CHECK: tile.get
// CHECK: tile.mma
// CHECK: tile.release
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

// Loads must not run ahead of a store that may change what they read.
// REMARK: remark: no-tma: no TMA: its loop may change what it reads
// CHECK-LABEL: @tensors_that_may_overlap
// CHECK-NOT: tile.specialize
func.func @tensors_that_may_overlap(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32) {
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
    %outs = tile.splat %c : !tile.ptr<f16> -> !pointers
    %out = tile.addptr %outs, %dense : !pointers, !offsets
    %result = arith.truncf %next : !single to !half
    tile.store %out, %all, %result : !pointers
    scf.yield %next : !single
  }
  return
}

// Rows that end at the same place in every iteration keep their zeros.
// CHECK-LABEL: @rows_that_end_early
// CHECK: tile.put_box {{.*}}axis = 0 {{.*}} partMap = 1
func.func @rows_that_end_early(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32, %stride: i32 {tile.divisor = 8}) attributes {tile.disjoint} {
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
  %inside = arith.cmpi slt, %rows, %strides : !offsets
  %sum = scf.for %k = %start to %end step %step iter_args(%acc = %zero) -> !single : i32 {
    %shift = arith.muli %k, %step : i32
    %corner = tile.addptr %b, %shift : !tile.ptr<f16>, i32
    %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
    %at = tile.addptr %corners, %strided : !pointers, !offsets
    %x = tile.load %at, %inside, %none : !pointers
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %outs = tile.splat %c : !tile.ptr<f16> -> !pointers
  %out = tile.addptr %outs, %dense : !pointers, !offsets
  %result = arith.truncf %sum : !single to !half
  tile.store %out, %all, %result : !pointers
  return
}
