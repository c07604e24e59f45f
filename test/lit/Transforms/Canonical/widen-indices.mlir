// RUN: tilewright-opt --widen-indices --huge-tensor %s | FileCheck %s
// RUN: tilewright-opt --widen-indices %s | FileCheck %s --check-prefix=SMALL

// SMALL-NOT: i64

// CHECK-LABEL: @address_mask_and_hash
// CHECK: %[[AT:.*]] = arith.muli %{{.*}} : i64
// CHECK: %[[LOW:.*]] = arith.trunci %[[AT]] : i64 to i32
// CHECK: tile.addptr %arg0, %[[AT]] : !tile.ptr<i32>, i64
// CHECK: %[[END:.*]] = arith.addi %[[AT]], %{{.*}} : i64
// CHECK: arith.cmpi sle, %[[END]], %{{.*}} : i64
// CHECK: arith.muli %[[LOW]], %arg3 : i32
func.func @address_mask_and_hash(%x: !tile.ptr<i32>, %row: i32, %stride: i32, %n: i32) {
  %at = arith.muli %row, %stride : i32
  %p = tile.addptr %x, %at : !tile.ptr<i32>, i32
  %end = arith.addi %at, %stride : i32
  %live = arith.cmpi sle, %end, %n : i32
  %hash = arith.muli %at, %n : i32
  tile.store %p, %live, %hash : !tile.ptr<i32>
  return
}

// CHECK-LABEL: @loop
// CHECK: %[[START:.*]] = arith.muli %{{.*}} : i64
// CHECK: %[[STOP:.*]] = arith.addi %[[START]], %{{.*}} : i64
// CHECK: scf.for %[[I:.*]] = %[[START]] to %[[STOP]] step %{{.*}} : i64
// CHECK: tile.addptr %arg0, %[[I]] : !tile.ptr<i32>, i64
func.func @loop(%x: !tile.ptr<i32>, %row: i32, %length: i32, %step: i32, %live: i1) {
  %start = arith.muli %row, %length : i32
  %stop = arith.addi %start, %length : i32
  scf.for %i = %start to %stop step %step : i32 {
    %p = tile.addptr %x, %i : !tile.ptr<i32>, i32
    tile.store %p, %live, %row : !tile.ptr<i32>
  }
  return
}
