// RUN: tilewright-opt --guess-alignment %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// CHECK-LABEL: @a_loaded_offset
// CHECK: %[[LOADED:.*]] = tile.load %arg1
// CHECK: %[[GUESS:.*]] = tile.guess %[[LOADED]]
// CHECK: tile.addptr %arg0, %[[GUESS]]
func.func @a_loaded_offset(
    %a: !tile.ptr<f16> {tile.divisor = 16}, %table: !tile.ptr<i32>, %acc: !single) -> !single {
  %true = arith.constant true
  %zero = arith.constant 0 : i32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> tensor<64x64xi32>
  %offset = tile.load %table, %true, %zero : !tile.ptr<i32>
  %corner = tile.addptr %a, %offset : !tile.ptr<f16>, i32
  %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
  %at = tile.addptr %corners, %dense : !pointers, tensor<64x64xi32>
  %x = tile.load %at, %all, %none : !pointers
  %sum = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
  return %sum : !single
}
