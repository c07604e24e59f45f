// RUN: tilewright-opt --defer-reductions %s 2>/dev/null | FileCheck %s

!row = tensor<1024xf32>

// CHECK-LABEL: @terms_of_one_sign
// CHECK: %[[PARTS:.*]] = scf.for {{.*}} -> (tensor<128xf32>)
// CHECK-NOT: -> f32
// CHECK: scf.yield
// CHECK: tile.reduce %[[PARTS]] {{.*}} -> f32
func.func @terms_of_one_sign(%x: !row, %n: i32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %result = scf.for %i = %n to %n step %n iter_args(%total = %zero) -> f32 : i32 {
    %terms = math.absf %x : !row
    %sum = tile.reduce %terms {axis = 0 : i32} : (!row) -> f32 {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %next = arith.addf %total, %sum : f32
    scf.yield %next : f32
  }
  return %result : f32
}

// CHECK-LABEL: @terms_that_may_cancel
// CHECK: scf.for {{.*}} -> (f32)
func.func @terms_that_may_cancel(%x: !row, %n: i32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %result = scf.for %i = %n to %n step %n iter_args(%total = %zero) -> f32 : i32 {
    %sum = tile.reduce %x {axis = 0 : i32} : (!row) -> f32 {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %next = arith.addf %total, %sum : f32
    scf.yield %next : f32
  }
  return %result : f32
}

// CHECK-LABEL: @each_running_total_is_used
// CHECK: scf.for {{.*}} -> (i32)
func.func @each_running_total_is_used(%x: tensor<1024xi32>, %n: i32) -> i32 {
  %result = scf.for %i = %n to %n step %n iter_args(%total = %n) -> i32 : i32 {
    %sum = tile.reduce %x {axis = 0 : i32} : (tensor<1024xi32>) -> i32 {
    ^bb0(%a: i32, %b: i32):
      %c = arith.addi %a, %b : i32
      tile.yield %c : i32
    }
    %next = arith.addi %total, %sum : i32
    tile.print "total" {isSigned = array<i1: true>} %next : i32
    scf.yield %next : i32
  }
  return %result : i32
}
