// RUN: tilewright-opt --split-quotients %s | FileCheck %s

!indices = tensor<32xi32>
!pointers = tensor<32x!tile.ptr<i32>>
!half = tensor<16x16xf16>
!single = tensor<16x16xf32>

// The remainder leaves the loop. That of an index which may be negative stays.
// CHECK-LABEL: @pages
// CHECK: arith.remui
// CHECK: scf.for
// CHECK-NOT: arith.remui
// CHECK: arith.remsi
// CHECK-NOT: arith.rem
func.func @pages(%p: !tile.ptr<i32>, %end: i32, %shift: i32 {tile.divisor = 16}) {
  %start = arith.constant 0 : i32
  %step = arith.constant 32 : i32
  %all = arith.constant dense<true> : tensor<32xi1>
  %page = arith.constant dense<16> : !indices
  %ones = arith.constant dense<1.0> : !half
  %zero = arith.constant dense<0.0> : !single
  %range = tile.range : !indices
  %base = tile.splat %p : !tile.ptr<i32> -> !pointers
  %sum = scf.for %k = %start to %end step %step iter_args(%acc = %zero) -> !single : i32 {
    %first = tile.splat %k : i32 -> !indices
    %index = arith.addi %first, %range : !indices
    %slot = arith.remsi %index, %page : !indices
    %moved = arith.addi %k, %shift : i32
    %other = tile.splat %moved : i32 -> !indices
    %anywhere = arith.addi %other, %range : !indices
    %signed = arith.remsi %anywhere, %page : !indices
    %at = tile.addptr %base, %slot : !pointers, !indices
    tile.store %at, %all, %signed : !pointers
    %next = tile.dot %ones, %ones, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  %matrix = tile.reshape %sum : !single -> tensor<256xf32>
  %bits = arith.bitcast %matrix : tensor<256xf32> to tensor<256xi32>
  %every = arith.constant dense<true> : tensor<256xi1>
  %out = tile.splat %p : !tile.ptr<i32> -> tensor<256x!tile.ptr<i32>>
  tile.store %out, %every, %bits : tensor<256x!tile.ptr<i32>>
  return
}
