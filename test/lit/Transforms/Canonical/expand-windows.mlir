// RUN: tilewright-opt --expand-windows --verify-prepared %s | FileCheck %s

!pointers = tensor<16x32x!tile.ptr<f16>>
!mask = tensor<16x32xi1>

// CHECK-LABEL: @only_checked_axes_are_masked
// CHECK: arith.cmpi sge, {{.*}} : tensor<1x32xi32>
// CHECK: arith.cmpi slt, {{.*}} : tensor<1x32xi32>
// CHECK-NOT: arith.cmpi
// CHECK: tile.addptr {{.*}} tensor<16x32xi64>
func.func @only_checked_axes_are_masked(%base: !tile.ptr<f16>, %n: i32, %stride: i64, %at: i32) {
  %one = arith.constant 1 : i64
  %pointers, %mask = tile.window %base extents [%n, %n] strides [%stride, %one] at [%at, %at]
      {checked = array<i32: 1>} : (!tile.ptr<f16>, i32, i32, i64, i64, i32, i32) -> (!pointers, !mask)
  return
}

// CHECK-LABEL: @alignment_is_promised
// CHECK: tile.promise %arg0 {{.*}}16
// CHECK: tile.promise %arg2 {{.*}}8
func.func @alignment_is_promised(%base: !tile.ptr<f16>, %n: i32, %stride: i64, %at: i32) {
  %one = arith.constant 1 : i64
  %pointers, %mask = tile.window %base extents [%n, %n] strides [%stride, %one] at [%at, %at]
      {alignment = 16 : i32, checked = array<i32>}
      : (!tile.ptr<f16>, i32, i32, i64, i64, i32, i32) -> (!pointers, !mask)
  return
}
