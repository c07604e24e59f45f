// RUN: tilewright-opt --expand-padding --verify-prepared %s | FileCheck %s

// RUN: not tilewright-opt --verify-prepared %s 2>&1 | FileCheck %s --check-prefix=UNPADDED
// UNPADDED: expected sizes that are powers of two

!row = tensor<24xf32>
!pointers = tensor<24x!tile.ptr<f32>>

// CHECK-LABEL: @accesses_are_masked
// CHECK: %[[REAL:.*]] = arith.cmpi slt, {{.*}} : tensor<32xi32>
// CHECK: %[[BOTH:.*]] = arith.andi %arg1, %[[REAL]]
// CHECK: tile.store %arg0, %[[BOTH]], %arg2 : tensor<32x!tile.ptr<f32>>
func.func @accesses_are_masked(%at: !pointers, %mask: tensor<24xi1>, %x: !row) {
  tile.store %at, %mask, %x : !pointers
  return
}

// CHECK-LABEL: @a_maximum_has_an_identity
// CHECK: arith.constant -2147483648
// CHECK: %[[FILLED:.*]] = arith.select
// CHECK: tile.reduce %[[FILLED]] {
func.func @a_maximum_has_an_identity(%x: tensor<24xi32>) {
  %most = tile.reduce %x {axis = 0 : i32} : (tensor<24xi32>) -> i32 {
  ^bb0(%a: i32, %b: i32):
    %larger = arith.maxsi %a, %b : i32
    tile.yield %larger : i32
  }
  return
}

// CHECK-LABEL: @other_combiners_skip_the_padding
// CHECK: tile.reduce {{.*}} : (tensor<32xf32>, tensor<32xi1>) -> (f32, i1)
// CHECK-COUNT-2: arith.select
func.func @other_combiners_skip_the_padding(%x: !row) {
  %last = tile.reduce %x {axis = 0 : i32} : (!row) -> f32 {
  ^bb0(%a: f32, %b: f32):
    tile.yield %b : f32
  }
  return
}

// CHECK-LABEL: @a_reshape_that_moves_elements_gathers
// CHECK: tile.gather {{.*}}tensor<32xf32>
// CHECK: tile.store {{.*}} : tensor<4x8x!tile.ptr<f32>>
func.func @a_reshape_that_moves_elements_gathers(
    %at: tensor<4x6x!tile.ptr<f32>>, %mask: tensor<4x6xi1>, %x: !row) {
  %y = tile.reshape %x : !row -> tensor<4x6xf32>
  tile.store %at, %mask, %y : tensor<4x6x!tile.ptr<f32>>
  return
}

// CHECK-LABEL: @one_that_moves_none_does_not
// CHECK-NOT: tile.gather
// CHECK: tile.reshape %arg2 : tensor<32xf32> -> tensor<4x8xf32>
func.func @one_that_moves_none_does_not(
    %at: tensor<3x8x!tile.ptr<f32>>, %mask: tensor<3x8xi1>, %x: !row) {
  %y = tile.reshape %x : !row -> tensor<3x8xf32>
  tile.store %at, %mask, %y : tensor<3x8x!tile.ptr<f32>>
  return
}
