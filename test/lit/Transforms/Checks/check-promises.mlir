// RUN: tilewright-opt --check-promises --checked %s | FileCheck %s
// RUN: tilewright-opt --check-promises %s | FileCheck %s --check-prefix=PLAIN

// PLAIN-NOT: tile.{{assume|assert}}

// CHECK-LABEL: @assumption
// CHECK-NEXT: tile.assert %arg0, "tl.assume is false"
// CHECK-NEXT: return
func.func @assumption(%holds: i1) {
  tile.assume %holds : i1
  return
}

// CHECK-LABEL: @scalar
// CHECK: %[[LOW:.*]] = arith.andi %arg0, %c15_i32
// CHECK: %[[HOLDS:.*]] = arith.cmpi eq, %[[LOW]], %c0_i32
// CHECK: tile.assert %[[HOLDS]], "tl.multiple_of is false: the value is no multiple of 16"
// CHECK: tile.promise %arg0
func.func @scalar(%n: i32) {
  %0 = tile.promise %n {kind = #tile.promise<multiple>, amounts = array<i64: 16>} : (i32) -> i32
  return
}

// An address is tested as a GPU's allocator would have placed it, past what vectors rely on.
// CHECK-LABEL: @address
// CHECK: %[[MOVED:.*]] = tile.inline_asm {{.*}}tilewright.rebase
// CHECK: arith.andi %[[MOVED]], %c255_i64
// CHECK-NOT: tile.inline_asm
func.func @address(%p: !tile.ptr<f32>) {
  %0 = tile.promise %p {kind = #tile.promise<multiple>, amounts = array<i64: 256>}
      : (!tile.ptr<f32>) -> !tile.ptr<f32>
  %1 = tile.promise %p {kind = #tile.promise<multiple>, amounts = array<i64: 16>}
      : (!tile.ptr<f32>) -> !tile.ptr<f32>
  return
}

// Only the first element of each row is tested.
// CHECK-LABEL: @rows
// CHECK: tile.range : tensor<16xi32>
// CHECK: %[[PAST:.*]] = tile.broadcast {{.*}} : tensor<1x16xi1> -> tensor<4x16xi1>
// CHECK: %[[HOLDS:.*]] = arith.ori %{{.*}}, %[[PAST]]
// CHECK: tile.assert %[[HOLDS]]
// CHECK-NOT: tile.assert
func.func @rows(%x: tensor<4x16xi32>) {
  %0 = tile.promise %x {kind = #tile.promise<multiple>, amounts = array<i64: 1, 8>}
      : (tensor<4x16xi32>) -> tensor<4x16xi32>
  %1 = tile.promise %0 {kind = #tile.promise<contiguous>, amounts = array<i64: 1, 8>}
      : (tensor<4x16xi32>) -> tensor<4x16xi32>
  return
}
