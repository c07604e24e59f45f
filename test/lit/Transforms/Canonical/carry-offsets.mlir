// RUN: tilewright-opt --carry-offsets --simplify %s | FileCheck %s

!pointers = tensor<8x!tile.ptr<f32>>

// CHECK-LABEL: @a_steady_step_becomes_a_formula_of_the_index
// CHECK: scf.for %[[I:[^ ]*]] = {{[^(]*}} : i32 {
// CHECK: %[[WIDE:.*]] = arith.extsi %[[I]] : i32 to i64
// CHECK: %[[OFFSET:.*]] = arith.muli %[[WIDE]]
// CHECK: %[[OFFSETS:.*]] = tile.splat %[[OFFSET]]
// CHECK: %[[AT:.*]] = tile.addptr %arg0, %[[OFFSETS]]
// CHECK: tile.store %[[AT]]
func.func @a_steady_step_becomes_a_formula_of_the_index(
    %p: !pointers, %mask: tensor<8xi1>, %x: tensor<8xf32>, %n: i32) {
  %zero = arith.constant 0 : i32
  %step = tile.splat %n : i32 -> tensor<8xi32>
  scf.for %i = %zero to %n step %n iter_args(%at = %p) -> !pointers : i32 {
    tile.store %at, %mask, %x : !pointers
    %next = tile.addptr %at, %step : !pointers, tensor<8xi32>
    scf.yield %next : !pointers
  }
  return
}

// CHECK-LABEL: @varying_steps_are_summed_in_a_scalar
// CHECK: scf.for {{.*}} -> (i64)
func.func @varying_steps_are_summed_in_a_scalar(
    %p: !pointers, %mask: tensor<8xi1>, %x: tensor<8xf32>, %first: i32, %n: i32, %by: i32) {
  scf.for %i = %first to %n step %by iter_args(%at = %p) -> !pointers : i32 {
    tile.store %at, %mask, %x : !pointers
    %step = tile.splat %i : i32 -> tensor<8xi32>
    %next = tile.addptr %at, %step : !pointers, tensor<8xi32>
    scf.yield %next : !pointers
  }
  return
}

// CHECK-LABEL: @a_promise_on_the_way_changes_nothing
// CHECK: scf.for {{[^(]*}} : i32 {
// CHECK: tile.promise
func.func @a_promise_on_the_way_changes_nothing(
    %p: !pointers, %mask: tensor<8xi1>, %x: tensor<8xf32>, %n: i32) {
  %zero = arith.constant 0 : i32
  %step = tile.splat %n : i32 -> tensor<8xi32>
  scf.for %i = %zero to %n step %n iter_args(%at = %p) -> !pointers : i32 {
    %aligned = tile.promise %at {kind = #tile.promise<multiple>, amounts = array<i64: 16>}
        : (!pointers) -> !pointers
    tile.store %aligned, %mask, %x : !pointers
    %next = tile.addptr %aligned, %step : !pointers, tensor<8xi32>
    scf.yield %next : !pointers
  }
  return
}
