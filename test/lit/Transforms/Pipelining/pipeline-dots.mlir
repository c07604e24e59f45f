// RUN: tilewright-opt --select-dots --specialize-warps --pipeline-dots --one-wave %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// The first step's head runs before the loop, and the last step's tail after it. In between, both
// dots start before the work on the head's result.
// CHECK: consumer
// CHECK: tile.mma
// CHECK-NOT: tile.mma
// CHECK: math.exp2
// CHECK: scf.for
// CHECK: %[[HEAD:.*]] = tile.mma
// CHECK-NOT: math.exp2
// CHECK: tile.mma %arg
// CHECK: math.exp2 %[[HEAD]]
// CHECK: scf.yield
// CHECK: tile.mma
func.func @chain(%out: !tile.ptr<f32> {tile.divisor = 16}, %k: !tile.ptr<f16> {tile.divisor = 16},
                 %v: !tile.ptr<f16> {tile.divisor = 16}, %end: i32) attributes {tile.disjoint} {
  %c0 = arith.constant 0 : i32
  %c4096 = arith.constant 4096 : i32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %query = arith.constant dense<1.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> tensor<64x64xi32>
  %ks = tile.splat %k : !tile.ptr<f16> -> !pointers
  %vs = tile.splat %v : !tile.ptr<f16> -> !pointers
  %sum = scf.for %at = %c0 to %end step %c4096 iter_args(%acc = %zero) -> !single : i32 {
    %corner = tile.splat %at : i32 -> tensor<64x64xi32>
    %offsets = arith.addi %corner, %dense : tensor<64x64xi32>
    %k_tile = tile.addptr %ks, %offsets : !pointers, tensor<64x64xi32>
    %v_tile = tile.addptr %vs, %offsets : !pointers, tensor<64x64xi32>
    %keys = tile.load %k_tile, %all, %none : !pointers
    %scores = tile.dot %query, %keys, %zero : (!half, !half, !single) -> !single
    %weights = math.exp2 %scores : !single
    %narrow = arith.truncf %weights : !single to !half
    %values = tile.load %v_tile, %all, %none : !pointers
    %next = tile.dot %narrow, %values, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %outs = tile.splat %out : !tile.ptr<f32> -> tensor<64x64x!tile.ptr<f32>>
  %out_tile = tile.addptr %outs, %dense : tensor<64x64x!tile.ptr<f32>>, tensor<64x64xi32>
  tile.store %out_tile, %all, %sum : tensor<64x64x!tile.ptr<f32>>
  return
}
