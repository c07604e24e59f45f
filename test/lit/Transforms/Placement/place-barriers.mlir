// RUN: tilewright-opt --allocate-shared --place-barriers %s | FileCheck %s

#layout = #tile.layout<registers = 0, lanes = [1, 2, 4, 8, 16], warps = [32, 64], blocks = []>
!block = tensor<128xf32, #layout>
!shared = !tile.shared<tensor<128xf32>, [1, 2, 4, 8, 16, 32, 64]>

// CHECK-LABEL: @a_program_sees_its_own_store
// CHECK: tile.store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @a_program_sees_its_own_store(%p: !tile.ptr<f32>, %q: !tile.ptr<f32>, %m: i1, %x: f32) {
  tile.store %p, %m, %x : !tile.ptr<f32>
  %y = tile.load %q, %m, %x : !tile.ptr<f32>
  return
}

// CHECK-LABEL: @disjoint_tensors_need_no_order
// CHECK-NOT: tile.barrier
func.func @disjoint_tensors_need_no_order(%p: !tile.ptr<f32>, %q: !tile.ptr<f32>, %m: i1, %x: f32)
    attributes {tile.disjoint} {
  tile.store %p, %m, %x : !tile.ptr<f32>
  %y = tile.load %q, %m, %x : !tile.ptr<f32>
  return
}

// CHECK-LABEL: @the_next_iteration_waits_for_the_readers
// CHECK: scf.for
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.to_shared
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.from_shared
func.func @the_next_iteration_waits_for_the_readers(%x: !block, %n: i32) {
  scf.for %i = %n to %n step %n : i32 {
    %staged = tile.to_shared %x : (!block) -> !shared
    %y = tile.from_shared %staged : (!shared) -> !block
  }
  return
}

// CHECK-LABEL: @one_thread_stores_all_scalars
// CHECK-NOT: tile.barrier
func.func @one_thread_stores_all_scalars(%p: !tile.ptr<f32>, %q: !tile.ptr<f32>, %m: i1, %x: f32) {
  tile.store %p, %m, %x : !tile.ptr<f32>
  tile.store %q, %m, %x : !tile.ptr<f32>
  return
}
