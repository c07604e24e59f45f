// RUN: tilewright-opt --expand-dots %s 2>/dev/null | FileCheck %s

!single = tensor<64x64xf32>
!byte = tensor<64x64xf8E4M3FN>

// CHECK-LABEL: @three_products_of_tf32
// CHECK-COUNT-3: tile.dot {{.*}}<tf32>
// CHECK-NOT: tile.dot
func.func @three_products_of_tf32(%a: !single, %b: !single, %acc: !single) -> !single {
  %sum = tile.dot %a, %b, %acc {precision = #tile.precision<tf32x3>}
      : (!single, !single, !single) -> !single
  return %sum : !single
}

// CHECK-LABEL: @scaled_operands_are_decoded
// CHECK: arith.mulf
// CHECK: tile.dot {{.*}} : (tensor<64x64xbf16>, tensor<64x64xbf16>,
func.func @scaled_operands_are_decoded(
    %a: !byte, %scales: tensor<64x2xi8>, %acc: !single) -> !single {
  %sum = tile.scaled_dot %a by %scales, %a, %acc : (!byte, !byte, !single, tensor<64x2xi8>) -> !single
  return %sum : !single
}
