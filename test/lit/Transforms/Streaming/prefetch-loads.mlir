// RUN: tilewright-opt --prefetch-loads %s 2>/dev/null | FileCheck %s
// RUN: tilewright-opt --prefetch-loads --num-stages=1 %s | FileCheck %s --check-prefix=ONE

// ONE-NOT: tile.prefetch

!pointers = tensor<1024x!tile.ptr<f32>>

// CHECK-LABEL: @the_next_iteration_if_programs_are_few
// CHECK: %[[FEW:.*]] = arith.cmpi ule, %{{.*}}, %c1024_i32
// CHECK: scf.for %[[I:.*]] = %{{.*}} to %[[N:.*]] step %[[STEP:[^ ]*]] iter_args
// CHECK: tile.load
// CHECK: %[[NEXT:.*]] = arith.addi %[[I]], %[[STEP]]
// CHECK: %[[RUNS:.*]] = arith.cmpi slt, %[[NEXT]], %[[N]]
// CHECK: arith.andi %[[RUNS]], %[[FEW]]
// CHECK: tile.addptr %arg0, %[[NEXT]]
// CHECK: tile.prefetch
func.func @the_next_iteration_if_programs_are_few(%p: !tile.ptr<f32>, %n: i32, %step: i32) -> tensor<1024xf32> {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %column = tile.range : tensor<1024xi32>
  %first = tile.program_id 0
  %total = scf.for %i = %first to %n step %step iter_args(%sum = %zero) -> tensor<1024xf32> : i32 {
    %row = tile.addptr %p, %i : !tile.ptr<f32>, i32
    %start = tile.splat %row : !tile.ptr<f32> -> !pointers
    %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
    %x = tile.load %at, %all, %zero : !pointers
    %next = arith.addf %sum, %x : tensor<1024xf32>
    scf.yield %next : tensor<1024xf32>
  }
  return %total : tensor<1024xf32>
}

// CHECK-LABEL: @what_all_programs_read
// CHECK-NOT: tile.prefetch
func.func @what_all_programs_read(%p: !tile.ptr<f32>, %n: i32) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %column = tile.range : tensor<1024xi32>
  scf.for %i = %n to %n step %n : i32 {
    %row = tile.addptr %p, %i : !tile.ptr<f32>, i32
    %start = tile.splat %row : !tile.ptr<f32> -> !pointers
    %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
    %x = tile.load %at, %all, %zero : !pointers
    tile.store %at, %all, %x : !pointers
  }
  return
}

// CHECK-LABEL: @a_later_program_if_there_are_phases
// CHECK: tile.load
// CHECK: %[[LATER:.*]] = arith.addi %{{.*}}, %c512_i32
// CHECK: %[[GRID:.*]] = tile.num_programs 0
// CHECK: arith.cmpi ult, %[[LATER]], %[[GRID]]
// CHECK: arith.muli %[[LATER]], %arg1
// CHECK: tile.prefetch
// CHECK: tile.reduce
func.func @a_later_program_if_there_are_phases(%p: !tile.ptr<f32>, %stride: i32) {
  %all = arith.constant dense<true> : tensor<1024xi1>
  %zero = arith.constant dense<0.0> : tensor<1024xf32>
  %column = tile.range : tensor<1024xi32>
  %id = tile.program_id 0
  %offset = arith.muli %id, %stride : i32
  %row = tile.addptr %p, %offset : !tile.ptr<f32>, i32
  %start = tile.splat %row : !tile.ptr<f32> -> !pointers
  %at = tile.addptr %start, %column : !pointers, tensor<1024xi32>
  %x = tile.load %at, %all, %zero : !pointers
  %sum = tile.reduce %x {axis = 0 : i32} : (tensor<1024xf32>) -> f32 {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    tile.yield %c : f32
  }
  %sums = tile.splat %sum : f32 -> tensor<1024xf32>
  tile.store %at, %all, %sums : !pointers
  return
}
