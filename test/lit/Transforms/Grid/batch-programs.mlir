// RUN: tilewright-opt --batch-programs --many-programs %s 2>/dev/null | FileCheck %s
// RUN: tilewright-opt --batch-programs %s | FileCheck %s --check-prefix=FEW

// FEW-NOT: programs_per_block

// CHECK-LABEL: @a_branch_becomes_a_mask
// CHECK-SAME: programs_per_block = 256
// CHECK-NOT: scf.if
// CHECK-DAG: tile.num_programs 0
// CHECK-DAG: tile.range : tensor<256xi32>
// CHECK: %[[MASK:.*]] = arith.andi
// CHECK: tile.store %{{.*}}, %[[MASK]], %{{.*}} : tensor<256x!tile.ptr<i32>>
func.func @a_branch_becomes_a_mask(%p: !tile.ptr<i32>, %n: i32) {
  %true = arith.constant true
  %id = tile.program_id 0
  %inside = arith.cmpi slt, %id, %n : i32
  scf.if %inside {
    %at = tile.addptr %p, %id : !tile.ptr<i32>, i32
    tile.store %at, %true, %id : !tile.ptr<i32>
  }
  return
}

// CHECK-LABEL: @loops_that_differ_keep_programs_apart
// CHECK-NOT: programs_per_block
func.func @loops_that_differ_keep_programs_apart(%p: !tile.ptr<i32>, %n: i32) {
  %true = arith.constant true
  %id = tile.program_id 0
  scf.for %i = %id to %n step %n : i32 {
    tile.store %p, %true, %i : !tile.ptr<i32>
  }
  return
}
