// RUN: tilewright-opt --share-repeats %s 2>/dev/null | FileCheck %s --check-prefix=ALONE
// RUN: tilewright-opt --settle-provisos --share-repeats %s 2>/dev/null | FileCheck %s

!indices = tensor<64xi32>
!pointers = tensor<64x!tile.ptr<f32>>
!half = tensor<64x64xf16>
!single = tensor<64x64xf32>

// The quotient repeats only if the first column is not negative, which the launcher can tell.
// ALONE-NOT: tile.sample
// CHECK-LABEL: @scales_of_groups
// CHECK-SAME: tile.launch
// CHECK: scf.for
// CHECK: tile.sample {{.*}} -> tensor<4x!tile.ptr<f32>>
// CHECK: tile.load {{.*}} : tensor<4x!tile.ptr<f32>>
// CHECK: tile.broadcast {{.*}} -> tensor<4x16xf32>
func.func @scales_of_groups(%p: !tile.ptr<f32>, %tiles: i32, %end: i32) {
  %start = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %width = arith.constant 64 : i32
  %all = arith.constant dense<true> : tensor<64xi1>
  %none = arith.constant dense<0.0> : tensor<64xf32>
  %group = arith.constant dense<16> : !indices
  %ones = arith.constant dense<1.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %id = tile.program_id 0
  %tile = arith.subi %tiles, %id : i32
  %column = arith.muli %tile, %width : i32
  %first = tile.splat %column : i32 -> !indices
  %range = tile.range : !indices
  %columns = arith.addi %first, %range : !indices
  %groups = arith.divsi %columns, %group : !indices
  %base = tile.splat %p : !tile.ptr<f32> -> !pointers
  %at = tile.addptr %base, %groups : !pointers, !indices
  %sum = scf.for %k = %start to %end step %one iter_args(%acc = %zero) -> !single : i32 {
    %scales = tile.load %at, %all, %none : !pointers
    %line = tile.reshape %scales : tensor<64xf32> -> tensor<1x64xf32>
    %factors = tile.broadcast %line : tensor<1x64xf32> -> !single
    %product = tile.dot %ones, %ones, %zero : (!half, !half, !single) -> !single
    %next = math.fma %product, %factors, %acc : !single
    scf.yield %next : !single
  }
  %every = arith.constant dense<true> : tensor<64x64xi1>
  %out = tile.splat %p : !tile.ptr<f32> -> tensor<64x64x!tile.ptr<f32>>
  tile.store %out, %every, %sum : tensor<64x64x!tile.ptr<f32>>
  return
}
