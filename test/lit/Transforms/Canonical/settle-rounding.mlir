// RUN: tilewright-opt --settle-rounding %s | FileCheck %s

!row = tensor<64xf32>

// CHECK-LABEL: @a_product_that_is_only_added
// CHECK-SAME: (%[[A:.*]]: f32, %[[B:.*]]: f32, %[[C:.*]]: f32)
// CHECK: %[[MINUS:.*]] = arith.negf %[[B]]
// CHECK: math.fma %[[A]], %[[MINUS]], %[[C]]
func.func @a_product_that_is_only_added(%a: f32, %b: f32, %c: f32) -> f32 {
  %product = arith.mulf %a, %b : f32
  %difference = arith.subf %c, %product : f32
  return %difference : f32
}

// CHECK-LABEL: @a_product_that_is_also_used
// CHECK-NOT: math.fma
func.func @a_product_that_is_also_used(%a: f32, %b: f32, %c: f32) -> (f32, f32) {
  %product = arith.mulf %a, %b : f32
  %sum = arith.addf %product, %c : f32
  return %sum, %product : f32, f32
}

// CHECK-LABEL: @only_a_shared_divisor_becomes_a_reciprocal
// CHECK: arith.divf {{.*}}reciprocal
// CHECK-NOT: reciprocal
func.func @only_a_shared_divisor_becomes_a_reciprocal(%x: !row, %total: f32) -> !row {
  %totals = tile.splat %total : f32 -> !row
  %shared = arith.divf %x, %totals : !row
  %own = arith.divf %shared, %x : !row
  return %own : !row
}
