// RUN: tilewright-opt --plan-team %s 2>/dev/null | FileCheck %s

!pointers = tensor<1024x!tile.ptr<f32>>

// CHECK-LABEL: @stores_run_along_the_second_axis
// CHECK-SAME: swapped_axes
func.func @stores_run_along_the_second_axis(%p: !tile.ptr<f32>) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %size = arith.constant 1024 : i32
  %column = tile.range : tensor<1024xi32>
  %id = tile.program_id 1
  %offset = arith.muli %id, %size : i32
  %row = tile.addptr %p, %offset : !tile.ptr<f32>, i32
  %start = tile.splat %row : !tile.ptr<f32> -> !pointers
  %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
  tile.store %at, %all, %zero : !pointers
  return
}

// CHECK-LABEL: @the_second_axis_jumps
// CHECK-NOT: swapped_axes
func.func @the_second_axis_jumps(%p: !tile.ptr<f32>, %stride: i32) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %column = tile.range : tensor<1024xi32>
  %id = tile.program_id 1
  %offset = arith.muli %id, %stride : i32
  %row = tile.addptr %p, %offset : !tile.ptr<f32>, i32
  %start = tile.splat %row : !tile.ptr<f32> -> !pointers
  %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
  tile.store %at, %all, %zero : !pointers
  return
}
