// RUN: tilewright-opt --select-dots --specialize-warps --assign-layouts --store-with-tma %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// It leaves in the accumulator's layout, 16 rows from each warp.
// CHECK: ![[$CHUNK:.*]] = !tile.shared<tensor<16x64xf16>
// CHECK-LABEL: @a_result
// CHECK: %[[RESULT:.*]] = arith.truncf
// CHECK-NOT: tile.convert
// CHECK: tile.store_box %[[RESULT]],
// CHECK-SAME: chunk = ![[$CHUNK]]
// CHECK-NOT: tile.store
func.func @a_result(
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

// Each warp has a buffer for both of its chunks, and the store after the loop comes after them all.
// CHECK-LABEL: @sums_in_a_loop
// CHECK: tile.store_box {{.*}}adds, buffers = 2
// CHECK: tile.wait_stores
// CHECK-NEXT: tile.store %
func.func @sums_in_a_loop(
    %c: !tile.ptr<f32> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32) attributes {tile.disjoint} {
  %start = arith.constant 0 : i32
  %step = arith.constant 4096 : i32
  %true = arith.constant true
  %one = arith.constant 1.0 : f32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> !offsets
  %outs = tile.splat %c : !tile.ptr<f32> -> tensor<64x64x!tile.ptr<f32>>
  %out = tile.addptr %outs, %dense : tensor<64x64x!tile.ptr<f32>>, !offsets
  scf.for %k = %start to %end step %step : i32 {
    %corner = tile.addptr %b, %k : !tile.ptr<f16>, i32
    %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
    %at = tile.addptr %corners, %dense : !pointers, !offsets
    %x = tile.load %at, %all, %none : !pointers
    %y = tile.dot %x, %x, %zero : (!half, !half, !single) -> !single
    %old = tile.atomic_update %out, %all, %y
        {update = #tile.update<add>, order = #tile.order<relaxed>, scope = #tile.scope<gpu>}
        : (tensor<64x64x!tile.ptr<f32>>, tensor<64x64xi1>, !single) -> !single
  }
  tile.store %c, %true, %one : !tile.ptr<f32>
  return
}
