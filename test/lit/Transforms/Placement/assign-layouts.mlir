// RUN: tilewright-opt --assign-layouts %s | FileCheck %s

!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f32>>

// Each access gets vectors along its own rows. One conversion lies between them, and the addresses
// stay formulas.
// CHECK-DAG: #[[$ROWS:.*]] = #tile.layout<registers = 3587, lanes = [4, 8, 16, 32, 64]
// CHECK-DAG: #[[$COLUMNS:.*]] = #tile.layout<registers = 248, lanes = [256, 512, 1024, 2048, 1]
// CHECK-LABEL: @a_transpose
// CHECK: tile.addptr {{.*}} : tensor<64x64x!tile.ptr<f32>>, tensor<64x64xi32>
// CHECK: %[[X:.*]] = tile.load {{.*}}, #[[$ROWS]]>
// CHECK: %[[Y:.*]] = tile.convert %[[X]] : {{.*}} -> tensor<64x64xf32, #[[$COLUMNS]]>
// CHECK-NEXT: tile.store %{{.*}}, %{{.*}}, %[[Y]]
func.func @a_transpose(%p: !tile.ptr<f32> {tile.divisor = 16}) {
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %flat = tile.range : tensor<4096xi32>
  %offsets = tile.reshape %flat : tensor<4096xi32> -> !offsets
  %start = tile.splat %p : !tile.ptr<f32> -> !pointers
  %from = tile.addptr %start, %offsets : !pointers, !offsets
  %to = tile.transpose %from [1, 0] : !pointers -> !pointers
  %x = tile.load %from, %all, %zero : !pointers
  tile.store %to, %all, %x : !pointers
  return
}
