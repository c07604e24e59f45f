// RUN: tilewright-opt --split-reductions %s | FileCheck %s

#layout = #tile.layout<registers = 6151, lanes = [8, 16, 32, 64, 128], warps = [256, 512, 1024], blocks = []>
!floats = tensor<8192xf32, #layout>
!integers = tensor<8192xi32, #layout>

// CHECK-LABEL: @a_sum_of_floats
// CHECK: tile.reduce {{.*}} (tensor<1x4x2048xf32
// CHECK: %[[TURNED:.*]] = tile.convert
// CHECK: tile.reduce %[[TURNED]] {{.*}} -> f32
func.func @a_sum_of_floats(%x: !floats) -> f32 attributes {tile.schedule = #tile.schedule<warps = 8>} {
  %sum = tile.reduce %x {axis = 0 : i32} : (!floats) -> f32 {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    tile.yield %c : f32
  }
  return %sum : f32
}

// CHECK-LABEL: @a_sum_whose_order_is_free
// CHECK-NOT: tile.convert
func.func @a_sum_whose_order_is_free(%x: !integers) -> i32 attributes {tile.schedule = #tile.schedule<warps = 8>} {
  %sum = tile.reduce %x {axis = 0 : i32} : (!integers) -> i32 {
  ^bb0(%a: i32, %b: i32):
    %c = arith.addi %a, %b : i32
    tile.yield %c : i32
  }
  return %sum : i32
}
