// RUN: tilewright-opt --compact-loops %s 2>/dev/null | FileCheck %s

!half = tensor<16x16xf16>
!single = tensor<16x16xf32>

// CHECK-LABEL: @only_the_iterations_that_pass
// CHECK: %[[COUNT:.*]] = scf.for
// CHECK: scf.for {{.*}} to %[[COUNT]]
// CHECK: scf.while
// CHECK-NOT: scf.if
// CHECK: tile.dot
func.func @only_the_iterations_that_pass(
    %out: tensor<16x16x!tile.ptr<f32>>, %all: tensor<16x16xi1>, %x: !half, %start: !single,
    %n: i32, %hole: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %sum = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !single : i32 {
    %wanted = arith.cmpi ne, %i, %hole : i32
    %next = scf.if %wanted -> !single {
      %more = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
      scf.yield %more : !single
    } else {
      scf.yield %acc : !single
    }
    scf.yield %next : !single
  }
  tile.store %out, %all, %sum : tensor<16x16x!tile.ptr<f32>>
  return
}
