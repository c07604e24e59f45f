// DEFINE: %{opt} = tilewright-opt %s -o /dev/null
// DEFINE: %{plan} = %{opt} --plan-team --select-dots --specialize-warps --assign-layouts

// RUN: %{opt} --verify-prepared
// RUN: %{plan} --allocate-shared --verify-planned

// RUN: not %{opt} --select-dots --verify-prepared 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: expected no planning yet

// RUN: not %{opt} --plan-team --assign-layouts --verify-planned 2>&1 | FileCheck %s --check-prefix=UNIT
// UNIT: expected a unit to have been chosen

// RUN: not %{plan} --verify-planned 2>&1 | FileCheck %s --check-prefix=ROOM
// ROOM: expected room for {{.*}} bytes in shared memory

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>
!offsets = tensor<64x64xi32>
!pointers = tensor<64x64x!tile.ptr<f16>>

func.func @product(
    %c: !tile.ptr<f16> {tile.divisor = 16}, %b: !tile.ptr<f16> {tile.divisor = 16},
    %end: i32) attributes {tile.disjoint} {
  %start = arith.constant 0 : i32
  %step = arith.constant 4096 : i32
  %all = arith.constant dense<true> : tensor<64x64xi1>
  %none = arith.constant dense<0.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %flat = tile.range : tensor<4096xi32>
  %dense = tile.reshape %flat : tensor<4096xi32> -> !offsets
  %sum = scf.for %k = %start to %end step %step iter_args(%acc = %zero) -> !single : i32 {
    %corner = tile.addptr %b, %k : !tile.ptr<f16>, i32
    %corners = tile.splat %corner : !tile.ptr<f16> -> !pointers
    %at = tile.addptr %corners, %dense : !pointers, !offsets
    %x = tile.load %at, %all, %none : !pointers
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %outs = tile.splat %c : !tile.ptr<f16> -> !pointers
  %out = tile.addptr %outs, %dense : !pointers, !offsets
  %result = arith.truncf %sum : !single to !half
  tile.store %out, %all, %result : !pointers
  return
}
