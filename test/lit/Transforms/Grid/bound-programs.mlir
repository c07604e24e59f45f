// RUN: tilewright-opt --bound-programs %s | FileCheck %s

!indices = tensor<1024xi32>
!pointers = tensor<1024x!tile.ptr<f32>>

// CHECK-LABEL: @only_an_offset_whose_sign_matters
// CHECK-SAME: tile.most_programs = 2097152
func.func @only_an_offset_whose_sign_matters(%p: !tile.ptr<f32>) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %group = arith.constant dense<3136> : !indices
  %size = arith.constant 1024 : i32
  %stride = arith.constant 2048 : i32
  %id = tile.program_id 0
  %divided = arith.muli %id, %size : i32
  %plain = arith.muli %id, %stride : i32
  %range = tile.range : !indices
  %first = tile.splat %divided : i32 -> !indices
  %index = arith.addi %first, %range : !indices
  %quotient = arith.divsi %index, %group : !indices
  %row = tile.addptr %p, %plain : !tile.ptr<f32>, i32
  %start = tile.splat %row : !tile.ptr<f32> -> !pointers
  %at = tile.addptr %start, %quotient : !pointers, !indices
  tile.store %at, %all, %zero : !pointers
  return
}
