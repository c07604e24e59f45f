// RUN: tilewright-opt --simplify %s | FileCheck %s

// CHECK-LABEL: @uniform_arithmetic_stays_scalar_and_leaves_the_loop
// CHECK: %[[PRODUCT:.*]] = arith.muli %arg0, %arg1 : i32
// CHECK: %[[BLOCK:.*]] = tile.splat %[[PRODUCT]]
// CHECK: scf.for
// CHECK-NEXT: tile.store %{{.*}}, %{{.*}}, %[[BLOCK]]
func.func @uniform_arithmetic_stays_scalar_and_leaves_the_loop(
    %a: i32, %b: i32, %p: tensor<8x!tile.ptr<i32>>, %mask: tensor<8xi1>) {
  scf.for %i = %a to %b step %a : i32 {
    %x = tile.splat %a : i32 -> tensor<8xi32>
    %y = tile.splat %b : i32 -> tensor<8xi32>
    %product = arith.muli %x, %y : tensor<8xi32>
    tile.store %p, %mask, %product : tensor<8x!tile.ptr<i32>>
  }
  return
}

// CHECK-LABEL: @a_sum_goes_into_the_dot
// CHECK: tile.dot %arg0, %arg0, %arg1
// CHECK-NOT: arith.addf
func.func @a_sum_goes_into_the_dot(%a: tensor<8x8xf16>, %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x8xf32>
  %dot = tile.dot %a, %a, %zero
      : (tensor<8x8xf16>, tensor<8x8xf16>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %sum = arith.addf %c, %dot : tensor<8x8xf32>
  return %sum : tensor<8x8xf32>
}
