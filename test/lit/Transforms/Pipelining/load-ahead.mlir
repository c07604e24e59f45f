// RUN: tilewright-opt --sm=75 --select-dots --load-ahead %s 2>/dev/null | FileCheck %s

!half = tensor<32x32xf16>
!single = tensor<32x32xf32>
!pointers = tensor<32x32x!tile.ptr<f16>>

// CHECK-LABEL: @the_next_block_is_loaded_before_the_dot
// CHECK: %[[FIRST:.*]] = tile.load
// CHECK: scf.for {{.*}} %[[HELD:[^ ]*]] = %[[FIRST]])
// CHECK: tile.to_shared %[[HELD]]
// CHECK: %[[GOES_ON:.*]] = arith.cmpi ult
// CHECK: tile.splat %[[GOES_ON]]
// CHECK: %[[NEXT:.*]] = tile.load
// CHECK-NEXT: tile.mma
// CHECK-NEXT: scf.yield {{.*}}, %[[NEXT]]
func.func @the_next_block_is_loaded_before_the_dot(
    %p: !tile.ptr<f16>, %first: i32, %n: i32, %by: i32) -> !single {
  %a = tile.splat %p : !tile.ptr<f16> -> !pointers
  %mask = arith.constant dense<true> : tensor<32x32xi1>
  %b = arith.constant dense<1.0> : !half
  %start = arith.constant dense<0.0> : !single
  %sum = scf.for %i = %first to %n step %by iter_args(%acc = %start) -> !single : i32 {
    %offsets = tile.splat %i : i32 -> tensor<32x32xi32>
    %at = tile.addptr %a, %offsets : !pointers, tensor<32x32xi32>
    %x = tile.load %at, %mask, %b : !pointers
    %next = tile.dot %x, %b, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  return %sum : !single
}

// CHECK-LABEL: @not_what_the_loop_writes
// CHECK-NOT: tile.load
// CHECK: scf.for
func.func @not_what_the_loop_writes(
    %p: !tile.ptr<f16>, %first: i32, %n: i32, %by: i32) -> !single {
  %a = tile.splat %p : !tile.ptr<f16> -> !pointers
  %mask = arith.constant dense<true> : tensor<32x32xi1>
  %b = arith.constant dense<1.0> : !half
  %start = arith.constant dense<0.0> : !single
  %sum = scf.for %i = %first to %n step %by iter_args(%acc = %start) -> !single : i32 {
    %x = tile.load %a, %mask, %b : !pointers
    %next = tile.dot %x, %b, %acc : (!half, !half, !single) -> !single
    tile.store %a, %mask, %b : !pointers
    scf.yield %next : !single
  }
  return %sum : !single
}
