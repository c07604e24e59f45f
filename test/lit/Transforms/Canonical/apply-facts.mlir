// RUN: tilewright-opt --apply-facts --arguments=aligned,one,any %s | FileCheck %s

// CHECK-LABEL: @facts(
// CHECK-SAME: %{{.*}}: !tile.ptr<i32> {tile.divisor = 16 : i64}, %{{.*}}: i32, %[[N:.*]]: i32)
func.func @facts(%p: !tile.ptr<i32>, %stride: i32, %n: i32) {
  // CHECK: %[[ONE:.*]] = arith.constant 1 : i32
  // CHECK: arith.muli %[[N]], %[[ONE]]
  %offset = arith.muli %n, %stride : i32
  return
}
