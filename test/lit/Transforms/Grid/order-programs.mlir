// RUN: tilewright-opt --order-programs %s 2>/dev/null | FileCheck %s

!half = tensor<16x16xf16>
!single = tensor<16x16xf32>

// CHECK-LABEL: @the_length_follows_the_id
// CHECK: tile.num_programs
// CHECK: %[[ID:.*]] = arith.maxsi
// CHECK: scf.for {{.*}} to %[[ID]]
func.func @the_length_follows_the_id(%x: !half, %start: !single) -> !single {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %id = tile.program_id 0
  %sum = scf.for %i = %zero to %id step %one iter_args(%acc = %start) -> !single : i32 {
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  return %sum : !single
}

// CHECK-LABEL: @programs_of_one_length
// CHECK-NOT: tile.num_programs
func.func @programs_of_one_length(%x: !half, %start: !single, %n: i32) -> !single {
  %one = arith.constant 1 : i32
  %id = tile.program_id 0
  %stop = arith.addi %id, %n : i32
  %sum = scf.for %i = %id to %stop step %one iter_args(%acc = %start) -> !single : i32 {
    %next = tile.dot %x, %x, %acc : (!half, !half, !single) -> !single
    scf.yield %next : !single
  }
  return %sum : !single
}
