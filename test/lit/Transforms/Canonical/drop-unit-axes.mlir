// RUN: tilewright-opt --drop-unit-axes %s | FileCheck %s

!half = tensor<1x16x16xf16>
!single = tensor<1x16x16xf32>

// CHECK-LABEL: @a_batch_of_one_is_a_matrix
// CHECK: tile.dot {{.*}} -> tensor<16x16xf32>
// CHECK-NEXT: arith.mulf {{.*}} : tensor<16x16xf32>
// CHECK: tile.store {{.*}} : tensor<16x16x!tile.ptr<f32>>
func.func @a_batch_of_one_is_a_matrix(
    %out: tensor<1x16x16x!tile.ptr<f32>>, %all: tensor<1x16x16xi1>, %x: !half, %acc: !single) {
  %sum = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
  %square = arith.mulf %sum, %sum : !single
  tile.store %out, %all, %square : tensor<1x16x16x!tile.ptr<f32>>
  return
}
