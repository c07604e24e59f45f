// RUN: tilewright-opt --select-dots --specialize-warps --assign-layouts --stream-k %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// CHECK-LABEL: @a_long_loop
// CHECK-SAME: persistent, stream_k>
// CHECK: producer
// CHECK: tile.segment
// CHECK: consumer
// CHECK: %[[FIRST:is_first[_0-9]*]], %[[LAST:is_last[_0-9]*]] = tile.segment
// CHECK: %[[START:.*]] = scf.if %[[FIRST]]
// CHECK: else
// CHECK-NEXT: tile.take_over
// CHECK: %[[SUM:.*]] = scf.for {{.*}} = %[[START]])
// CHECK: scf.if %[[LAST]]
// CHECK: tile.store
// CHECK-NEXT: else
// CHECK-NEXT: tile.hand_off %[[SUM]]
func.func @a_long_loop(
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

// It takes less time than a hand-off.
// CHECK-LABEL: @a_short_loop
// CHECK-SAME: persistent>
// CHECK-NOT: tile.segment
func.func @a_short_loop(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16}) attributes {tile.disjoint} {
  %start = arith.constant 0 : i32
  %step = arith.constant 4096 : i32
  %end = arith.constant 32768 : i32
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
