// RUN: tilewright-opt --select-dots --specialize-warps --hoist-dots --group-rings --one-wave %s 2>/dev/null | FileCheck %s

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!pointers = tensor<64x64x!tile.ptr<f16>>

// The second dot needs nothing of the first, so both start before the work on either result. Their
// two rings then share a barrier.
// CHECK-COUNT-2: tile.ring {group = 0
// CHECK: consumer
// CHECK: scf.for
// CHECK: %[[FIRST:.*]] = tile.mma
// CHECK-NOT: math.exp2
// CHECK: %[[SECOND:.*]] = tile.mma
// CHECK: %[[WEIGHTS:.*]] = math.exp2 %[[FIRST]]
// CHECK: arith.mulf %[[WEIGHTS]], %[[SECOND]]
func.func @apart(%out: !tile.ptr<f32> {tile.divisor = 16}, %k: !tile.ptr<f16> {tile.divisor = 16},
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
    %values = tile.load %v_tile, %all, %none : !pointers
    %slopes = tile.dot %query, %values, %zero : (!half, !half, !single) -> !single
    %term = arith.mulf %weights, %slopes : !single
    %next = arith.addf %acc, %term : !single
    scf.yield %next : !single
  }
  %outs = tile.splat %out : !tile.ptr<f32> -> tensor<64x64x!tile.ptr<f32>>
  %out_tile = tile.addptr %outs, %dense : tensor<64x64x!tile.ptr<f32>>, tensor<64x64xi32>
  tile.store %out_tile, %all, %sum : tensor<64x64x!tile.ptr<f32>>
  return
}
