// RUN: tilewright-opt --select-dots %s | FileCheck %s --check-prefixes=CHECK,SM90
// RUN: tilewright-opt --select-dots --sm=80 %s | FileCheck %s --check-prefixes=CHECK,SM80
// RUN: tilewright-opt --select-dots --sm=70 %s | FileCheck %s --check-prefixes=CHECK,SM70

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!mask = tensor<64x64xi1>
!pointers = tensor<64x64x!tile.ptr<f16>>

// A transposed operand is another view of the same shared memory.
// CHECK-LABEL: @loaded_operands_are_staged
// CHECK: %[[A:.*]] = tile.to_shared
// CHECK: %[[B:.*]] = tile.view
// CHECK: tile.mma %[[A]], %[[B]]
// SM90-SAME: #tile.unit<warpgroup>
// SM80-SAME: #tile.unit<warp>
// SM70-SAME: #tile.unit<fma>
func.func @loaded_operands_are_staged(%p: !pointers, %q: !pointers, %mask: !mask, %other: !half,
                                      %acc: !single) -> !single {
  %x = tile.load %p, %mask, %other : !pointers
  %y = tile.load %q, %mask, %other : !pointers
  %turned = tile.transpose %y [1, 0] : !half -> !half
  %sum = tile.dot %x, %turned, %acc : (!half, !half, !single) -> !single
  return %sum : !single
}

// CHECK-LABEL: @a_computed_second_operand_stays_in_registers
// CHECK: %[[W:.*]] = arith.sitofp
// SM90: %[[A:.*]] = tile.transpose %[[W]]
// SM90: %[[SUM:.*]] = tile.mma %[[A]],
// SM90: tile.transpose %[[SUM]]
// SM80: tile.mma %{{[0-9]+}}, %[[W]],
func.func @a_computed_second_operand_stays_in_registers(
    %p: !pointers, %bytes: tensor<64x64xi8>, %mask: !mask, %other: !half, %acc: !single) -> !single {
  %x = tile.load %p, %mask, %other : !pointers
  %y = arith.sitofp %bytes : tensor<64x64xi8> to !half
  %sum = tile.dot %x, %y, %acc : (!half, !half, !single) -> !single
  return %sum : !single
}
