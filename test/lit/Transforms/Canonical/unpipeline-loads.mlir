// RUN: tilewright-opt --unpipeline-loads %s 2>/dev/null | FileCheck %s

!half = tensor<16x16xf16>
!single = tensor<16x16xf32>
!pointers = tensor<16x16x!tile.ptr<f16>>

// CHECK-LABEL: @a_block_is_loaded_where_it_is_used
// CHECK-NOT: tile.load
// CHECK: scf.for {{.*}} -> (tensor<16x16xf32>)
// CHECK: %[[X:.*]] = tile.load
// CHECK: tile.dot %[[X]], %[[X]]
// CHECK-NOT: tile.load
func.func @a_block_is_loaded_where_it_is_used(%a: !tile.ptr<f16>, %n: i32) -> !single {
  %start = arith.constant dense<0.0> : !single
  %zero = arith.constant 0 : i32
  %step = arith.constant 256 : i32
  %all = arith.constant dense<true> : tensor<16x16xi1>
  %none = arith.constant dense<0.0> : !half
  %flat = tile.range : tensor<256xi32>
  %dense = tile.reshape %flat : tensor<256xi32> -> tensor<16x16xi32>
  %corners = tile.splat %a : !tile.ptr<f16> -> !pointers
  %at_first = tile.addptr %corners, %dense : !pointers, tensor<16x16xi32>
  %first = tile.load %at_first, %all, %none : !pointers
  %last:2 = scf.for %k = %zero to %n step %step iter_args(%x = %first, %acc = %start) -> (!half, !single) : i32 {
    %sum = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    %ahead = arith.addi %k, %step : i32
    %shift = tile.splat %ahead : i32 -> tensor<16x16xi32>
    %at = tile.addptr %at_first, %shift : !pointers, tensor<16x16xi32>
    %next = tile.load %at, %all, %none : !pointers
    scf.yield %next, %sum : !half, !single
  }
  return %last#1 : !single
}
