// RUN: tilewright-opt --count-loops %s 2>/dev/null | FileCheck %s

!half = tensor<16x16xf16>
!single = tensor<16x16xf32>

// CHECK-LABEL: @a_steady_counter_becomes_the_index
// CHECK-NOT: scf.while
// CHECK: scf.for %[[I:[^ ]*]] = %arg1 to %arg2
// CHECK: tile.addptr %arg0, %[[I]]
func.func @a_steady_counter_becomes_the_index(%p: !tile.ptr<i32>, %start: i32, %stop: i32) {
  %step = arith.constant 64 : i32
  %true = arith.constant true
  scf.while (%i = %start) : (i32) -> i32 {
    %goes_on = arith.cmpi slt, %i, %stop : i32
    scf.condition(%goes_on) %i : i32
  } do {
  ^body(%i: i32):
    %at = tile.addptr %p, %i : !tile.ptr<i32>, i32
    tile.store %at, %true, %i : !tile.ptr<i32>
    %next = arith.addi %i, %step : i32
    scf.yield %next : i32
  }
  return
}

// CHECK-LABEL: @a_dry_run_counts_any_other_loop_of_dots
// CHECK: %[[DRY:[^:]*]]:2 = scf.while
// CHECK-NOT: tile.dot
// CHECK: scf.for {{.*}} to %[[DRY]]#1
// CHECK: tile.dot
func.func @a_dry_run_counts_any_other_loop_of_dots(
    %out: tensor<16x16x!tile.ptr<f32>>, %all: tensor<16x16xi1>, %x: !half, %start: !single, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %last:2 = scf.while (%left = %n, %acc = %start) : (i32, !single) -> (i32, !single) {
    %goes_on = arith.cmpi sgt, %left, %zero : i32
    scf.condition(%goes_on) %left, %acc : i32, !single
  } do {
  ^body(%left: i32, %acc: !single):
    %sum = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    %half = arith.shrsi %left, %one : i32
    scf.yield %half, %sum : i32, !single
  }
  tile.store %out, %all, %last#1 : tensor<16x16x!tile.ptr<f32>>
  return
}
