// RUN: tilewright-opt --insert-checks --checked %s | FileCheck %s
// RUN: tilewright-opt --insert-checks %s | FileCheck %s --check-prefix=PLAIN

// PLAIN-NOT: tile.assert

// The end of the chain is compared, once, and the accesses keep their own address.
// CHECK-LABEL: @chain
// CHECK: %[[START:.*]] = arith.muli %arg1, %arg2 : i32
// CHECK: %[[EXACT_START:.*]] = arith.muli %{{.*}} : i64
// CHECK: %[[AT:.*]] = arith.addi %[[START]], %arg1 : i32
// CHECK: %[[EXACT:.*]] = arith.addi %[[EXACT_START]], %{{.*}} : i64
// CHECK: %[[USED:.*]] = arith.extsi %[[AT]]
// CHECK: %[[WRAPPED:.*]] = arith.cmpi ne, %[[EXACT]], %[[USED]]
// CHECK: %[[POINTER:.*]] = tile.addptr %arg0, %[[AT]]
// CHECK: %[[BAD:.*]] = arith.andi %[[WRAPPED]], %arg3
// CHECK: %[[HOLDS:.*]] = arith.xori %[[BAD]], %true
// CHECK: tile.assert %[[HOLDS]], "the offset from x overflows 32 bits{{.*}}" {tile.overflow}
// CHECK-NEXT: tile.load %[[POINTER]]
// CHECK-NEXT: tile.store %[[POINTER]]
func.func @chain(%x: !tile.ptr<i32> {tile.name = "x"}, %row: i32, %stride: i32, %live: i1) {
  %start = arith.muli %row, %stride : i32
  %at = arith.addi %start, %row : i32
  %p = tile.addptr %x, %at : !tile.ptr<i32>, i32
  %value = tile.load %p, %live, %row : !tile.ptr<i32>
  tile.store %p, %live, %value : !tile.ptr<i32>
  return
}

// CHECK-LABEL: @hash
// CHECK-NOT: tile.assert
func.func @hash(%table: !tile.ptr<i32>, %key: i32, %last: i32, %live: i1) {
  %mixed = arith.muli %key, %key : i32
  %slot = arith.andi %mixed, %last : i32
  %p = tile.addptr %table, %slot : !tile.ptr<i32>, i32
  tile.store %p, %live, %key : !tile.ptr<i32>
  return
}

// CHECK-LABEL: @small_constants
// CHECK-NOT: tile.assert
func.func @small_constants(%x: tensor<8x!tile.ptr<i32>>, %live: tensor<8xi1>) {
  %lane = tile.range : tensor<8xi32>
  %stride = arith.constant dense<4096> : tensor<8xi32>
  %at = arith.muli %lane, %stride : tensor<8xi32>
  %p = tile.addptr %x, %at : tensor<8x!tile.ptr<i32>>, tensor<8xi32>
  tile.store %p, %live, %lane : tensor<8x!tile.ptr<i32>>
  return
}
