// RUN: tilewright-opt --drop-wrap-around %s | FileCheck %s

!offsets = tensor<16x16xi32>
!pointers = tensor<16x16x!tile.ptr<f32>>

// The store masks off the rows that wrap, so the load may too.
// CHECK-LABEL: @masked_rows
// CHECK: %[[MASK:.*]] = arith.andi
// CHECK-NEXT: tile.load %{{.*}}, %[[MASK]],
func.func @masked_rows(%out: !tile.ptr<f32>, %x: !tile.ptr<f32>, %count: i32) {
  %all = arith.constant dense<true> : tensor<16x16xi1>
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %line = tile.range : tensor<16xi32>
  %counts = tile.splat %count : i32 -> tensor<16xi32>
  %wrapped = arith.remsi %line, %counts : tensor<16xi32>
  %row = tile.reshape %wrapped : tensor<16xi32> -> tensor<16x1xi32>
  %rows = tile.broadcast %row : tensor<16x1xi32> -> !offsets
  %xs = tile.splat %x : !tile.ptr<f32> -> !pointers
  %from = tile.addptr %xs, %rows : !pointers, !offsets
  %values = tile.load %from, %all, %zero : !pointers

  %inside = arith.cmpi slt, %line, %counts : tensor<16xi32>
  %mask = tile.reshape %inside : tensor<16xi1> -> tensor<16x1xi1>
  %masks = tile.broadcast %mask : tensor<16x1xi1> -> tensor<16x16xi1>
  %flat = tile.range : tensor<256xi32>
  %dense = tile.reshape %flat : tensor<256xi32> -> !offsets
  %outs = tile.splat %out : !tile.ptr<f32> -> !pointers
  %to = tile.addptr %outs, %dense : !pointers, !offsets
  tile.store %to, %masks, %values : !pointers
  return
}

// CHECK-LABEL: @stored_rows
// CHECK-NOT: arith.andi
// CHECK: tile.load
func.func @stored_rows(%out: !tile.ptr<f32>, %x: !tile.ptr<f32>, %count: i32) {
  %all = arith.constant dense<true> : tensor<16x16xi1>
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %line = tile.range : tensor<16xi32>
  %counts = tile.splat %count : i32 -> tensor<16xi32>
  %wrapped = arith.remsi %line, %counts : tensor<16xi32>
  %row = tile.reshape %wrapped : tensor<16xi32> -> tensor<16x1xi32>
  %rows = tile.broadcast %row : tensor<16x1xi32> -> !offsets
  %xs = tile.splat %x : !tile.ptr<f32> -> !pointers
  %from = tile.addptr %xs, %rows : !pointers, !offsets
  %values = tile.load %from, %all, %zero : !pointers

  %flat = tile.range : tensor<256xi32>
  %dense = tile.reshape %flat : tensor<256xi32> -> !offsets
  %outs = tile.splat %out : !tile.ptr<f32> -> !pointers
  %to = tile.addptr %outs, %dense : !pointers, !offsets
  tile.store %to, %all, %values : !pointers
  return
}
